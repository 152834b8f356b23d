"""Stable fixed points of the Fokker–Planck equation."""

import numpy as np

from stochflow import compiler
from stochflow.density.adequacy import (
    TOLERANCE,
    agrees_with_thinner,
    cut_off,
    moments,
    require_fine,
    require_wide,
)
from stochflow.density.grid import Grid
from stochflow.density.kinetic import KineticScheme, fits_a_line
from stochflow.density.krylov import Map, arnoldi, deviation, shifted_solve
from stochflow.density.law import Density
from stochflow.density.linearisation import NUDGE, Linearisation
from stochflow.density.low_rank import NEUTRAL, low_rank_point
from stochflow.density.projection import LOST_MASS, project
from stochflow.density.rates import normalised
from stochflow.density.scheme import Scheme
from stochflow.dynamics import Dynamics, Underdamped
from stochflow.dynamics.calculus import is_plain
from stochflow.dynamics.langevin import overdamped
from stochflow.errors import InputError
from stochflow.laws import as_law
from stochflow.laws.convert import LawLike
from stochflow.validation import of_type

_THIN_LINE, _THIN_PLANE = 500, 32  # the fewest cells along an axis of a thinned grid


@compiler.cached
def stationary(dynamics: Dynamics, grid: Grid, initial: LawLike | None = None) -> Density:
    """A stationary law that is stable. Where there are several, `initial` picks one near it.

    For `Underdamped` a grid of two axes is phase space. On one axis, or if the energy needs two
    coordinates, it is the law of the positions. A grid that cuts off mass or is too coarse is an
    error.
    """
    if of_type("dynamics", dynamics, base=Dynamics).space.absorbs:
        raise InputError(
            "absorbing walls leave no stationary law; density.evolve gives that of the survivors"
        )
    if is_plain(dynamics, Underdamped):
        if of_type("grid", grid, base=Grid).dimension == 2 and fits_a_line(dynamics, grid):
            return _in_phase_space(KineticScheme(dynamics, grid), initial)
        dynamics = dynamics.overdamped
    scheme = Scheme(dynamics, grid)
    _require_steady_noise(scheme)
    if scheme.is_steady_langevin and (density := _by_moments(scheme, initial)):
        return density
    masses = _stable_point(scheme, _flat(grid) if initial is None else scheme.start(initial))
    density = Density(grid, masses.reshape(grid.cells), dynamics.space)
    require_wide(scheme, masses)
    rates = scheme.rates(0.0, masses)
    if not np.ptp(rates.spread) and (rates.gibbs is not None or grid.dimension == 1):
        _require_nothing_outside(scheme, density)
    _require_fine(scheme, density)
    if rates.gibbs is None:
        _require_no_oscillation(scheme, masses)
    return density


def _flat(grid: Grid) -> np.ndarray:
    return np.full(grid.size, 1 / grid.size)


