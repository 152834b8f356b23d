"""The table of ways to sum a kernel, and the choice among them."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from stochflow.errors import InputError
from stochflow.numerics.memo import per_run
from stochflow.sums import costs
from stochflow.sums.cells import cell_sum
from stochflow.sums.forms import Kernel
from stochflow.sums.gaussian import gaussian_grid, gaussian_sum, lattice_for
from stochflow.sums.grid import Grid
from stochflow.sums.multipole import multipole_sum
from stochflow.sums.scan import scan_sum
from stochflow.sums.smooth import smooth_grid, smooth_sum
from stochflow.sums.structures import (
    Compact,
    CoulombProfile,
    Decay,
    Features,
    GaussianProfile,
    SmoothProfile,
    Structure,
)


class Route(NamedTuple):
    """`cost(term, n, m, d)` is for one replica. A route that is no formula in torch has an
    `algorithm(term, gradient, x, y, w, period)` for arrays with one axis of replicas. On a GPU it
    runs on the host, unless it has a `grid(term, extent, period, pays)` that the device can use.
    """

    name: str
    cost: Callable[[Any, int, int, int], float]
    algorithm: Callable[..., np.ndarray | None] | None = None
    grid: Callable[..., Grid | None] | None = None


def _each_replica(algorithm: Callable[..., np.ndarray | None], *, periodic: bool = False) -> Any:
    def apply(term: Any, gradient: bool, *arguments: Any) -> np.ndarray | None:
        *arrays, period = arguments
        sums = []
        for replica in zip(*arrays, strict=True):
            sums.append(algorithm(term, gradient, *replica, *[period] * periodic))
            if sums[-1] is None:
                return None
        return np.stack(sums) if len(sums) > 1 else sums[0]  # type: ignore[arg-type]

    return apply


def _usual_shape(d: int) -> tuple[int, ...]:
    """A grid's size follows the cloud, and this is for one that is eight lengths wide."""
    return lattice_for(np.full(d, 8.0), np.ones(d)).shape


def _grid_cost(most: int, _: Any, n: int, m: int, d: int) -> float:
    return costs.grid(_usual_shape(d), n + m) if d <= most else math.inf


ROUTES: dict[type, Route] = {
    Features: Route("features", lambda f, n, m, d: costs.features(n, m, d, f.rank or 0)),
    Decay: Route("one sort", lambda _, n, m, d: costs.scan(n, m), scan_sum),
    GaussianProfile: Route(
        "grid", functools.partial(_grid_cost, 3), _each_replica(gaussian_sum), gaussian_grid
    ),
    SmoothProfile: Route(
        "grid",
        lambda *arguments: 4 * _grid_cost(2, *arguments),  # finding a grid has its cost too
        _each_replica(smooth_sum, periodic=True),
        smooth_grid,
    ),
    CoulombProfile: Route(
        "multipoles",
        lambda term, n, m, d: costs.multipoles(n, m, d, periodic=term.period is not None),
        _each_replica(multipole_sum),
    ),
    Compact: Route(
        "cell lists", lambda _, n, m, d: costs.cells(n, m), _each_replica(cell_sum, periodic=True)
    ),
}


@per_run
def structure_of(kernel: Kernel, dimension: int) -> Structure:
    """The kernel's terms, each of which has a route."""
    terms = kernel.structure(dimension)
    if not isinstance(terms, tuple | list) or not all(type(term) in ROUTES for term in terms):
        raise InputError(
            f"{type(kernel).__name__}.structure must return a tuple of terms from stochflow.sums, "
            f"got {terms!r:.80}"
        )
    return tuple(terms)


def beats_pairs(terms: Structure, x: Tensor, n: int) -> bool:
    """Whether the terms' routes are cheaper than all pairs, for n sources and the targets x."""
    sizes = (n, *x.shape[-2:])
    by_pairs = costs.pairs(*sizes) / costs.speedup(x)
    return sum(_cost(term, x, *sizes) for term in terms) < by_pairs * len(terms)


def _cost(term: Any, x: Tensor, n: int, m: int, d: int) -> float:
    route = ROUTES[type(term)]
    cost = route.cost(term, n, m, d)
    if route.algorithm is None:
        return cost / costs.speedup(x)
    if x.is_cpu:
        return cost + costs.CALL / math.prod(x.shape[:-2])
    if route.grid and cost < math.inf:
        return costs.device_grid(_usual_shape(d), n + m)
    return cost + costs.transfer(n, m, d)
