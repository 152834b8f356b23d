"""The figure of latency tails."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from stochflow.figures import COLORS, Figure, literal, panels

if TYPE_CHECKING:
    from stochflow_rbm.network.latency import Latency

LOWEST = 1e-4


def tails(latencies: Sequence["Latency"], unit: str) -> Figure:
    """P(latency > t) of as many latencies as there are colours. Dashes mark an approximation."""
    figure, ((ax,),) = panels()
    figure.set_size_inches(5.6, 3.6)
    shown = [latency.as_is for latency in latencies[: len(COLORS)]]
    t = np.linspace(0, 1.03 * max(float(latency.quantile(1 - LOWEST)) for latency in shown), 300)
    for latency, color in zip(shown, COLORS, strict=False):
        tail = latency.tail(t)
        rough = (tail.value < latency.reach) & (not latency.exact)
        label = literal(latency.journey.label)
        ax.plot(t, np.where(rough, np.nan, tail.value), color=color, label=label)
        ax.plot(t, np.where(np.roll(rough, -1) | rough, tail.value, np.nan), "--", color=color)
        low, high = tail.value - tail.error, tail.value + tail.error
        ax.fill_between(t, low.clip(LOWEST / 10), high, color=color, alpha=0.2, linewidth=0)
    ax.set_xlabel(f"$t$ ({literal(unit)})" if unit else "$t$")
    ax.set(ylabel="P(latency > $t$)", yscale="log", ylim=(LOWEST, 1.5), xlim=(0, t[-1]))
    ax.legend(frameon=False, loc="upper right")
    return figure
