"""The figure of latency tails."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from stochflow.io.figures import Figure, literal, palette, panels

if TYPE_CHECKING:
    from stochflow_rbm.network.latency import Latency

LOWEST = 1e-4
MAX_LINES = 12
MAX_LABEL = 36


def tails(latencies: Sequence["Latency"], unit: str) -> Figure:
    """P(latency > t) of the first `MAX_LINES` latencies. Dashes mark an approximation."""
    figure, ((ax,),) = panels()
    figure.set_size_inches(6.8, 3.6)
    shown, dashed = latencies[:MAX_LINES], False
    t = np.linspace(0, 1.03 * max(float(latency.quantile(1 - LOWEST)) for latency in shown), 300)
    for latency, color in zip(shown, palette(len(shown)), strict=True):
        tail = latency.tail(t)
        rough = (tail.value < latency.reach) & (not latency.exact)
        dashed |= bool((rough & (tail.value > LOWEST)).any())
        label = _label(latency.journey.label)
        ax.plot(t, np.where(rough, np.nan, tail.value), color=color, label=label)
        ax.plot(t, np.where(np.roll(rough, -1) | rough, tail.value, np.nan), "--", color=color)
        low, high = tail.value - tail.error, tail.value + tail.error
        ax.fill_between(t, low.clip(LOWEST / 10), high, color=color, alpha=0.2, linewidth=0)
    if dashed:
        ax.plot([], [], "--", color="grey", label="approximation")
    ax.set_xlabel(f"$t$ ({_label(unit)})" if unit else "$t$")
    ax.set(ylabel="P(latency > $t$)", yscale="log", ylim=(LOWEST, 1.5), xlim=(0, t[-1]))
    title = f"the first {len(shown)} of {len(latencies)}" if len(latencies) > MAX_LINES else None
    figure.legend(frameon=False, loc="outside right upper", fontsize="small", title=title)
    return figure


def _label(text: str) -> str:
    """One line with the middle left out, since routes differ at either end."""
    text, half = " ".join(text.split()), MAX_LABEL // 2
    return literal(text if len(text) <= MAX_LABEL else f"{text[: half - 1]}…{text[-half:]}")
