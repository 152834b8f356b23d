"""Quantile functions on the line: a measure's from one shared sort, a law's from one table."""

import functools

import numpy as np
import torch

from stochflow.errors import InputError
from stochflow.laws import Law, Measure
from stochflow.numerics.compiled import array
from stochflow.numerics.transport import Quantiles

Table = tuple[np.ndarray, np.ndarray, np.ndarray]

_PIECES = 2048
_NONE = np.empty(0)


@functools.lru_cache(maxsize=4)
def _equal_levels(n: int) -> np.ndarray:
    return np.arange(1, n + 1) / n


def ordered(mu: Measure) -> tuple[np.ndarray, np.ndarray]:
    """The cumulative weights and the sorted points of a single measure on the line."""

    def sort() -> tuple[np.ndarray, np.ndarray]:
        x = array(mu.points, -1)
        if mu.equal_weights:
            return _equal_levels(len(x)), np.sort(x)
        w = array(mu.weights, -1)
        order = np.argsort(x := x[w > 0])
        levels = np.cumsum(w[w > 0][order])
        return levels / levels[-1], x[order]

    return mu.remember("ordered", sort)


def table(nu: Measure | Law) -> Table:
    """The levels, starts and slopes of the quantile function's pieces."""
    if isinstance(nu, Measure):
        return (*ordered(nu), _NONE)
    if "_quantiles" in vars(nu):
        return vars(nu)["_quantiles"]
    with torch.enable_grad():
        pieces = quantiles(nu)
    levels, starts, slopes = (array(part, -1) for part in pieces)  # type: ignore[arg-type]
    if not pieces.starts.requires_grad:
        vars(nu)["_quantiles"] = levels, starts, slopes
    return levels, starts, slopes


def quantiles(nu: Measure | Law) -> Quantiles:
    """The quantile function in tensors.

    A law's is the best line on pieces that shrink in the tails.
    """
    if isinstance(nu, Measure):
        x, order = nu.points[:, 0].double().sort()
        levels = nu.weights.double()[order].cumsum(0)
        return Quantiles(levels / levels[-1], x)
    edges = torch.sigmoid(1.5 * torch.linspace(-3.7, 3.7, _PIECES + 1, dtype=torch.float64).sinh())
    edges[0], edges[-1] = 0, 1
    edges = edges.unique()
    widths = edges.diff()
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(3))
    u = (edges[:-1, None] + widths[:, None] * (nodes + 1) / 2).clamp(max=1 - 2**-53)
    try:
        values = nu.quantile(u.reshape(-1, 1)).reshape(u.shape)
    except NotImplementedError as error:
        raise InputError(
            f"{nu!r} has no quantile function; use its SciPy version, or a sample"
        ) from error
    if not values.isfinite().all():
        raise InputError(f"the quantile function of {nu!r} is not finite inside (0, 1)")
    mean, rise = values @ weights / 2, 3 * (values @ (weights * nodes))
    return Quantiles(edges[1:], mean - rise / 2, rise / widths)
