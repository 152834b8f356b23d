"""The table of ways to sum a kernel, and the choice among them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stochflow import compiler
from stochflow.errors import InputError
from stochflow.numerics.memo import per_run
from stochflow.sums import costs, device_grid
from stochflow.sums.cells import cell_sum
from stochflow.sums.features import feature_sum, rank_of
from stochflow.sums.forms import Form, Kernel, is_fitted, is_local
from stochflow.sums.gaussian import gaussian_grid, gaussian_sum, lattice_for
from stochflow.sums.generated import generated
from stochflow.sums.grid import Grid, Lattice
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
from stochflow.sums.tiles import Source, tile_size, tiled_sum, whole_sum

MAX_WHOLE = 2**27
"""The numbers in the matrix of a kernel that cannot be cut into tiles, times the dimension."""

_WORTH_COMPILING = {True: 2**16, False: 2**21}
"""The numbers that torch would go through, in a run that will repeat the sum and outside one."""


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


def kernel_sum(form: Form, gradient: bool, x: Tensor, sources: Sequence[Source]) -> Tensor:
    """Σ w k(x, y) over all sources, `[..., M]`, or its gradient in x, by the cheapest route."""
    with compiler.caching() as cache:
        return _Sum(form, gradient, x, sources, cache).value()


class _Sum:
    def __init__(
        self,
        form: Form,
        gradient: bool,
        x: Tensor,
        sources: Sequence[Source],
        cache: compiler.Cache,
    ) -> None:
        self.form, self.gradient, self.x, self.sources = form, gradient, x, sources
        self.cache, self.replicas = cache, math.prod(x.shape[:-2])
        self.n, (self.m, self.d) = sum(y.shape[-2] for y, _ in sources), x.shape[-2:]
        self.numbers = self.replicas * self.n * self.m * self.d
        self.speedup = 1 if x.is_cpu else costs.GPU_SPEEDUP[x.dtype]
        self.tensors = [x, *(part for source in sources for part in source)]
        self.followed = torch.is_grad_enabled() and any(z.requires_grad for z in self.tensors)

    def value(self) -> Tensor:
        is_large = self.numbers > tile_size(self.x)
        if not (self.form.local and (not is_large or self._is_local_here())):
            return self._whole()
        obstacle = self._obstacle()
        terms = self._cheapest(formulas_only=obstacle is not None)
        is_formula = all(ROUTES[type(term)].algorithm is None for term in terms)
        if is_formula:
            if self.cache.is_recording:
                self._note(terms, "compiled")
                return self._formula(terms, self.x, self.sources)
            ranks = sum(rank_of(term, self.x) for term in terms if isinstance(term, Features))
            numbers = self.replicas * (self.n + self.m) * ranks or self.numbers
            if numbers < _WORTH_COMPILING[self.cache.lasting] * self.speedup:
                obstacle = obstacle or "it is small"
        if obstacle is not None:
            self._note(terms, f"in torch, since {obstacle}")
            return self._formula(terms, self.x, self.sources)
        with torch.no_grad():
            out = self._generated(terms) if is_formula else self._by_algorithms(terms)
        return _Adjoint.apply(out, self.form, *self.tensors) if self.followed else out

    def _obstacle(self) -> str | None:
        """Why only torch can do this sum."""
        if not self.cache.compiled:
            return "compiled=False"
        if obstacle := compiler.obstacle_on(self.x.device):
            return obstacle
        if self.followed and (self.gradient or not self.form.symmetric):
            return "autograd follows it"
        if not self.cache.is_recording and is_fitted(self.form.kernel, self.x):
            return "autograd follows a parameter of the kernel"
        return None

    def _is_local_here(self) -> bool:
        return self.form.declares_structure or is_local(
            self.form.kernel, self.x, self.sources[0][0]
        )

    def _cheapest(self, *, formulas_only: bool) -> Structure:
        """The kernel's terms if their routes beat all pairs, and otherwise none."""
        worth_reading = self.cache.lasting or self.numbers >= _WORTH_COMPILING[False]
        if not (self.form.declares_structure or (worth_reading and not formulas_only)):
            return ()
        terms = _structure(self.form.kernel, self.d)
        if formulas_only and any(ROUTES[type(term)].algorithm for term in terms):
            return ()
        by_pairs = costs.pairs(self.n, self.m, self.d) / self.speedup
        return terms if sum(map(self._cost, terms)) < by_pairs * len(terms) else ()

    def _cost(self, term: Any) -> float:
        route, sizes = ROUTES[type(term)], (self.n, self.m, self.d)
        cost = route.cost(term, *sizes)
        if route.algorithm is None:
            return cost / self.speedup
        if self.x.is_cpu:
            return cost + costs.CALL / self.replicas
        if route.grid and cost < math.inf:
            return costs.device_grid(_usual_shape(self.d), self.n + self.m)
        return cost + costs.transfer(*sizes)

    def _note(self, terms: Sequence[Any], how: str) -> None:
        names = " and ".join(dict.fromkeys(ROUTES[type(term)].name for term in terms))
        subject = f"{'force' if self.gradient else 'sum'} of {type(self.form.kernel).__name__}"
        self.cache.note(subject, f"{names or 'all pairs'}, {how}".removesuffix(", "), self.numbers)

    def _formula(self, terms: Sequence[Any], x: Tensor, sources: Sequence[Source]) -> Tensor:
        parts = [feature_sum(term, self.gradient, x, sources) for term in terms] or [
            tiled_sum(self.form.pairs, self.gradient, x, *source) for source in sources
        ]
        return functools.reduce(torch.add, parts)

    def _generated(self, terms: Structure) -> Tensor:
        formula, key = functools.partial(self._formula, terms), (self.form.kernel, self.gradient)
        out = generated(formula, (*key, bool(terms)), self.x, self.sources)
        if isinstance(out, Tensor):
            self._note(terms, "compiled")
            return out
        self._note(terms, f"in torch, since {out}")
        return formula(self.x, self.sources)

    def _whole(self) -> Tensor:
        if self.numbers > MAX_WHOLE:
            raise InputError(
                f"{self.form.kernel!r} depends on all the points at once, so its matrix of "
                f"{self.m:,} × {self.n:,} cannot be cut into tiles; fix its bandwidth beforehand, "
                "or use fewer points"
            )
        self._note((), "as one matrix, since the kernel depends on all the points at once")
        parts = (whole_sum(self.form.pairs, self.gradient, self.x, *s) for s in self.sources)
        return functools.reduce(torch.add, parts)

    def _by_algorithms(self, terms: Structure) -> Tensor:
        on_host = not (self.x.is_cpu or all(ROUTES[type(term)].grid for term in terms))
        self._note(terms, "on the host" * on_host)
        shape = tuple(self.x.shape if self.gradient else self.x.shape[:-1])
        function = functools.partial(_algorithms, self.form, self.gradient, terms, shape)
        return compiler.opaque(
            function, f"the sum of {type(self.form.kernel).__name__}", shape, *self.tensors
        )


