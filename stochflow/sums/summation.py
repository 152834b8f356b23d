"""One kernel sum: by a route or over all pairs, compiled or in torch, with its derivatives."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stochflow import compiler
from stochflow.errors import InputError
from stochflow.sums import costs
from stochflow.sums.algorithms import algorithmic_sum
from stochflow.sums.features import feature_sum, rank_of
from stochflow.sums.forms import Form, is_fitted, is_local
from stochflow.sums.generated import generated
from stochflow.sums.routes import ROUTES, beats_pairs, structure_of
from stochflow.sums.structures import (
    Features,
    Structure,
)
from stochflow.sums.tiles import Source, tile_size, tiled_sum, whole_sum

MAX_WHOLE = 2**27
"""The numbers in the matrix of a kernel that cannot be cut into tiles, times the dimension."""

_WORTH_COMPILING = {True: 2**16, False: 2**21}
"""The numbers that torch would go through, in a run that will repeat the sum and outside one."""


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
        self.speedup = costs.speedup(x)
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
        terms = structure_of(self.form.kernel, self.d)
        if formulas_only and any(ROUTES[type(term)].algorithm for term in terms):
            return ()
        return terms if beats_pairs(terms, self.x, self.n) else ()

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
        function = functools.partial(_called, self.form, self.gradient, terms, shape)
        return compiler.opaque(
            function, f"the sum of {type(self.form.kernel).__name__}", shape, *self.tensors
        )


def _called(
    form: Form, gradient: bool, terms: Structure, shape: tuple[int, ...], x: Tensor, *rest: Tensor
) -> Tensor:
    """The sum of the terms by their algorithms. If one gives up, all pairs are summed."""
    sources = _paired(rest)
    if (total := algorithmic_sum(terms, gradient, x, sources, form.period)) is not None:
        return total.reshape(shape)
    with compiler.caching() as cache:
        fallback = _Sum(form, gradient, x, sources, cache)
        fallback.numbers += 1  # so that its note replaces that of the route that was planned
        return fallback._generated(())


def _paired(tensors: Sequence[Tensor]) -> list[Source]:
    return list(zip(tensors[::2], tensors[1::2], strict=True))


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
