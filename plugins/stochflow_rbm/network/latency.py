"""The law of a latency: exact where a theorem gives it, simulated as far as the run reaches, and
approximated beyond."""

import math
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.errors import AccuracyWarning
from stochflow.transforms import Estimate, TransformLaw
from stochflow.transforms.evaluation import real_array
from stochflow_rbm import checks
from stochflow_rbm.network import extrapolation
from stochflow_rbm.network.approximation import Approximation, decomposed
from stochflow_rbm.network.band import Band, depth
from stochflow_rbm.network.exactness import has_exact_law, has_exact_mean
from stochflow_rbm.network.journeys import Journey
from stochflow_rbm.network.sample import Sample
from stochflow_rbm.network.simulation import Run
from stochflow_rbm.network.transform import LatencyTransform

if TYPE_CHECKING:
    from stochflow.io.figures import Figure

TRUSTED = 0.1
"""A simulated answer with a smaller relative error needs no help from the formulas."""


class Shortfall(AccuracyWarning):
    """One answer misses `rtol`."""


def better(simulated: Estimate, approximate: Estimate) -> Estimate:
    """Whichever is the more accurate, once their gap has entered the approximation's error."""
    gap = abs(simulated.value - approximate.value)
    error = approximate.error + np.maximum(gap - simulated.error, 0)
    value = np.where(simulated.error <= error, simulated.value, approximate.value)
    return Estimate(value, np.minimum(simulated.error, error))


def checked(what: str, found: Estimate, size: Any, rtol: float) -> Estimate:
    """`found`, after a warning if an error exceeds `rtol` × `size`."""
    if (found.error > rtol * (size + 1e-200)).any():
        warnings.warn(
            f"{what} is {found}, which misses rtol = {rtol:g}; a larger budget may do better",
            Shortfall,
            stacklevel=3,
        )
    return found


def _own_size(found: Estimate) -> np.ndarray:
    return found.value


def _tail_size(found: Estimate) -> np.ndarray:
    return found.value * np.maximum(depth(found.value), 1)


