"""The contract of a functional of a measure, and the derivatives that follow from its value."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from stochflow.derived import Derived
from stochflow.errors import InputError
from stochflow.laws import Measure
from stochflow.laws.measure import aligned
from stochflow.numerics import autodiff
from stochflow.numerics.inputs import Number
from stochflow.numerics.memo import once_per_run
from stochflow.numerics.noise import Noise


class Functional(Derived):
    """F(μ), one number per replica. Functionals add and scale."""

    derived: ClassVar = {"value": ("first_variation", "gradient", "interacts", "minibatch")}

    interacts: bool = True
    """False promises that F is linear in μ, so that particles do not feel each other."""

    @abstractmethod
    def value(self, mu: Measure) -> Tensor:
        """F(μ), of shape `[...]`. Average over points with `mu.integrate`, which weighs them."""

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        """δF/δμ at the points x, up to a constant: `[..., M, d]` → `[..., M]`."""
        own = x is mu.points and bool((mu.weights > 0).all())
        atoms = mu if own else _with_atoms(mu, x)

        def of_weights(w: Tensor) -> Tensor:
            return self._one_per_replica(Measure.unchecked(atoms.points, w, mu.space))

        self._require_weighted(mu)
        value, slope = autodiff.value_and_gradient(of_weights, atoms.weights, constant=True)
        if not self.interacts:  # fix the constant, so that it is the same for every measure
            slope = slope + (value - atoms.integrate(slope))[..., None]
        return slope if own else slope[..., mu.size :]

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        """∇ δF/δμ at the points of μ, or at x: `[..., M, d]`."""
        if type(self).first_variation is not Functional.first_variation:
            mu, at = aligned(mu, mu.points if x is None else x)
            return autodiff.gradient(lambda z: self.first_variation(mu, z), at)
        if x is None and mu.equal_weights:
            return self._slopes(mu, mu.size)
        self._require_weighted(mu)
        if x is None and (mu.weights > lightest(mu)).all():
            return self._slopes(mu, 1) / mu.weights[..., None]
        atoms = _with_atoms(mu, mu.points if x is None else x)
        slope = self._slopes(atoms, 1) / atoms.weights[..., None]
        if (slope.abs() > 1e-6 / lightest(mu)).any():
            raise _ignores_weights(self)
        return slope[..., mu.size :, :]

    def minibatch(self, noise: Noise) -> "Functional":
        """A cheaper functional for one step, whose gradient is this one's on average."""
        return self

    def _slopes(self, mu: Measure, factor: int) -> Tensor:
        """The gradient of factor · F in the points."""
        return autodiff.gradient(
            lambda z: self._one_per_replica(mu.with_points(z)) * factor, mu.points
        )

    def _one_per_replica(self, mu: Measure) -> Tensor:
        value = self.value(mu)
        if isinstance(value, Tensor) and value.shape != mu.batch:
            raise InputError(
                f"{type(self).__name__}.value must return one number per replica, shape "
                f"{list(mu.batch)}, but it returned shape {list(value.shape)}; reduce over the "
                "last "
                "axes only, with mu.integrate(...) or .sum(-1), never with a bare .sum() or .mean()"
            )
        return value

    @once_per_run
    @torch.no_grad()
    def _require_weighted(self, mu: Measure) -> None:
        """Empty atoms must change nothing, or derivatives in the weights mean nothing."""
        spare = mu.space.confine(1.618 * mu.points + 0.618)
        value, slack = self._one_per_replica(mu), torch.finfo(mu.points.dtype).eps ** 0.5
        gap = (self.value(_with_atoms(mu, spare)) - value).abs()
        if (gap > slack * value.abs()).any():
            # Near a zero of F, its size tells nothing about the rounding inside it.
            nearby = self.value(mu.moved(1.1 * mu.points + 0.1))
            if (gap > slack * (value.abs() + nearby.abs())).any():
                raise _ignores_weights(self)

    def __add__(self, other: "Functional") -> "Functional":
        from stochflow.functionals.algebra import Sum

        return Sum([self, other]) if isinstance(other, Functional) else NotImplemented

    def __radd__(self, other: Any) -> "Functional":
        return self if other == 0 else NotImplemented  # the start of the built-in sum()

    def __mul__(self, factor: Number) -> "Functional":
        from stochflow.functionals.algebra import Scaled

        return NotImplemented if isinstance(factor, Functional) else Scaled(self, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Number) -> "Functional":
        return self * (1 / divisor)

    def __neg__(self) -> "Functional":
        return self * -1.0

    def __sub__(self, other: "Functional") -> "Functional":
        return self + -other

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def lightest(mu: Measure) -> float:
    """The weight of an empty atom. Exactly zero would break a `value` that takes logarithms."""
    return torch.finfo(mu.points.dtype).tiny ** 0.45


def _ignores_weights(functional: Functional) -> InputError:
    return InputError(
        f"{type(functional).__name__}.value ignores the weights, so it has no first variation and "
        "suits only equally weighted particles; average with mu.integrate(...), not .mean()"
    )


def _with_atoms(mu: Measure, x: Tensor) -> Measure:
    """μ with empty atoms at x."""
    mu, x = aligned(mu, x)
    weights = torch.nn.functional.pad(mu.weights, (0, x.shape[-2])) + lightest(mu)
    return Measure.unchecked(torch.cat([mu.points, x], -2), weights, mu.space)
