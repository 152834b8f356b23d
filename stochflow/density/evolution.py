"""The Fokker–Planck equation in time."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from stochflow import compiler
from stochflow.density.adequacy import require_fine, require_wide, stays_inside
from stochflow.density.breaks import breaks
from stochflow.density.grid import Grid
from stochflow.density.law import Density
from stochflow.density.markov import propagate
from stochflow.density.projection import project
from stochflow.density.rates import Rates
from stochflow.density.scheme import Scheme
from stochflow.dynamics import Dynamics
from stochflow.errors import InputError
from stochflow.laws.convert import LawLike
from stochflow.numerics.inputs import as_tensor
from stochflow.validation import positive

_MAX_JUMPS, _LOOKS = 1e12, 32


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

    The time step is chosen as it goes, so that the mass misplaced by a first-order step is at
    most `tolerance`; the step that is taken has second order. A grid that cuts off mass or is too
    coarse is an error.
    """
    moments = as_tensor("times", times).numpy(force=True).ravel()
    if not len(moments) or moments.min() < 0 or (np.diff(moments) < 0).any():
        raise InputError(f"times must be in increasing order from 0 on, got {moments}")
    tolerance = positive("tolerance", tolerance)

    def solve(scheme: Scheme, tolerance: float, watched: bool) -> list[Density]:
        start = project(initial, scheme.grid, dynamics.space)
        return _march(scheme, start, moments.tolist(), tolerance, watched)

    densities = solve(Scheme(dynamics, grid), tolerance, True)
    require_fine(
        densities,
        lambda other: solve(Scheme(dynamics, other), max(tolerance, 1e-3), False),
    )
    return densities


def _trial(
    scheme: Scheme, early: Rates, masses: np.ndarray, t: float, end: float, settled: bool
) -> tuple[np.ndarray, float]:
    """Half a step with the rates at its start, then half with those at its end; and its error.

    Each half is the exact exponential of a generator, so no step is too long to be stable. Rates
    that seem `settled` are first tried for the whole step, which costs less than two halves.
    """
    span = end - t
    half = functools.cache(lambda: propagate(early.generator, masses, span / 2))
    start, rest = (masses, span) if settled else (half(), span / 2)
    rough = propagate(early.generator, start, rest)

    def finished_with(time: float, law: np.ndarray) -> tuple[np.ndarray, float]:
        if (rates := scheme.rates(time, law)).equals(early):
            return rough, 0.0
        fine = propagate(rates.generator, half(), span / 2)
        return fine, abs(fine - rough).sum()

    # The rates just before the end, in case a schedule switches exactly there.
    fine, error = finished_with(end - 1e-9 * span, rough)
    if scheme.dependence.time:
        # A period that divides the step would not show at its ends.
        error = max(error, finished_with(t + 0.382 * span, masses)[1])
    return fine, error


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
    t, densities, steady = 0.0, [], not any(scheme.dependence)
    early, settled = scheme.rates(t, masses), False
    if early.generator.fastest * times[-1] > _MAX_JUMPS:
        raise InputError(
            f"t = {times[-1]:g} is too long for this grid to resolve; use density.stationary"
        )
    longest = times[-1] / (1 if steady else _LOOKS)
    step = longest
    if steady and watched and not stays_inside(scheme, early.gibbs, masses):
        step = longest / max(longest * early.generator.fastest / 16, 1)  # and then doubles
    mu = scheme.grid.measure(np.maximum(masses, 1e-100), scheme.dynamics.space)
    is_timed = scheme.dependence.time and times[-1] > 0
    stops = np.r_[breaks(scheme.dynamics, mu, times[-1]) if is_timed else [], np.inf]
    for until in times:
        while t < until:
            stop = min(until, stops[np.searchsorted(stops, t * (1 + 1e-10), "right")].item())
            end = stop if t + 1.05 * step >= stop else t + step
            span = end - t
            if steady:
                masses, step = propagate(early.generator, masses, span), max(step, end)
            else:
                fine, error = _trial(scheme, early, masses, t, end, settled)
                # Near rest, the error must stay below the movement, or the free energy could rise.
                excess = error and error / min(tolerance, 0.25 * abs(fine - masses).sum() + 1e-10)
                proposed = span * min(max(0.9 / math.sqrt(excess + 1e-9), 0.1), 3)
                step = min(longest, max(proposed, step) if excess < 0.8 else proposed)
                if excess > 1 and span > 1e-12 * end:
                    continue
                masses, late = fine, scheme.rates(end + 1e-10 * end * (end in stops), fine)
                early = early if (settled := late.equals(early)) else late
            t = end
            if watched:
                require_wide(scheme, masses, f" at t = {t:g}")
        densities.append(
            Density(scheme.grid, masses.reshape(scheme.grid.cells), scheme.dynamics.space, until)
        )
    return densities
