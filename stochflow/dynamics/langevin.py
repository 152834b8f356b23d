"""Langevin dynamics: gradient flows of a functional, with thermal noise."""

import copy
import math
from collections.abc import Sequence
from typing import Self, TypeVar

import attrs
import torch
from torch import Tensor

from stochflow.dynamics.base import Dynamics
from stochflow.errors import InputError
from stochflow.functionals import Functional, Quadratic
from stochflow.laws import Box, Euclidean, Law, Measure, Space, as_law
from stochflow.laws.adoption import adopt, require_positive_density
from stochflow.laws.convert import LawLike
from stochflow.laws.spaces import PhaseSpace
from stochflow.numerics.autodiff import root
from stochflow.numerics.inputs import Number, parameter
from stochflow.numerics.memo import per_run
from stochflow.numerics.noise import Noise
from stochflow.schedules.base import Constant, Schedule, ScheduleLike, as_schedule
from stochflow.validation import of_type, positive

D = TypeVar("D", bound=Dynamics)


@attrs.frozen(eq=False, init=False)
class MeanFieldLangevin(Dynamics):
    """dX = −∇ δF/δμ (X) dt + τ ∇ log prior(X) dt + σ dW, where τ = σ²/2.

    Give either `sigma` or the `temperature` τ, as a number or a schedule. The dynamics
    minimises the free energy F(μ) + τ KL(μ ‖ prior).
    """

    functional: Functional
    sigma: Schedule | None
    temperature: Schedule | None
    prior: Law | None
    space: Space

    scheduled = True

    def __init__(
        self,
        functional: Functional,
        sigma: ScheduleLike | None = None,
        *,
        temperature: ScheduleLike | None = None,
        prior: LawLike | None = None,
        space: Space = Euclidean(),
    ) -> None:
        if (sigma is None) == (temperature is None):
            raise InputError("give exactly one of sigma and temperature (temperature = sigma² / 2)")
        self.__attrs_init__(
            of_type("functional", functional, base=Functional),
            None if sigma is None else as_schedule("sigma", sigma),
            None if temperature is None else as_schedule("temperature", temperature),
            None if prior is None else as_law(prior, "prior"),
            of_type("space", space, base=Space),
        )
        if self.is_isothermal:
            self._level(0.0)

    def _level(self, t: float) -> Number:
        schedule = self.sigma or self.temperature
        try:
            level = schedule(t)  # type: ignore[misc]
        except OverflowError:
            level = math.inf
        if isinstance(level, Tensor) and not level.ndim and level >= 0 and level < math.inf:
            return level
        if not isinstance(level, float | int) or not 0 <= level < math.inf:
            name = f"{'sigma' if self.sigma else 'temperature'} at t = {t:g}"
            positive(name, level := parameter(name, level), or_zero=True)
        return level * 1.0

    @property
    def interacts(self) -> bool:  # type: ignore[override]
        return self.functional.interacts

    @property
    def is_isothermal(self) -> bool:
        """Whether the temperature is the same at all times."""
        return isinstance(self.sigma or self.temperature, Constant)

    def temperature_at(self, t: float) -> Number:
        """τ at time t."""
        return self._level(t) ** 2 / 2 if self.sigma else self._level(t)

    def prior_for(self, mu: Measure) -> Law | None:
        """The prior in the space and dimension of μ."""
        return None if self.prior is None else _prior(self.prior, mu.space, mu.dimension)

    def drift(self, t: float, mu: Measure) -> Tensor:
        gradient, prior = self.functional.gradient(mu), self.prior_for(mu)
        if prior is None:
            return mu.space.tangent(mu.points, -gradient)
        pull = self.temperature_at(t) * prior.score(mu.points)
        return mu.space.tangent(mu.points, pull - gradient)

    def diffusion(self, t: float, mu: Measure) -> Number:
        return self._level(t) if self.sigma else root(2 * self._level(t))

    def potential(self, t: float, mu: Measure) -> Tensor:
        energy, prior = self.functional.first_variation(mu, mu.points), self.prior_for(mu)
        return (
            energy
            if prior is None
            else energy - self.temperature_at(t) * prior.log_density(mu.points)
        )

    def breaks(self) -> Sequence[float]:
        return (self.sigma or self.temperature).breaks()  # type: ignore[union-attr]

    def minibatch(self, noise: Noise) -> Self:
        return _replaced(self, "functional", self.functional.minibatch(noise))


