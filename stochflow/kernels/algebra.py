"""Sums, multiples and products of kernels, which keep the fast paths of their parts."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import attrs
import torch
from torch import Tensor

from stochflow.kernels.base import Kernel
from stochflow.kernels.features import MAX_FEATURES, FeatureKernel
from stochflow.laws import Measure, Space
from stochflow.numerics.inputs import Number, parameter
from stochflow.sums import Features, Structure
from stochflow.sums.features import outer, rank_of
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

    def structure(self, dimension: int) -> Structure:
        """A product of features has all their products as its features."""
        if not all(isinstance(leaf, FeatureKernel) for leaf in _leaves(self)):
            return super().structure(dimension)
        structures = [leaf.structure(dimension) for leaf in _leaves(self)]
        parts = [s[0] for s in structures if len(s) == 1 and isinstance(s[0], Features)]
        ranks = [rank_of(part, torch.zeros(dimension, dtype=torch.float64)) for part in parts]
        if len(parts) < len(structures) or (rank := math.prod(ranks)) > MAX_FEATURES:
            return ()
        ones = (torch.ones(count, dtype=torch.float64) for count in ranks)
        coefficients = (part.coefficients * one for part, one in zip(parts, ones, strict=True))

        def features(x: Tensor) -> Tensor:
            return functools.reduce(outer, (part.map(x) for part in parts))

        return (Features(features, rank, functools.reduce(outer, coefficients)),)


def _leaves(kernel: Kernel) -> list[Kernel]:
    if isinstance(kernel, Product):
        return [leaf for factor in kernel.factors for leaf in _leaves(factor)]
    return [kernel]
