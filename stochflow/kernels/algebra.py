"""Sums, multiples and products of kernels, which keep the fast paths of their parts."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np
from torch import Tensor

from stochflow.kernels.base import Kernel
from stochflow.kernels.cosine import Cosine
from stochflow.kernels.features import MAX_FEATURES, FeatureKernel, feature_sum, outer
from stochflow.kernels.radial import is_radial
from stochflow.kernels.stationary import StationaryKernel
from stochflow.kernels.tiles import tiled_sum
from stochflow.laws import Measure, Space
from stochflow.numerics.inputs import Number, parameter
from stochflow.validation import checked, of_type, several


def _total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


@attrs.frozen(eq=False)
class Sum(Kernel):
    """The sum of the `terms`."""

    terms: Sequence[Kernel] = checked(several, base=Kernel)

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return all(term.definite for term in self.terms)

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return _total(term(x, y) for term in self.terms)

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        return Sum([term.on(space, dimension) for term in self.terms])

    def convolve(self, mu: Measure, x: Tensor) -> Tensor:
        if self._merges(x):
            return self._sum(mu, x, False)
        return _total(term.convolve(mu, x) for term in self.terms)

    def convolve_gradient(self, mu: Measure, x: Tensor) -> Tensor:
        if self._merges(x):
            return self._sum(mu, x, True)
        return _total(term.convolve_gradient(mu, x) for term in self.terms)

    def witness(self, mu: Measure, nu: Measure, x: Tensor, gradient: bool = False) -> Tensor:
        if self._merges(x):
            return self._sum(mu, x, gradient, nu)
        return _total(term.witness(mu, nu, x, gradient) for term in self.terms)

    def _of_pair(self, pair: Any) -> Tensor:
        return _total(term._of_pair(pair) for term in self.terms)

    def _merges(self, x: Tensor) -> bool:
        """Whether the terms should share their distances, which here cost more than they do."""
        if type(x) is not Tensor or x.ndim < 2 or x.shape[-1] < 8:
            return False
        kernels = (
            term.kernel if type(term) is Scaled and isinstance(term.factor, float) else term
            for term in self.terms
        )
        return all(is_radial(k) and isinstance(k.lengthscale, float) for k in kernels)


@attrs.frozen(eq=False)
class Scaled(Kernel):
    """`factor` times the `kernel`."""

    kernel: Kernel = checked(of_type, base=Kernel)
    factor: Number = checked(parameter)

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return self.kernel.definite and bool(self.factor >= 0)

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return self.factor * self.kernel(x, y)

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        return Scaled(self.kernel.on(space, dimension), self.factor)

    def convolve(self, mu: Measure, x: Tensor) -> Tensor:
        return self.factor * self.kernel.convolve(mu, x)

    def convolve_gradient(self, mu: Measure, x: Tensor) -> Tensor:
        return self.factor * self.kernel.convolve_gradient(mu, x)

    def witness(self, mu: Measure, nu: Measure, x: Tensor, gradient: bool = False) -> Tensor:
        return self.factor * self.kernel.witness(mu, nu, x, gradient)

    def _of_pair(self, pair: Any) -> Tensor:
        return self.kernel._of_pair(pair) * self.factor


@attrs.frozen(eq=False)
class Product(Kernel):
    """The product of the `factors`."""

    factors: Sequence[Kernel] = checked(several, base=Kernel)

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return all(factor.definite for factor in self.factors)

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return functools.reduce(operator.mul, (factor(x, y) for factor in self.factors))

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        return Product([factor.on(space, dimension) for factor in self.factors])

    def _torch_sum(self, mu: Measure, x: Tensor, gradient: bool) -> Tensor:
        parts = [part for part in _leaves(self) if _by_features(part)]
        rank = math.prod(part.rank(x) for part in parts)
        if len(parts) < len(_leaves(self)) or rank > min(MAX_FEATURES, mu.size):
            return tiled_sum(self, mu, x, gradient)
        signs = functools.reduce(outer, (p._signs(x) * x.new_ones(p.rank(x)) for p in parts))

        def features(z: Tensor) -> Tensor:
            return functools.reduce(outer, (part.features(z) for part in parts))

        return feature_sum(features, rank, signs, mu, x, gradient)

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        if "_stationary" not in vars(self):
            suits = _is_stationary(self) and not all(map(_by_features, _leaves(self)))
            vars(self)["_stationary"] = _AsStationary(self) if suits else None
        if (view := vars(self)["_stationary"]) is None:
            return None
        gridded = view._gridded(y, w, x, space, gradient)
        return super()._compiled_sum(y, w, x, space, gradient) if gridded is None else gridded

    def _of_pair(self, pair: Any) -> Tensor:
        return functools.reduce(operator.mul, (factor._of_pair(pair) for factor in self.factors))


def _leaves(kernel: Kernel) -> list:
    if isinstance(kernel, Product):
        return [leaf for factor in kernel.factors for leaf in _leaves(factor)]
    return [kernel]


def _by_features(kernel: Kernel) -> bool:
    return isinstance(kernel, FeatureKernel) and type(kernel)._torch_sum is not Kernel._torch_sum


def _is_stationary(kernel: Kernel) -> bool:
    match kernel:
        case Sum(parts) | Product(parts):
            return all(map(_is_stationary, parts))
        case Scaled(inner):
            return _is_stationary(inner)
    return type(kernel).__call__ in (StationaryKernel.__call__, Cosine.__call__)


@attrs.frozen(eq=False)
class _AsStationary(StationaryKernel):
    kernel: Kernel

    def profile(self, difference: Tensor) -> Tensor:
        origin = difference.new_zeros(1, difference.shape[-1])
        return self.kernel(difference.reshape(-1, difference.shape[-1]), origin).reshape(
            difference.shape[:-1]
        )

    def _of_pair(self, pair: Any) -> Tensor:
        return self.kernel._of_pair(pair)
