"""Sums, multiples and products of kernels, which keep the fast paths of their parts."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import attrs
import numpy as np
from torch import Tensor

from stochflow.kernels.base import Kernel
from stochflow.kernels.cosine import Cosine
from stochflow.kernels.features import MAX_FEATURES, FeatureKernel, feature_sum, outer
from stochflow.kernels.stationary import StationaryKernel
from stochflow.kernels.tiles import tiled_sum
from stochflow.laws import Measure, Space
from stochflow.numerics.inputs import Number, checked, of_type, parameter, several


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
        return _total(term.convolve(mu, x) for term in self.terms)

    def convolve_gradient(self, mu: Measure, x: Tensor) -> Tensor:
        return _total(term.convolve_gradient(mu, x) for term in self.terms)

    def witness(self, mu: Measure, nu: Measure, x: Tensor, gradient: bool = False) -> Tensor:
        return _total(term.witness(mu, nu, x, gradient) for term in self.terms)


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
        if not _is_stationary(self) or all(map(_by_features, _leaves(self))):
            return None
        view = vars(self).setdefault("_stationary", _AsStationary(self))
        return view._compiled_sum(y, w, x, space, gradient)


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
