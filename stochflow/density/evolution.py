"""The Fokker–Planck equation in time."""

import functools
from collections.abc import Sequence

import numpy as np

from stochflow import compiler
from stochflow.density.adequacy import require_fine, require_wide, stays_inside, without_ripples
from stochflow.density.breaks import breaks
from stochflow.density.grid import Grid
from stochflow.density.kinetic import scheme_for
from stochflow.density.law import Density
from stochflow.density.multistep import Multistep
from stochflow.density.rates import Rates
from stochflow.density.scheme import Scheme
from stochflow.dynamics import Dynamics
from stochflow.errors import InputError
from stochflow.laws.convert import LawLike
from stochflow.numerics.inputs import as_tensor
from stochflow.validation import positive

_MAX_JUMPS, _LOOKS = 1e12, 32
_FIRST_STEP = 1e-3  # of the whole time, when there are no earlier rates to go by


@compiler.cached
def evolve(
    dynamics: Dynamics,
    grid: Grid,
    initial: LawLike,
    times: Sequence[float],
    *,
    tolerance: float = 1e-4,
) -> list[Density]:
    """The law at exactly these times, from `initial` at t = 0.

    The time step is chosen as it goes, so that the mass misplaced by a step of lower order than
    the one taken is at most `tolerance`. A grid that cuts off mass or is too coarse is an error.

    For `Underdamped` the grid's axes are a position and its velocity. If `initial` has one
    coordinate, it is the law of the positions, and the velocities start in equilibrium.
    """
    moments = as_tensor("times", times).numpy(force=True).ravel()
    if not len(moments) or moments.min() < 0 or (np.diff(moments) < 0).any():
        raise InputError(f"times must be in increasing order from 0 on, got {moments}")
    tolerance = positive("tolerance", tolerance)

    def solve(scheme: Scheme, tolerance: float, watched: bool) -> list[Density]:
        start = scheme.start(initial)
        return _march(scheme, start, moments.tolist(), tolerance, watched)

    densities = solve(scheme_for(dynamics, grid), tolerance, True)
    require_fine(
        densities,
        lambda other: solve(scheme_for(dynamics, other), max(tolerance, 1e-3), False),
    )
    return densities


class _Halves:
    """Half a step with the rates at its start, then half with those at its end.

    Each half is the exact exponential of a generator, so no step is too long to be stable. It
    assumes nothing about earlier steps, and so suits rates that change with the time.
    """

    order = 2
    """The estimate of the error grows as the step to this power."""

    def __init__(self, scheme: Scheme, rates: Rates, breaks: np.ndarray) -> None:
        self.scheme, self.early, self.breaks, self.settled = scheme, rates, breaks, False

    def trial(self, masses: np.ndarray, t: float, end: float) -> tuple[np.ndarray, float]:
        """The masses at `end`, and their distance from those of a step of first order.

        Rates that seem settled are first tried for the whole step, which costs less.
        """
        span, early = end - t, self.early
        half = functools.cache(lambda: early.propagate(masses, span / 2))
        start, rest = (masses, span) if self.settled else (half(), span / 2)
        rough = early.propagate(start, rest)

        def finished_with(time: float, law: np.ndarray) -> tuple[np.ndarray, float]:
            if (rates := self.scheme.rates(time, law)).equals(early):
                return rough, 0.0
            fine = rates.propagate(half(), span / 2)
            return fine, abs(fine - rough).sum()

        # The rates just before the end, in case a schedule switches exactly there.
        fine, error = finished_with(end - 1e-9 * span, rough)
        # A period that divides the step would not show at its ends.
        return fine, max(error, finished_with(t + 0.382 * span, masses)[1])

    def accept(self, masses: np.ndarray, end: float) -> None:
        """Go on from these masses."""
        late = self.scheme.rates(end + 1e-10 * end * (end in self.breaks), masses)
        self.settled = late.equals(self.early)
        self.early = self.early if self.settled else late


def _march(
    scheme: Scheme,
    masses: np.ndarray,
    times: list[float],
    tolerance: float,
    watched: bool,
) -> list[Density]:
    """The law at each of the times, by steps that adapt to `tolerance`.

    If it is `watched`, mass must not reach an open end of the grid on the way.
    """
    t, densities, steady, survival = 0.0, [], not any(scheme.dependence), 1.0
    early = scheme.rates(t, masses)
    if early.generator.fastest * times[-1] > _MAX_JUMPS:
        raise InputError(
            f"t = {times[-1]:g} is too long for this grid to resolve; use density.stationary"
        )
    longest = times[-1] / (_LOOKS if scheme.dependence.time else 1)
    step = longest if steady or scheme.dependence.time else longest * _FIRST_STEP
    gibbs = None if scheme.space.absorbs else early.gibbs
    if steady and watched and not stays_inside(scheme, gibbs, masses):
        step = longest / max(longest * early.generator.fastest / 16, 1)  # and then doubles
    mu = scheme.measure(masses)
    is_timed = scheme.dependence.time and times[-1] > 0
    stops = np.r_[breaks(scheme.dynamics, mu, times[-1]) if is_timed else [], np.inf]
    method = _Halves(scheme, early, stops) if scheme.dependence.time else Multistep(scheme, early)
    for until in times:
        while t < until:
            stop = min(until, stops[np.searchsorted(stops, t * (1 + 1e-10), "right")].item())
            end = stop if t + 1.05 * step >= stop else t + step
            span = end - t
            if steady:
                masses, step = early.propagate(masses, span), max(step, end)
            else:
                fine, error = method.trial(masses, t, end)
                # Near rest, the error must stay below the movement, or the free energy could rise.
                excess = error and error / min(tolerance, 0.25 * abs(fine - masses).sum() + 1e-10)
                proposed = span * min(max(0.85 / (excess + 1e-9) ** (1 / method.order), 0.1), 3)
                step = min(longest, max(proposed, step) if excess < 0.8 else proposed)
                if excess > 1 and span > 1e-12 * end:
                    continue
                method.accept(masses := fine, end)
            if scheme.space.absorbs:  # the steps go on with the law of the survivors
                masses, survival = masses / masses.sum(), survival * masses.sum()
            t = end
            if watched:
                require_wide(scheme, masses, f" at t = {t:g}")
        cells = without_ripples(scheme.grid, masses, is_strict=watched)
        densities.append(Density(scheme.grid, cells * survival, scheme.space, until))
    return densities
