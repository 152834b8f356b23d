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
from stochflow.sums import costs
from stochflow.sums.cells import cell_sum
from stochflow.sums.features import feature_sum, rank_of
from stochflow.sums.forms import Form, Kernel, is_fitted, is_local
from stochflow.sums.gaussian import gaussian_sum, lattice_for
from stochflow.sums.generated import generated
from stochflow.sums.multipole import multipole_sum
from stochflow.sums.scan import scan_sum
from stochflow.sums.smooth import smooth_sum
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
    `algorithm(term, gradient, x, y, w, period)` for arrays with one axis of replicas.
    """

    name: str
    cost: Callable[[Any, int, int, int], float]
    algorithm: Callable[..., np.ndarray | None] | None = None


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


def _grid_cost(most: int, _: Any, n: int, m: int, d: int) -> float:
    """A grid's size follows the cloud, and this is for one that is eight lengths wide."""
    shape = lattice_for(np.full(d, 8.0), np.ones(d)).shape if d <= most else None
    return math.inf if shape is None else costs.grid(shape, n + m)


ROUTES: dict[type, Route] = {
    Features: Route("features", lambda f, n, m, d: costs.features(n, m, d, f.rank or 0)),
    Decay: Route("one sort", lambda _, n, m, d: costs.scan(n, m), scan_sum),
    GaussianProfile: Route("grid", functools.partial(_grid_cost, 3), _each_replica(gaussian_sum)),
    SmoothProfile: Route(
        "grid",
        lambda *arguments: 4 * _grid_cost(2, *arguments),  # finding a grid has its cost too
        _each_replica(smooth_sum, periodic=True),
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
            if numbers < _WORTH_COMPILING[self.cache.lasting]:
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
        terms, total = _structure(self.form.kernel, self.d), 0.0
        for term in terms:
            route = ROUTES[type(term)]
            total += route.cost(term, self.n, self.m, self.d)
            if route.algorithm:
                total += math.inf if formulas_only else costs.CALL / self.replicas
        return terms if total < costs.pairs(self.n, self.m, self.d) * max(len(terms), 1) else ()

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
        self._note(terms, "")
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
    sources, batch = _paired(rest), x.shape[:-2]

    def stacked(tensors: Sequence[Tensor], axes: int) -> np.ndarray:
        own = [z.numpy(force=True) for z in tensors]
        parts = [np.broadcast_to(z, (*batch, *z.shape[-axes:])) if batch else z for z in own]
        whole = np.empty((*batch, sum(z.shape[-axes] for z in own), *x.shape[-1:] * (axes - 1)))
        return np.concatenate(parts, -axes, out=whole).reshape(-1, *whole.shape[-axes:])

    y, w = stacked(rest[::2], 2), stacked(rest[1::2], 1)
    is_source = (x.data_ptr(), x.shape, x.stride()) == (
        rest[0].data_ptr(),
        rest[0].shape,
        rest[0].stride(),
    )
    at, total = y[:, : x.shape[-2]] if is_source else stacked([x], 2), None
    for term in terms:
        if isinstance(term, Features):
            part = feature_sum(term, gradient, x, sources)
        elif (sums := ROUTES[type(term)].algorithm(term, gradient, at, y, w, form.period)) is None:  # type: ignore[misc]
            with compiler.caching() as cache:
                return _Sum(form, gradient, x, sources, cache)._generated(())
        else:
            part = torch.from_numpy(sums.reshape(shape)).to(x.dtype)
        total = part if total is None else total + part
    assert total is not None
    return total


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
