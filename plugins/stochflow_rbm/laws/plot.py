"""The figure of a stationary law."""

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from stochflow.io.figures import COLORS, Figure, literal, panels
from stochflow_rbm.laws.base import StationaryLaw


def plot(
    law: StationaryLaw, weights: ArrayLike | None = None, beside: StationaryLaw | None = None
) -> Figure:
    """The means, and the tail of w·Z down to about 10⁻⁴, with those of `beside` for comparison."""
    figure, ((left, right),) = panels(1, 2)
    mean, coordinates = law.mean(), np.arange(law.rbm.dimension)
    left.errorbar(coordinates, mean.value, mean.error, fmt="o", markersize=3, capsize=2)
    left.set(xlabel="coordinate $j$", ylabel="$E\\,Z_j$", xlim=(-0.5, len(coordinates) - 0.5))
    left.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if 0 < 100 * mean.value.min() < mean.value.max():
        left.set_yscale("log")
    else:
        left.set_ylim(bottom=0)

    t = np.linspace(0, float(law.quantile(0.9999, weights)) or 1.0, 61)
    tail = law.tail(t, weights)
    right.plot(t, tail.value, label=literal(law.method))
    right.fill_between(t, tail.value - tail.error, tail.value + tail.error, alpha=0.25, linewidth=0)
    total = "\\sum_j Z_j" if weights is None else "w \\cdot Z"
    right.set(xlabel="$t$", ylabel=f"$P({total} > t)$", ylim=(5e-5, 1.5), yscale="log")
    if beside is not None:
        marks = {"color": COLORS[1], "marker": "x", "linestyle": "", "markersize": 4}
        left.plot(coordinates, beside.mean().value, **marks)
        others = beside.tail(t[::4], weights).value
        right.plot(t[::4], others, label=literal(beside.method), **marks)
    right.legend(frameon=False)
    return figure
