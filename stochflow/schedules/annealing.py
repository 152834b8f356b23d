"""Schedules that cool down. With `unit = dt`, t / unit counts the steps."""

import math

import attrs

from stochflow.numerics.inputs import Number, parameter
from stochflow.schedules.base import Schedule
from stochflow.validation import checked, finite, positive


@attrs.frozen(eq=False)
class Logarithmic(Schedule):
    """scale / √log(2 + t / unit), the classical noise level of simulated annealing."""

    scale: Number = checked(parameter, 1.0)
    unit: float = checked(positive, 1.0)

    def __call__(self, t: float) -> Number:
        return self.scale / math.sqrt(math.log(2 + t / self.unit))


@attrs.frozen(eq=False)
class Power(Schedule):
    """scale / (1 + t / unit)^exponent."""

    scale: Number = checked(parameter, 1.0)
    exponent: float = checked(finite, 1.0)
    unit: float = checked(positive, 1.0)

    def __call__(self, t: float) -> Number:
        return self.scale * (1 + t / self.unit) ** -self.exponent


@attrs.frozen(eq=False)
class Exponential(Schedule):
    """scale · exp(−t / unit)."""

    scale: Number = checked(parameter, 1.0)
    unit: float = checked(positive, 1.0)

    def __call__(self, t: float) -> Number:
        return self.scale * math.exp(-t / self.unit)


@attrs.frozen(eq=False)
class Cosine(Schedule):
    """Half a cosine wave from `scale` down to `final` over `duration`, then `final`."""

    scale: Number = checked(parameter)
    duration: float = checked(positive)
    final: Number = checked(parameter, 0.0)

    def __call__(self, t: float) -> Number:
        height = (1 + math.cos(math.pi * min(t / self.duration, 1))) / 2
        return self.final + (self.scale - self.final) * height
