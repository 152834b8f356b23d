"""A path of laws from a prior to a posterior."""

import math

import attrs
import torch
from torch import Tensor

from stochflow.dynamics.base import Dynamics
from stochflow.dynamics.weighted import Weighted
from stochflow.errors import InputError
from stochflow.functionals import Functional
from stochflow.laws import Atoms, Box, Euclidean, Law, Measure, Space, as_law
from stochflow.laws.adoption import adopt
from stochflow.laws.convert import LawLike
from stochflow.validation import of_type

_PROBES, _BISECTIONS = 1024, 64


@attrs.frozen(eq=False)
class Annealed(Dynamics):
    """The Langevin dynamics that would keep exp(−t f) × prior, if t stood still."""

    prior: Law
    functional: Functional
    space: Space

    interacts = False

    def prior_for(self, mu: Measure) -> Law:
        """The prior in the space and dimension of μ."""
        return adopt(self.prior, mu.space, mu.dimension)

    def drift(self, t: float, mu: Measure) -> Tensor:
        score = self.prior_for(mu).score(mu.points)
        return score - t * self.functional.gradient(mu) if t else score

    def diffusion(self, t: float, mu: Measure) -> float:
        return math.sqrt(2)


@attrs.frozen(eq=False, init=False)
class Tempering(Weighted):
    """The laws exp(−t f) × prior / Z, for the functional ∫ f dμ. Time is the inverse temperature.

    Start from the prior. If f is minus a log likelihood, then at t = 1 the particles are the
    posterior and Z is the evidence. With `until=1`, `integrators.SMC` picks the temperatures.
    The `space` is by default the box that the prior lives in, so that moves turn at its walls.
    """

    motion: Annealed

    default_integrator = "smc"

    def __init__(
        self, prior: Law | LawLike, functional: Functional, *, space: Space | None = None
    ) -> None:
        if of_type("functional", functional, base=Functional).interacts:
            raise InputError(
                f"Tempering needs the mean of a function, and {type(functional).__name__} lets the "
                "particles interact; use functionals.Potential(f), or set interacts = False"
            )
        law = as_law(prior, "prior")
        space = _support(law) if space is None else of_type("space", space, base=Space)
        self.__attrs_init__(Annealed(law, functional, space))

    @property
    def dimension(self) -> int | None:  # type: ignore[override]
        return self.motion.prior.dimension if self.motion.prior.dimension > 1 else None

    def validate_initial(self, law: Law) -> None:
        """A law must have the prior's density. Given points must at least look like its sample."""
        prior = adopt(self.motion.prior, self.space, law.dimension)
        sample = prior.sample(_PROBES)
        try:
            expected = prior.log_density(sample)
        except NotImplementedError:
            raise InputError(f"the prior needs a density, and {prior!r:.80} has none") from None
        if not self.space.contains(sample).all():
            raise InputError(f"the prior has mass outside {self.space}; truncate it, or drop space")
        try:
            found = adopt(law, self.space, law.dimension).log_density(sample)
            is_prior = torch.allclose(found, expected, 1e-5, 1e-5)
        except NotImplementedError:
            is_prior = _resembles(law, prior, sample)
        if not is_prior:
            raise InputError(
                f"Tempering starts from its prior, {self.motion.prior!r:.80}, but initial is "
                f"{law!r:.80}; pass the prior as initial too"
            )

    def growth(self, t: float, mu: Measure) -> Tensor:
        return -self.motion.functional.first_variation(mu, mu.points)


def _support(prior: Law) -> Space:
    """The box that a prior with independent coordinates lives in."""
    levels = torch.tensor([1e-9, 0.5, 1 - 1e-9], dtype=torch.float64)[:, None]
    try:
        low, middle, high = prior.quantile(levels.expand(3, prior.dimension)).detach()
        walls = torch.stack([_wall(prior, middle, low), _wall(prior, middle, high)])
    except NotImplementedError:
        return Euclidean()
    return Box(*walls.tolist()) if walls.isfinite().any() else Euclidean()


def _wall(prior: Law, middle: Tensor, inside: Tensor) -> Tensor:
    """Where the density ends in each coordinate, on the way from `middle` out past `inside`."""

    def is_outside(ends: Tensor) -> Tensor:
        return prior.log_density(middle.repeat(len(ends), 1).diagonal_scatter(ends)) == -math.inf

    outside = 2 * inside - middle
    ends, none = is_outside(outside), (outside - middle).sign() * math.inf
    for _ in range(_BISECTIONS if ends.any() else 0):
        beyond = is_outside(halfway := (inside + outside) / 2)
        inside, outside = (
            torch.where(beyond, inside, halfway),
            torch.where(beyond, halfway, outside),
        )
    return torch.where(ends, outside, none)


def _resembles(law: Law, prior: Law, sample: Tensor) -> bool:
    """Whether the law has about half its mass below the prior's median, in each coordinate and in
    the prior's own density.
    """
    size = min(law.measure.size, _PROBES) if isinstance(law, Atoms) else _PROBES
    mu = law.measure if isinstance(law, Atoms) else Measure(law.sample(_PROBES, seed=1))
    ours, theirs = (
        torch.cat([x, prior.log_density(x)[..., None]], -1) for x in (sample, mu.points)
    )
    median = ours.median(0).values
    gaps = mu.integrate((theirs <= median).double()) - (ours <= median).double().mean(0)
    return size > 1 and bool(gaps.abs().max() < 3 * math.sqrt(1 / size + 1 / _PROBES))
