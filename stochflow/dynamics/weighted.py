"""Dynamics whose particles carry weights that grow and shrink."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import attrs
import torch
from torch import Tensor

from stochflow.dynamics.base import Dynamics
from stochflow.dynamics.populations import Populations
from stochflow.errors import InputError
from stochflow.laws import Measure, Space
from stochflow.numerics.inputs import Number, real, tensor_like
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, function, of_type


class Weighted(Dynamics):
    """The particles follow `motion`, and each weight w obeys dw = growth · w dt.

    The weights are kept normalised, and Z is the factor by which their total would have grown.
    """

    motion: Dynamics

    weighted = True
    has_normaliser: bool = True
    """False if the growth is known only up to a constant, so that Z means nothing."""

    @abstractmethod
    def growth(self, t: float, mu: Measure) -> Tensor:
        """The rate `[..., N]` at the points of μ, as `observe` shows them. −∞ kills."""

    def with_motion(self, motion: Dynamics) -> Self:
        """The same growth along another motion."""
        if motion is self.motion:
            return self
        twin = copy.copy(self)
        vars(twin).update(vars(self))
        object.__setattr__(twin, "motion", motion)
        return twin

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.motion.space

    @property
    def noise(self) -> str:  # type: ignore[override]
        return self.motion.noise

    @property
    def shared(self) -> bool:  # type: ignore[override]
        return self.motion.shared

    @property
    def dimension(self) -> int | None:  # type: ignore[override]
        return self.motion.dimension

    @property
    def default_integrator(self) -> str:  # type: ignore[override]
        return self.motion.default_integrator

    @property
    def functional(self) -> Any:
        """That of the motion, if it has one."""
        return getattr(self.motion, "functional", None)

    def drift(self, t: float, mu: Measure) -> Tensor:
        return self.motion.drift(t, mu)

    def diffusion(self, t: float, mu: Measure) -> Number:
        return self.motion.diffusion(t, mu)

    def validate(self, t: float, mu: Measure) -> None:
        self.motion.validate(t, mu)

    def breaks(self) -> Sequence[float]:
        return self.motion.breaks()

    def minibatch(self, noise: Noise) -> Dynamics:
        return self.with_motion(self.motion.minibatch(noise))

    def lift(self, mu: Measure, noise: Noise) -> Measure:
        if mu.size == 1:
            raise InputError(
                f"{type(self).__name__} shifts weight between particles, so it needs at least two"
            )
        return self.motion.lift(mu, noise)

    def parts(self, mu: Measure) -> dict[str, Measure]:
        return self.motion.parts(mu)

    def seen_by(self, name: str, parts: dict[str, Measure]) -> Dynamics:
        return self.motion.seen_by(name, parts)

    def observe(self, mu: Measure) -> Measure:
        return self.motion.observe(mu)


@attrs.frozen(eq=False)
class FeynmanKac(Weighted):
    """The law of `dynamics`, tilted by exp ∫ rate(s, X_s, μ_s) ds. Z is the mean of that factor.

    `rate` is a function of a float t, points `[..., N, d]` and their measure, with values
    `[..., N]`. The particles are resampled whenever `metrics.ESS()` has fallen below a half.
    """

    motion: Dynamics = attrs.field(alias="dynamics")
    rate: Callable[[float, Tensor, Measure], Tensor] = checked(function)

    def __attrs_post_init__(self) -> None:
        if of_type("dynamics", self.motion, base=Dynamics).weighted:
            raise InputError(
                f"{type(self.motion).__name__} has weights already; add the two rates in one "
                "FeynmanKac"
            )
        if isinstance(self.motion, Populations):
            raise InputError("populations have equal weights, so FeynmanKac cannot tilt them")

    def growth(self, t: float, mu: Measure) -> Tensor:
        x, rate = mu.points, real("the rate", self.rate(t, mu.points, mu))
        if isinstance(rate, float | int):
            return torch.ones_like(x[..., 0]) * rate
        rate = tensor_like(rate, x)
        if rate.shape == x.shape and mu.dimension == 1:
            return rate[..., 0]
        if rate.shape != x.shape[:-1]:
            raise InputError(
                f"the rate must have one value for each particle, shape {list(x.shape[:-1])} = "
                f"[..., N], got {list(rate.shape)}; write x[..., k] for a coordinate, and sum over "
                "them with .sum(-1)"
            )
        return rate

    def validate(self, t: float, mu: Measure) -> None:
        self.motion.validate(t, mu)
        seen = self.observe(mu)
        try:
            rate = self.growth(t, seen)
        except TypeError as error:
            if "positional argument" not in str(error):
                raise
            raise InputError(f"the rate must be a function of (t, x, mu), but {error!r}") from None
        if seen.batch and seen.batch[0] > 1:
            others = torch.cat([seen.points[:1], seen.moved(1.5 * seen.points + 0.5).points[1:]])
            if not torch.allclose(
                self.growth(t, seen.with_points(others))[0], rate[0], 1e-4, 1e-6, True
            ):
                raise InputError(
                    "the rate mixes replicas: moving one changes another. Reduce over the last "
                    "axes only, with mu.integrate(...) or .sum(-1), never with a bare .mean()"
                )