@attrs.frozen(eq=False, repr=False, slots=False)
class Latency:
    """The time that a job takes over a route: its waits plus its services.

    Every error bar includes the error of the model. `approximate` supplies the formulas, and
    `measure` a simulation with its first sample; each is called only if it is needed. The
    simulation is resumed for a question that the sample cannot answer to `rtol`.
    """

    journey: Journey
    _approximate: Callable[[], Approximation]
    _measure: Callable[[], Run] = Run
    _rtol: float = math.inf
    _formulas: bool = True

    def __repr__(self) -> str:
        return f"<Latency of {self.journey.label!r} by {self.method}>"

    @cached_property
    def exact(self) -> bool:
        """Whether the whole law comes from a formula that is a theorem."""
        return self._formulas and has_exact_law(self.journey)

    @property
    def method(self) -> str:
        """Where the bulk of the law comes from: "formula", "simulation" or "approximation"."""
        return "formula" if self.exact else "simulation" if self.reach < 1 else "approximation"

    @property
    def reach(self) -> float:
        """The smallest tail probability that the first simulation resolved, or 1."""
        if self.exact or self._sample is None:
            return 1.0
        band, last = self._simulated
        return float(band.high[last]) if band.high[last] < 0.4 else 1.0

    @property
    def approximation(self) -> "Latency":
        """The same latency from the formulas alone, as if nothing had been simulated."""
        return Latency(self.journey, self._approximate)

    @property
    def as_is(self) -> "Latency":
        """The same latency with no tolerance, so that it neither simulates more nor warns."""
        return attrs.evolve(self, rtol=math.inf)

    def mean(self) -> Estimate:
        """The mean latency."""
        journey = self.journey
        if self._formulas and has_exact_mean(journey):
            wait = self._summed(decomposed(journey.flows))
        elif self._sample is None:
            wait = self._summed(self._approximate())
        else:
            wait = self._sample.wait(journey)
            if wait.error >= self._rtol * (wait.value + journey.service):
                wait = better(wait, self._summed(self._approximate()))
        found = Estimate(wait.value + journey.service, wait.error + 1e-12 * journey.service)
        return checked("the mean latency", found, found.value, self._rtol)

    def tail(self, t: ArrayLike) -> Estimate:
        """P(latency > t).

        `rtol` bounds errors in time, so a tail p may be off by the factor 1 ± `rtol` |log p|.
        """
        x = real_array("t", t) - self.journey.floor
        x = np.where(abs(x) < 1e-12 * self.journey.floor, 0.0, x)
        found = self._law.tail(x) if self.exact else self._read(lambda band: band.at(x), _tail_size)
        found = Estimate(found.value, found.error + 1e-14 * found.value * (x >= 0))
        return checked("the tail probability", found, _tail_size(found), self._rtol)

    def quantile(self, q: ArrayLike) -> Estimate:
        """The least t with P(latency ≤ t) ≥ q."""
        levels, floor = checks.levels(q), self.journey.floor

        def of(law: Band | TransformLaw) -> Estimate:
            above = law.quantile(levels)
            return Estimate(above.value + floor, above.error + 1e-12 * floor)

        found = of(self._law) if self.exact else self._read(of, _own_size)
        return checked("the quantile", found, found.value, self._rtol)

    def plot(self, *others: "Latency", unit: str = "") -> "Figure":
        """The tail of this latency, and of any others, with their error bands."""
        from stochflow_rbm.network.plot import tails

        return tails([latency._sketch() for latency in (self, *others)], unit)

    def _sketch(self) -> "Latency":
        """`as_is`, continued by the decomposition: for a decade of tail, an RBM is not worth it."""
        if self.reach == 1:
            return self.as_is
        return attrs.evolve(self.as_is, approximate=lambda: decomposed(self.journey.flows))

    def _read(
        self, question: Callable[[Band], Estimate], size: Callable[[Estimate], np.ndarray]
    ) -> Estimate:
        """The answer from the simulated tail, else from a longer run, else by extrapolation."""

        def relative(band: Band) -> float:
            found = question(band)
            return float((found.error / (size(found) + 1e-200)).max(initial=0.0))

        law = self
        if self.reach < 1 and (simulation := self._measure().simulation):
            band, last = self._simulated
            # Where the law has ended, no longer run can make a relative error small.
            if relative(band) > self._rtol and band.tail[last] > 0:
                longer = simulation.run(
                    lambda sample: relative(sample.band(self.journey)[0]) / self._rtol
                )
                law = attrs.evolve(self, measure=lambda: Run(longer or self._sample))
        if law.reach < 1 and relative(law._simulated[0]) < TRUSTED:
            return question(law._simulated[0])
        return question(law._whole_band)

    def _summed(self, approximation: Approximation) -> Estimate:
        wait, journey = approximation.wait[self.journey.station], self.journey
        return Estimate(journey.visits @ wait.value, journey.visits @ wait.error)

    @cached_property
    def _sample(self) -> Sample | None:
        return self._measure().sample

    @cached_property
    def _law(self) -> TransformLaw:
        return LatencyTransform(decomposed(self.journey.flows), self.journey).exact_law()

    @cached_property
    def _simulated(self) -> tuple[Band, int]:
        assert self._sample is not None
        return self._sample.band(self.journey)

    @cached_property
    def _whole_band(self) -> Band:
        approximation = self._approximate()
        shape = extrapolation.shape(approximation, self.journey)
        if self.reach < 1:
            return extrapolation.continued(*self._simulated, shape)
        wait = self._summed(approximation)
        if self._sample is not None:
            simulated = self._sample.wait(self.journey)
            gap = abs(simulated.value - wait.value)
            wait = Estimate(wait.value, np.minimum(wait.error, gap + simulated.error))
        return extrapolation.unchecked(approximation, self.journey, shape, wait)