def _by_moments(scheme: Scheme, initial: LawLike | None) -> Density | None:
    """The law, if its mean field has low rank. As much as can be is done on a thinned grid."""
    grid, space = scheme.grid, scheme.space
    fewest = _THIN_LINE if grid.dimension == 1 else max(_THIN_PLANE, min(grid.cells) // 10)
    thin, cells = grid.thinned(fewest, scheme.periodic)
    start = _flat(grid)
    if initial is not None:
        try:
            start[:], start[cells] = 0, project(initial, thin, space)
        except InputError:  # the whole grid says why, or can take it
            return None
    if (found := low_rank_point(scheme, start, cells)) is None:
        return None
    density, thinner = (
        Density(g, m.reshape(g.cells), space) for g, m in zip((grid, thin), found, strict=True)
    )
    require_wide(scheme, found[0])
    is_resolved = agrees_with_thinner(density, thinner)
    _require_nothing_outside(scheme, thinner if is_resolved else density)
    if not is_resolved:
        _require_fine(scheme, density)
    return density


def _require_fine(scheme: Scheme, density: Density) -> None:
    def again(other: Grid) -> list[Density]:
        masses = settled_near(Scheme(scheme.dynamics, other), density)
        return [Density(other, masses.reshape(other.cells), scheme.space)]

    require_fine([density], again)


def settled_near(scheme: Scheme, law: Density) -> np.ndarray:
    """The stationary masses of this scheme that are next to a stationary law from another."""
    return np.exp(_settle(scheme, np.log(scheme.start(law).clip(1e-300)), 20, np.inf))


def _in_phase_space(scheme: KineticScheme, initial: LawLike | None) -> Density:
    """At any friction the positions have the overdamped law, and the velocities are normal."""
    model, grid = scheme.dynamics, scheme.grid
    if not model.friction > 0:
        raise InputError("a stationary density needs noise; give a positive friction")
    if initial is not None and as_law(initial, "initial").dimension > 1:
        initial = Density(grid, scheme.start(initial).reshape(grid.cells), scheme.space).marginal(0)
    positions = stationary(model.overdamped, grid.axis(0), initial).masses

    def on(other: Grid) -> list[Density]:
        cells = KineticScheme(model, Grid(grid.bounds, [grid.cells[0], other.cells[1]]))
        masses = cells.with_velocities(positions).reshape(cells.grid.cells)
        return [Density(cells.grid, masses, scheme.space)]

    require_fine(laws := on(grid), on)
    return laws[0]


def _require_steady_noise(scheme: Scheme) -> None:
    if scheme.is_steady_langevin:
        noise = float(overdamped(scheme.dynamics, "stationary").temperature_at(0.0))
    else:
        first, *later = (scheme.rates(t, _flat(scheme.grid)) for t in (0.0, 0.618, 41.4, 1e6))
        if any(not first.equals(rates) for rates in later):
            raise InputError(
                "this dynamics changes in time, so it has no stationary law; hold its schedules "
                "constant"
            )
        noise = first.spread.max()
    if noise <= 1e-149:
        raise InputError("a stationary density needs noise; give a positive sigma or temperature")


def _response(scheme: Scheme, logs: np.ndarray) -> np.ndarray:
    """The law that would be stationary if the drift stayed as it is at this one, in logarithms."""
    masses = np.exp(logs - logs.max())
    masses /= masses.sum()
    return scheme.rates(0.0, masses).log_equilibrium()


def _linearised(scheme: Scheme, logs: np.ndarray, response: np.ndarray | None = None) -> Map:
    """The derivative of the response. Given its value there, a cheaper and rougher one."""

    def apply(v: np.ndarray) -> np.ndarray:
        push = (NUDGE * v).clip(-1, 1)
        if response is not None:
            return (_response(scheme, logs + push) - response) / NUDGE
        return (_response(scheme, logs + push) - _response(scheme, logs - push)) / (2 * NUDGE)

    return apply


def _settle(scheme: Scheme, logs: np.ndarray, step: float, longest: float) -> np.ndarray:
    """Relax towards the response by implicit steps, which lengthen into Newton's method."""
    step, target = min(step, longest), _response(scheme, logs)
    if np.array_equal(target, _response(scheme, target)):
        return target
    for count in range(1000):
        weights, gap = np.exp(logs), target - logs
        error = abs(np.exp(target) - weights).sum()
        # A kernel's rounding, or a bump that creeps along the cells of a torus, can leave a rest.
        if error < 1e-10 or (error < 1e-7 and step < 0.01) or (error < 1e-6 and count > 150):
            return target
        apply, shift = _linearised(scheme, logs, target if step < 1e3 else None), 1 + 1 / step
        move = shifted_solve(apply, shift, gap, weights, 1e-3)
        # The weights do not see the far tails. One explicit pass sets them.
        if weights.min() <= 1e-20:
            size = np.sqrt(weights @ move**2) or 1.0
            move = np.where(weights > 1e-20, move, (gap + size * apply(move / size)) / shift)
        trial = normalised(logs + move)
        response = _response(scheme, trial)
        both = (weights + np.exp(trial)) / 2
        if deviation(response - trial - move / step, both) < 0.5 * deviation(gap, both):
            longest *= 1.05  # by now the unstable point that it guards against is far behind
            logs, target, step = trial, response, min(3 * step, longest, 1e6)
        else:
            step /= 4
    raise InputError(
        "no stationary law was found on this grid; give `initial`, or follow the law with "
        "density.evolve"
    )


def _stable_point(scheme: Scheme, start: np.ndarray) -> np.ndarray:
    """Settle, and slide off along the unstable direction for as long as there is one."""
    logs, longest = np.log(start + 1e-9 / len(start)), np.inf
    for _ in range(12):
        logs = _settle(scheme, normalised(logs), 0.25, longest)
        masses = np.exp(logs)
        steps = min(24, len(logs) - 1)
        *_, (basis, matrix, _) = arnoldi(
            _linearised(scheme, logs), scheme.generic(), masses, steps, noise=1e-8
        )
        gains, modes = np.linalg.eig(matrix)
        k = gains.real.argmax()
        if gains[k].real < 1 + NEUTRAL:
            return masses
        mode = _linearised(scheme, logs)(modes[:, k].real @ basis)
        mode /= deviation(mode, masses)
        lean = (start - masses) @ mode
        side = lean if abs(lean) > 1e-6 else masses @ (mode * scheme.grid.points.numpy().sum(1))
        logs, longest = logs + np.copysign(0.2, side) * mode, 0.5 / (gains[k].real - 1)
    raise InputError(
        "every stationary law that was found is unstable; follow the law with density.evolve"
    )


def _require_no_oscillation(scheme: Scheme, masses: np.ndarray) -> None:
    """Without a free energy, a fixed point can also be left along a spiral."""
    operator, steps = Linearisation(scheme, masses), min(30, len(masses) - 1)
    if not operator.has_feedback:
        return
    rate = operator.rate
    *_, (_, matrix, rest) = arnoldi(operator.resolvent, scheme.generic(), operator.weights, steps)
    values, vectors = np.linalg.eig(matrix)
    growth = (rate - 1 / values)[rest * abs(vectors[-1]) < 1e-4 * abs(values)].real
    if (growth > 1e-3 * rate).any():
        raise InputError(
            f"the stationary law is unstable: oscillations grow at rate {growth.max():.3g}; "
            "follow the law with density.evolve"
        )


def _require_nothing_outside(scheme: Scheme, density: Density) -> None:
    """A density can be tiny at an end of the grid, yet rise again or decay slowly beyond it."""
    grid, ends = density.grid, scheme.open_ends
    room = np.minimum(np.array(grid.cells)[:, None], scheme.room() / grid.spacing[:, None]).astype(
        int
    )

    def beyond(some: list[list[int]]) -> Density | None:
        """The law that this one's drift would keep, on a grid that goes on past some ends."""
        padding = np.zeros_like(room)
        padding[*np.transpose(some)] = room[*np.transpose(some)]
        try:
            wider = Scheme(scheme.dynamics, grid.padded(padding))
            masses = np.zeros(wider.grid.cells)
            masses[*map(slice, padding[:, 0], padding[:, 0] + grid.cells)] = density.masses
            logs = wider.rates(0.0, masses.ravel()).log_equilibrium()
        except InputError:  # the drift does not exist out there, or the grid is too large
            return None
        return Density(wider.grid, np.exp(logs).reshape(wider.grid.cells), scheme.space)

    together = beyond(ends) if ends and grid.size <= _THIN_PLANE**2 * 16 else None
    for axis, side in ends:
        if (law := together or beyond([[axis, side]])) is None:
            continue
        x, masses = (
            law.grid.centres[axis],
            law.masses.sum(1 - axis) if grid.dimension > 1 else law.masses,
        )
        squares = masses * (x - moments(density, axis)[0]) ** 2
        outside = (x - scheme.grid.bounds[axis][side]) * (2 * side - 1) > 0
        if masses[outside].sum() > LOST_MASS or squares[outside].sum() > TOLERANCE * squares.sum():
            raise cut_off(scheme, axis, side, "")
