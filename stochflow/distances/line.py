"""Quantile functions on the line: a measure's from one shared sort, a law's from one table."""

import contextlib
import functools

import numpy as np
import torch
from torch import Tensor

from stochflow.distances.loops.transport import Quantiles
from stochflow.errors import InputError
from stochflow.laws import Law, Measure
from stochflow.numerics.compiled import array, precision
from stochflow.numerics.memo import per_run
from stochflow.numerics.sorting import sort_rows, sorted_with_order

Table = tuple[np.ndarray, np.ndarray, np.ndarray]

_PIECES = 2048
_NONE = np.empty(0)


@functools.lru_cache(maxsize=4)
def _equal_levels(n: int) -> np.ndarray:
    return np.arange(1, n + 1)[None] / n


def in_order(x: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The cumulative weights and the sorted points of each row of x, which it may overwrite.

    `None` means equal weights, whose levels are a single row.
    """
    if weights is None:
        return _equal_levels(x.shape[1]), sort_rows(x)
    x, order = sorted_with_order(x)
    levels = np.take_along_axis(weights, order, 1).cumsum(1)
    return levels / levels[:, -1:], x


def row_weights(mu: Measure) -> np.ndarray | None:
    """The weights, as `in_order` takes them."""
    return None if mu.equal_weights else array(mu.weights, -1, mu.size)


def rows(mu: Measure) -> tuple[np.ndarray, np.ndarray]:
    """`in_order` for a measure on the line, with a row for each replica."""

    def sort() -> tuple[np.ndarray, np.ndarray]:
        x: np.ndarray = np.array(mu.points.numpy(force=True), precision(mu.points), order="C")
        return in_order(x.reshape(-1, mu.size), row_weights(mu))

    return mu.remember("rows", sort)


def ordered(mu: Measure) -> tuple[np.ndarray, np.ndarray]:
    """`rows` of a single measure, in float64 and without its empty atoms."""
    if (w := row_weights(mu)) is None or w.all():
        return table(mu)[:2]
    return in_order(array(mu.points, 1, -1)[w > 0][None], w[w > 0][None])


def staircases(levels: np.ndarray, x: np.ndarray) -> Table:
    """The table of points that are in order."""
    return levels, x.astype(float, copy=False), _NONE


def table(nu: Measure | Law) -> Table:
    """The levels and starts of the quantile function's pieces, in rows, and their slopes."""
    if isinstance(nu, Measure):
        return nu.remember("table", lambda: staircases(*rows(nu)))
    if torch.is_grad_enabled() and is_fitted(nu) and not _has_explicit_quantiles(nu):
        raise InputError(f"gradients cannot pass through the quantiles of {nu!r}; use a sample")
    return _law_table(nu)


@per_run
def _law_table(nu: Law) -> Table:
    levels, starts, (slopes,) = (array(part, 1, -1) for part in quantiles(nu)[:3])  # type: ignore[arg-type]
    return levels, starts, slopes


@per_run
def is_fitted(nu: Law) -> bool:
    """Whether autograd is following a parameter of the law."""
    with contextlib.suppress(NotImplementedError):
        if nu.cdf(torch.ones(1, 1, dtype=torch.float64)).requires_grad:
            return True
    return _has_explicit_quantiles(nu)


def _has_explicit_quantiles(nu: Law) -> bool:
    """Bisection finds quantiles that have no gradient."""
    with contextlib.suppress(NotImplementedError):
        half = torch.full((1, 1), 0.5, dtype=torch.float64)
        return type(nu).quantile is not Law.quantile and nu.quantile(half).requires_grad
    return False


def quantiles(nu: Measure | Law) -> Quantiles:
    """The quantile function in tensors.

    A law's is the best line on pieces that shrink in the tails.
    """
    if isinstance(nu, Measure):
        x, order = nu.points[:, 0].double().sort()
        levels = (masses := nu.weights.double()[order]).cumsum(0)
        return Quantiles(levels / levels[-1], x, None, masses / levels[-1])
    edges = torch.sigmoid(1.5 * torch.linspace(-3.7, 3.7, _PIECES + 1, dtype=torch.float64).sinh())
    edges[0], edges[-1] = 0, 1
    edges = edges.unique()
    for _ in range(8):
        starts, rises, misfits = _lines(nu, edges)
        # A gap in the support is a jump of the quantile function, which needs finer pieces.
        errors = (edges.diff() * misfits**2)[1:-1] / (
            rises.detach().abs() @ edges.diff().sqrt()
        ) ** 2
        worst = errors.topk(32)
        rough = worst.indices[worst.values > 1e-9] + 1
        if not len(rough):
            break
        cuts = edges[rough, None] + edges.diff()[rough, None] * torch.arange(1, 16) / 16
        edges = torch.cat([edges, cuts.flatten()]).unique()
    else:
        starts, rises, _ = _lines(nu, edges)
    return Quantiles(edges[1:], starts, rises / edges.diff())


def _lines(nu: Law, edges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """On each piece, the start and rise of the best line, and how far it misses at the ends."""
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(3))
    places = torch.cat([nodes, nodes.new_tensor([-1, 1])])
    u = (edges[:-1, None] + edges.diff()[:, None] * (places + 1) / 2).clamp(2**-53, 1 - 2**-53)
    try:
        values = nu.quantile(u.reshape(-1, 1)).reshape(u.shape)
    except NotImplementedError as error:
        raise InputError(
            f"{nu!r} has no quantile function; use its SciPy version, or a sample"
        ) from error
    if not values[:, :3].isfinite().all():
        raise InputError(f"the quantile function of {nu!r} is not finite inside (0, 1)")
    mean, rise = values[:, :3] @ weights / 2, 3 * (values[:, :3] @ (weights * nodes))
    misfit = (mean[:, None] + rise[:, None] * places[3:] / 2 - values[:, 3:]).abs().amax(1)
    return mean - rise / 2, rise, misfit.detach().nan_to_num(0, 0)
