"""The look that all figures share. Nothing here touches pyplot or its global settings."""

import io
from typing import Any

import matplotlib.figure
import numpy as np

# Okabe and Ito's palette stays distinct for colour-blind readers.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def panels(rows: int = 1, columns: int = 1, **shared: Any) -> tuple[Figure, np.ndarray]:
    """A figure, and its axes as a `[rows, columns]` array."""
    figure = Figure(figsize=(0.8 + 3.6 * columns, 0.5 + 2.7 * rows), dpi=200, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared)
    for ax in axes.flat:
        ax.set_prop_cycle(color=COLORS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25, linewidth=0.5)
    return figure, axes


def palette(count: int) -> list[Any]:
    """Distinct colours for a few lines, and a ramp for many."""
    if count <= len(COLORS):
        return COLORS[:count]
    return [tuple(color) for color in matplotlib.colormaps["viridis"](np.linspace(0, 0.9, count))]


def literal(text: object) -> str:
    """Users' text as a label: dollars start no formula, and a leading underscore hides nothing."""
    label = str(text).replace("$", r"\$")
    return "\u200b" + label if label.startswith("_") else label