@per_run
def _structure(kernel: Kernel, dimension: int) -> Structure:
    terms = kernel.structure(dimension)
    if not isinstance(terms, tuple | list) or not all(type(term) in ROUTES for term in terms):
        raise InputError(
            f"{type(kernel).__name__}.structure must return a tuple of terms from stochflow.sums, "
            f"got {terms!r:.80}"
        )
    return tuple(terms)


def _paired(tensors: Sequence[Tensor]) -> list[Source]:
    return list(zip(tensors[::2], tensors[1::2], strict=True))


def _algorithms(
    form: Form, gradient: bool, terms: Structure, shape: tuple[int, ...], x: Tensor, *rest: Tensor
) -> Tensor:
    """The sum of the terms, each by its own route. If one gives up, all pairs are summed."""
    sources, total = _paired(rest), None
    on_host = functools.cache(lambda: _host_arrays(x, rest))
    for term in terms:
        route, part = ROUTES[type(term)], None
        if isinstance(term, Features):
            part = feature_sum(term, gradient, x, sources)
        elif route.grid and not x.is_cpu:
            part = _by_device_grid(term, gradient, x, sources, form.period)
        elif route.algorithm and (
            (sums := route.algorithm(term, gradient, *on_host(), form.period)) is not None
        ):
            part = torch.from_numpy(sums)
        if part is None:
            with compiler.caching() as cache:
                return _Sum(form, gradient, x, sources, cache)._generated(())
        part = part.reshape(shape).to(x)
        total = part if total is None else total + part
    assert total is not None
    return total


