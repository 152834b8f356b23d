"""Metrics over time."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import stats

from stochflow.errors import InputError
from stochflow.experiment.results.contents import Contents
from stochflow.experiment.results.labels import grid
from stochflow.io.figures import Figure, literal, palette, panels

MAX_ROWS, _MAX_LINES = 24, 12
_EXACT: dict[str, Any] = {"linestyle": (0, (4, 2)), "linewidth": 1.0}
_FLOOR: dict[str, Any] = {"linestyle": ":", "linewidth": 1.2}


def caption(point: dict[str, Any]) -> str:
    """A point of a sweep in words, with each key cut to its last part."""
    texts = {
        name: f"{label:g}" if isinstance(label, float) else str(label)
        for name, label in point.items()
    }
    return literal(", ".join(f"{_short(name)} = {text}" for name, text in texts.items()))


def _short(key: str) -> str:
    return re.sub(r"(\.values)?\.\d+$", "", key).rpartition(".")[2]


def drawable(result: Contents) -> list[str]:
    """The metrics that get a panel by default: neither positions, nor another's exact value."""
    positions = {
        name
        for _, run in result.points()
        for name in run
        if f"axis__{name}__particle" in run.variables[name][0]
    }
    return [
        name
        for name in result
        if not (name.endswith(" exact") and name.removesuffix(" exact") in result)
        and name not in positions
    ]


def curves(result: Contents, names: Sequence[str]) -> Figure:
    """One panel for each metric. A sweep's last axis sets the colour, and the others the row."""
    *outer, inner = list(result.axes.items()) or [("", [None])]
    rows = list(grid(dict(outer)))
    if len(rows) > MAX_ROWS:
        raise InputError(
            f"this sweep needs {len(rows)} rows of panels; plot a part, as in "
            "result.sel(...).plot()"
        )
    cells = [(row, name) for row in rows for name in names]
    columns = (
        len(names)
        if len(rows) > 1 and len(names) > 1
        else math.ceil(len(cells) / math.ceil(len(cells) / 3))
    )
    figure, axes = panels(math.ceil(len(cells) / columns), columns)
    colors, keys = palette(len(inner[1])), dict[str, Line2D]()
    for ax, (row, name) in zip(axes.flat, cells, strict=False):
        drawn = []
        for label, color in zip(inner[1], colors, strict=True):
            point = {inner[0]: label} if inner[0] else {}
            run = result.sel(row | point)
            if name in run or not result.axes:
                drawn.append(_draw(ax, run, name, color if point else None, keys))
                if point and (len(colors) <= _MAX_LINES or label in inner[1][:: len(colors) // 6]):
                    keys[caption(point)] = Line2D([], [], color=color)
        _scale(ax, drawn)
        ax.set(xlabel="time", ylabel=literal(name))
        ax.set_title(caption(row), fontsize="medium")
    for ax in axes.flat[len(cells) :]:
        ax.remove()
    if keys:
        order = sorted(keys, key=lambda key: key in ("exact", "sampling floor"))
        if columns == 1:
            figure.set_figwidth(figure.get_figwidth() + 0.8 + max(map(len, keys)) / 12)
        room = (
            1
            if columns == 1
            else max(1, int(figure.get_figwidth() * 11 / (6 + max(map(len, keys)))))
        )
        figure.legend(
            [keys[k] for k in order],
            order,
            loc="outside right center" if columns == 1 else "outside lower center",
            ncols=min(room, len(keys)),
            frameon=False,
        )
    return figure


def _series(run: Contents, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean over replicas, `[time, lines]`, and the half-width of its 95% band."""
    values = run[name].values if "replica" in run[name].dims else run[name].values[None]
    values = np.where(np.isfinite(values), values, np.nan).reshape(*values.shape[:2], -1)[
        ..., :_MAX_LINES
    ]
    n = len(values)
    return values.mean(0), (
        stats.t.ppf(0.975, n - 1) * values.std(0, ddof=1) / n**0.5 if n > 1 else 0 * values[0]
    )


def _draw(ax: Axes, run: Contents, name: str, color: Any, keys: dict[str, Line2D]) -> np.ndarray:
    time, (mean, band) = run[name].time.values, _series(run, name)
    for k, own in enumerate(palette(mean.shape[1])):
        shade = own if color is None else color
        (line,) = ax.plot(
            time, mean[:, k], color=shade, linewidth=1.0, marker="o" if len(time) == 1 else None
        )
        if band.any():
            ax.fill_between(
                time,
                (mean - band)[:, k],
                (mean + band)[:, k],
                color=shade,
                alpha=0.2,
                linewidth=0,
                rasterized=True,
            )
        if color is None and mean.shape[1] > 1:
            keys[f"coordinate {k}"] = line
    if f"{name} exact" in run:
        ax.plot(time, _series(run, f"{name} exact")[0], color="black", **_EXACT)
        keys["exact"] = Line2D([], [], color="black", **_EXACT)
    if (floor := run.floor(name)) and np.isfinite(floor):
        ax.axhline(floor, color=color or "grey", **_FLOOR)
        keys["sampling floor"] = Line2D([], [], color="grey", **_FLOOR)
        return np.append(mean, floor)
    return mean.ravel()


def _scale(ax: Axes, drawn: list[np.ndarray]) -> None:
    """A logarithmic axis for positive values that span decades.

    It follows the data, not the bands.
    """
    values = np.concatenate([[], *drawn])
    values = values[np.isfinite(values)]
    above = values[values > 0]
    ax.margins(x=0)
    if (
        len(above) > 0.9 * len(values)
        and values.min() >= 0
        and above.max() > 30 * np.quantile(above, 0.1)
    ):
        low, high = (
            max(above.min(), 1e-18 * above.max(), np.quantile(above, 0.002) / 30),
            above.max(),
        )
        margin = (high / low) ** 0.05
        ax.set(yscale="log", ylim=(low / margin, high * margin))
