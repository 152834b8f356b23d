"""The figures of tails, of the periods of a cycle, and of latency against throughput."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from stochflow.io.figures import Figure, literal, palette, panels
from stochflow.transforms import Estimate
from stochflow_rbm.network.answers.text import level_name

LOWEST = 1e-4
MAX_LINES = 12
MAX_LABEL = 36
MOMENTS_NOTE = (
    "Some times have only a mean and an SCV. Lines are for gamma times, and the errors also cover\n"
    "lognormal and hyperexponential ones. Naming the distribution narrows them."
)
_TARGET = {"color": "black", "linestyle": ":", "linewidth": 1.2}


class Drawable(Protocol):
    """What a plot reads from a `Latency`."""

    @property
    def label(self) -> str: ...
    @property
    def reach(self) -> float: ...
    @property
    def exact(self) -> bool: ...
    @property
    def rests_on_moments(self) -> bool: ...
    def tail(self, t: Any) -> Estimate: ...
    def quantile(self, q: Any) -> Estimate: ...


def short(text: str, most: int = MAX_LABEL) -> str:
    """One line with the middle left out, since names differ at either end."""
    text, half = " ".join(text.split()), most // 2
    return literal(text if len(text) <= most else f"{text[: half - 1]}…{text[-half:]}")


def _with_unit(name: str, unit: str) -> str:
    return f"{name} ({short(unit)})" if unit else name


def tails(
    laws: Sequence[Drawable],
    unit: str,
    levels: np.ndarray,
    target: tuple[float, float | None] | None,
) -> Figure:
    """P(time > t) of the first `MAX_LINES` laws. Dashes mark what no simulation resolved."""
    figure, ((ax,),) = panels()
    figure.set_size_inches(6.8, 3.6)
    shown, dashed = laws[:MAX_LINES], False
    lowest = min(LOWEST, (1 - levels.max(initial=0.0)) / 3)
    ends = np.array([law.quantile([0.99, 1 - lowest]).value for law in shown])
    end = max(
        np.minimum(ends[:, 1], 10 * ends[:, 0] + 10 * ends[:, 1] * (ends[:, 0] == 0)).max(),
        target[0] if target else 0.0,
    )
    t = np.linspace(0, 1.03 * (end or 1.0), 240)
    for law, color in zip(shown, palette(len(shown)), strict=True):
        tail = law.tail(t)
        rough = (tail.value < law.reach) & (not law.exact)
        dashed |= bool((rough & (tail.value > lowest)).any())
        ax.plot(t, np.where(rough, np.nan, tail.value), color=color, label=short(law.label))
        ax.plot(t, np.where(np.roll(rough, -1) | rough, tail.value, np.nan), "--", color=color)
        low, high = tail.value - tail.error, tail.value + tail.error
        ax.fill_between(t, low.clip(lowest / 10), high, color=color, alpha=0.2, linewidth=0)
        ax.plot(law.quantile(levels).value, 1 - levels, "o", color=color, markersize=3.5)
    for level in levels:
        ax.axhline(1 - level, color="grey", linewidth=0.4)
        ax.annotate(
            level_name(level),
            (1, 1 - level),
            xycoords=("axes fraction", "data"),
            ha="right",
            va="bottom",
            fontsize="x-small",
            color="dimgrey",
        )
    if dashed:
        ax.plot([], [], "--", color="grey", label="not resolved")
    if target:
        ax.axvline(target[0], label=f"target: {level_name(target[1])} ≤ {target[0]:g}", **_TARGET)
        if target[1] is not None:
            ax.plot(target[0], 1 - target[1], "x", color="black")
    ax.set(
        xlabel=_with_unit("$t$", unit),
        ylabel="P(time > $t$)",
        yscale="log",
        ylim=(lowest, 1.5),
        xlim=(0, t[-1]),
    )
    title = f"the first {len(shown)} of {len(laws)}" if len(laws) > MAX_LINES else None
    figure.legend(frameon=False, loc="outside right upper", fontsize="small", title=title)
    if any(law.rests_on_moments for law in shown):
        figure.supxlabel(MOMENTS_NOTE, fontsize="x-small")
    return figure


def periods(
    every: float, unit: str, rows: Sequence[tuple[str, Mapping[str, Estimate], float | None]]
) -> Figure:
    """A panel for each of `rows`: its title, its curves by period, and its target if it has one."""
    figure, axes = panels(len(rows), 1, sharex=True)
    figure.set_size_inches(6.8, 0.6 + 1.6 * len(rows))
    for ax, (title, curves, bound) in zip(axes[:, 0], rows, strict=True):
        shown = dict(list(curves.items())[:MAX_LINES])
        for (name, found), color in zip(shown.items(), palette(len(shown)), strict=True):
            edges = every * np.arange(len(found.value) + 1)
            ax.stairs(
                found.value, edges, baseline=None, color=color, label=short(name), linewidth=1.4
            )
            error = np.where(np.isfinite(found.error + found.value), found.error, 0.0)
            value = np.nan_to_num(found.value)
            ax.stairs(
                value + error, edges, baseline=value - error, fill=True, color=color, alpha=0.2
            )
        if bound is not None:
            ax.axhline(bound, label="target", **_TARGET)
        ax.set_title(short(title, 70), fontsize="medium", loc="left")
        if len(shown) > 1 or bound is not None:
            ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    axes[-1, 0].set_xlabel(_with_unit("time of arrival in the cycle", unit))
    return figure


def load_curve(
    lines: Mapping[str, tuple[Estimate, Estimate]],
    marks: Sequence[tuple[str, float, float]],
    unit: str,
    target: tuple[float, float | None] | None,
    *,
    rests_on_moments: bool,
) -> Figure:
    """Latency against throughput: `lines` of (throughput, latency), and `marks` at points."""
    figure, ((ax,),) = panels()
    figure.set_size_inches(6.8, 3.8)
    shown = dict(list(lines.items())[:MAX_LINES])
    for (name, (x, y)), color in zip(shown.items(), palette(len(shown)), strict=True):
        errors = (np.nan_to_num(found.error, posinf=0.0) for found in (y, x))
        ax.errorbar(x.value, y.value, *errors, "o-", color=color, markersize=3.5, label=short(name))
    for text, right, up in marks:
        ax.annotate(
            short(text, 16),
            (right, up),
            xytext=(-3, 4),
            textcoords="offset points",
            ha="right",
            fontsize="x-small",
        )
    if target:
        ax.axhline(target[0], label=f"target: {level_name(target[1])} ≤ {target[0]:g}", **_TARGET)
    ax.set(
        xlabel=f"throughput (per {short(unit or 'time unit')})", ylabel=_with_unit("latency", unit)
    )
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=0)
    title = f"the first {len(shown)} of {len(lines)}" if len(lines) > MAX_LINES else None
    figure.legend(frameon=False, loc="outside right upper", fontsize="small", title=title)
    if rests_on_moments:
        figure.supxlabel(MOMENTS_NOTE, fontsize="x-small")
    return figure