def _host_arrays(x: Tensor, rest: Sequence[Tensor]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The targets, the sources and their weights in float64, with one axis of replicas."""
    batch, first = x.shape[:-2], rest[0]

    def stacked(tensors: Sequence[Tensor], axes: int) -> np.ndarray:
        own = [z.numpy(force=True) for z in tensors]
        parts = [np.broadcast_to(z, (*batch, *z.shape[-axes:])) if batch else z for z in own]
        whole = np.empty((*batch, sum(z.shape[-axes] for z in own), *x.shape[-1:] * (axes - 1)))
        return np.concatenate(parts, -axes, out=whole).reshape(-1, *whole.shape[-axes:])

    y, w = stacked(rest[::2], 2), stacked(rest[1::2], 1)
    is_source = (x.data_ptr(), x.shape, x.stride()) == (
        first.data_ptr(),
        first.shape,
        first.stride(),
    )
    return y[:, : x.shape[-2]] if is_source else stacked([x], 2), y, w


def _by_device_grid(
    term: Any, gradient: bool, x: Tensor, sources: Sequence[Source], period: float | None
) -> Tensor | None:
    batch, (m, d), grid = x.shape[:-2], x.shape[-2:], ROUTES[type(term)].grid
    y = torch.cat([y.expand(*batch, -1, -1) for y, _ in sources], -2)
    w, n = torch.cat([w.expand(*batch, -1) for _, w in sources], -1), y.shape[-2]
    budget = costs.pairs(n, m, d) / costs.GPU_SPEEDUP[x.dtype]

    def pays(lattice: Lattice) -> bool:
        return costs.device_grid(lattice.shape, n + m) < budget

    def choose(extent: np.ndarray) -> Grid | None:
        return grid(term, extent, period, pays) if grid else None

    sums = []
    for replica in zip(x.reshape(-1, m, d), y.view(-1, n, d), w.view(-1, n), strict=True):
        if (own := device_grid.grid_sum(choose, gradient, *map(Tensor.double, replica))) is None:
            return None
        sums.append(own)
    return torch.stack(sums)


class _Adjoint(torch.autograd.Function):
    """Lets autograd through the sum of a symmetric kernel, whose derivatives are such sums too."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, form: Form, *tensors: Tensor) -> Tensor:
        ctx.form, ctx.is_own = form, len(tensors) == 3 and tensors[0] is tensors[1]
        ctx.save_for_backward(*tensors)
        return out.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        x, *rest = ctx.saved_tensors
        in_x, *wanted = ctx.needs_input_grad[2:]
        sources, back = _paired(rest), [(x, cotangent)]
        at_x = cotangent[..., None] * kernel_sum(ctx.form, True, x, sources) if in_x else None
        slopes: list[Tensor | None] = []
        for (y, w), in_y, in_w in zip(sources, wanted[::2], wanted[1::2], strict=True):
            y = y.expand(*x.shape[:-2], -1, -1)
            if in_y and ctx.is_own and not torch.is_grad_enabled() and _is_energy(w, cotangent):
                slopes.append(at_x)
            else:
                slopes.append(w[..., None] * kernel_sum(ctx.form, True, y, back) if in_y else None)
            slopes.append(kernel_sum(ctx.form, False, y, back) if in_w else None)
        return None, None, at_x, *slopes


def _is_energy(w: Tensor, cotangent: Tensor) -> bool:
    """Whether the sum is integrated against a multiple of its own weights."""
    first = w[..., :1]
    return bool(((cotangent * first == w * cotangent[..., :1]) & (first != 0)).all())