@attrs.frozen(eq=False, init=False)
class Underdamped(Dynamics):
    """dX = V dt, dV = −∇ δF/δμ (X) dt − friction V dt + √(2 friction τ) dW, with unit mass.

    The positions settle to the law of `MeanFieldLangevin` at the same temperature. Velocities
    start from their stationary law. Metrics see the positions, unless they are `Of("velocity", …)`.
    """

    overdamped: MeanFieldLangevin
    friction: Number

    default_integrator = "baoab"
    scheduled = True

    def __init__(
        self,
        functional: Functional,
        friction: Number,
        temperature: ScheduleLike,
        *,
        prior: LawLike | None = None,
        space: Space = Euclidean(),
    ) -> None:
        positive("friction", friction := parameter("friction", friction), or_zero=True)
        overdamped = MeanFieldLangevin(
            functional, temperature=temperature, prior=prior, space=space
        )
        if space.bounded and not space.is_surface and type(space).confine is not Box.confine:
            raise InputError(
                f"Underdamped must turn the velocity at a wall, and cannot in "
                f"{type(space).__name__}; use a Box or MeanFieldLangevin, or give a surface "
                "its method tangent(x, v)"
            )
        self.__attrs_init__(overdamped, friction)

    @property
    def interacts(self) -> bool:  # type: ignore[override]
        return self.overdamped.interacts

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.overdamped.space

    @property
    def functional(self) -> Functional:
        """F, a functional of the law of the positions."""
        return self.overdamped.functional

    def lift(self, mu: Measure, noise: Noise) -> Measure:
        velocity = noise.normal("velocity") * root(self.overdamped.temperature_at(0.0))
        points = torch.cat([mu.points, self.space.tangent(mu.points, velocity)], -1)
        return Measure.unchecked(points, mu.weights, PhaseSpace(self.space), mu.equal_weights)

    def observe(self, mu: Measure) -> Measure:
        positions = mu.points[..., : mu.dimension // 2]
        return Measure.unchecked(positions, mu.weights, self.space, mu.equal_weights)

    def parts(self, mu: Measure) -> dict[str, Measure]:
        velocities = mu.points[..., mu.dimension // 2 :]
        return {
            "velocity": Measure.unchecked(velocities, mu.weights, Euclidean(), mu.equal_weights)
        }

    def seen_by(self, name: str, parts: dict[str, Measure]) -> Dynamics:
        """The kinetic energy at the same temperature, whose stationary law is Maxwell's."""
        return MeanFieldLangevin(Quadratic(1.0), temperature=self.overdamped.temperature)

    def drift(self, t: float, mu: Measure) -> Tensor:
        if mu.dimension % 2:
            raise InputError("an underdamped particle is its position followed by its velocity")
        velocity = mu.points[..., mu.dimension // 2 :]
        force = self.overdamped.drift(t, seen := self.observe(mu))
        if self.space.is_surface:
            force = force + self.space.bending(seen.points, velocity)
        return torch.cat([velocity, force - self.friction * velocity], -1)

    def diffusion(self, t: float, mu: Measure) -> Tensor:
        velocities = torch.nn.functional.pad(
            mu.points.new_ones(half := mu.dimension // 2), (half, 0)
        )
        return velocities * root(2 * self.friction * self.overdamped.temperature_at(t))

    def breaks(self) -> Sequence[float]:
        return self.overdamped.breaks()

    def minibatch(self, noise: Noise) -> Self:
        return _replaced(self, "overdamped", self.overdamped.minibatch(noise))


@per_run
def _prior(given: Law, space: Space, dimension: int) -> Law:
    require_positive_density(law := adopt(given, space, dimension), space, "the prior")
    return law


def _replaced(dynamics: D, name: str, part: object) -> D:
    """A copy with one part exchanged, which keeps a subclass's own attributes."""
    if part is getattr(dynamics, name):
        return dynamics
    twin = copy.copy(dynamics)
    vars(twin).update(vars(dynamics))
    object.__setattr__(twin, name, part)
    return twin


def overdamped(dynamics: Dynamics, user: str) -> MeanFieldLangevin:
    """The Langevin dynamics that has the same stationary law, for a `user` that needs one."""
    found = dynamics.overdamped if isinstance(dynamics, Underdamped) else dynamics
    if not isinstance(found, MeanFieldLangevin):
        raise InputError(
            f"{user} needs a MeanFieldLangevin or Underdamped dynamics, not "
            f"{type(dynamics).__name__}"
        )
    return found
