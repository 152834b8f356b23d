"""Sums and multiples of functionals. Each term keeps its own fast derivatives."""

import functools
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from stochflow.functionals.base import Functional
from stochflow.laws import Measure
from stochflow.numerics.inputs import Number, parameter
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, of_type, several


@attrs.frozen(eq=False)
class Sum(Functional):
    """The sum of the `terms`."""

    terms: Sequence[Functional] = checked(several, base=Functional)

    @property
    def interacts(self) -> bool:  # type: ignore[override]
        return any(term.interacts for term in self.terms)

    def value(self, mu: Measure) -> Tensor:
        return functools.reduce(torch.add, (term._one_per_replica(mu) for term in self.terms))

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        return functools.reduce(torch.add, (term.first_variation(mu, x) for term in self.terms))

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        return functools.reduce(torch.add, (term.gradient(mu, x) for term in self.terms))

    def minibatch(self, noise: Noise) -> Functional:
        terms = [term.minibatch(noise) for term in self.terms]
        return self if all(a is b for a, b in zip(terms, self.terms, strict=True)) else Sum(terms)


@attrs.frozen(eq=False)
class Scaled(Functional):
    """`factor` times the `functional`."""

    functional: Functional = checked(of_type, base=Functional)
    factor: Number = checked(parameter)

    @property
    def interacts(self) -> bool:  # type: ignore[override]
        return self.functional.interacts

    def value(self, mu: Measure) -> Tensor:
        return self.factor * self.functional.value(mu)

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        return self.factor * self.functional.first_variation(mu, x)

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        return self.factor * self.functional.gradient(mu, x)

    def minibatch(self, noise: Noise) -> Functional:
        batch = self.functional.minibatch(noise)
        return self if batch is self.functional else Scaled(batch, self.factor)
