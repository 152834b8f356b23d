"""Stable fixed points of the Fokker–Planck equation."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from stochflow import compiler
from stochflow.density.adequacy import TOLERANCE, cut_off, require_fine, require_wide
from stochflow.density.grid import Grid
from stochflow.density.krylov import arnoldi
from stochflow.density.law import Density
from stochflow.density.projection import LOST_MASS, project
from stochflow.density.rates import normalised
from stochflow.density.scheme import Scheme
from stochflow.dynamics import Dynamics, Underdamped
from stochflow.dynamics.calculus import is_plain
from stochflow.errors import InputError
from stochflow.laws.convert import LawLike

Map = Callable[[np.ndarray], np.ndarray]

_NEUTRAL, _NUDGE = 2e-5, 1e-5


@compiler.cached
def stationary(dynamics: Dynamics, grid: Grid, initial: LawLike | None = None) -> Density:
    """A stationary law that is stable. Where there are several, `initial` picks one near it.

    For `Underdamped` it is the law of the positions. A grid that cuts off mass or is too coarse
    is an error.
    """
    if is_plain(dynamics, Underdamped):
        dynamics = dynamics.overdamped
    scheme = Scheme(dynamics, grid)
    flat = np.full(len(grid.points), 1 / len(grid.points))
    _require_steady_noise(scheme, flat)
    masses = _stable_point(
        scheme, flat if initial is None else project(initial, grid, dynamics.space)
    )
    density = Density(grid, masses.reshape(grid.cells), dynamics.space)
    require_wide(scheme, masses)
    _require_nothing_outside(scheme, density)

    def again(other: Grid) -> list[Density]:
        logs = _settle(
            Scheme(dynamics, other),
            np.log(project(density, other, dynamics.space).clip(1e-300)),
            20,
            np.inf,
        )
        return [Density(other, np.exp(logs).reshape(other.cells), dynamics.space)]

    require_fine([density], again)
    if scheme.rates(0.0, masses).gibbs is None:
        _require_no_oscillation(scheme, masses)
    return density


def _require_steady_noise(scheme: Scheme, masses: np.ndarray) -> None:
    first, *later = (scheme.rates(t, masses) for t in (0.0, 0.618, 41.4, 1e6))
    if any(not np.array_equal(first.generator[0], rates.generator[0]) for rates in later):
        raise InputError(
            "this dynamics changes in time, so it has no stationary law; hold its schedules "
            "constant"
        )
    if first.spread.max(axis=tuple(range(1, first.spread.ndim))).min() <= max(
        1e-149, 2e-14 * first.spread.max()
    ):
        raise InputError(
            "a stationary density needs noise in every coordinate; give a positive sigma or "
            "temperature"
        )


def _response(scheme: Scheme, logs: np.ndarray) -> np.ndarray:
    """The law that would be stationary if the drift stayed as it is at this one, in logarithms."""
    masses = np.exp(logs - logs.max())
    masses /= masses.sum()
    return scheme.rates(0.0, masses).log_equilibrium()


def _linearised(scheme: Scheme, logs: np.ndarray, response: np.ndarray | None = None) -> Map:
    """The derivative of the response. Given its value there, a cheaper and rougher one."""

    def apply(v: np.ndarray) -> np.ndarray:
        push = (_NUDGE * v).clip(-1, 1)
        if response is not None:
            return (_response(scheme, logs + push) - response) / _NUDGE
        return (_response(scheme, logs + push) - _response(scheme, logs - push)) / (2 * _NUDGE)

    return apply


def _solve(
    apply: Map, shift: float, right: np.ndarray, weights: np.ndarray, rtol: float
) -> np.ndarray:
    """x with shift · x − apply(x) = right."""
    size = np.sqrt(weights @ right**2)
    for basis, matrix, rest in arnoldi(apply, right, weights, 60):
        y = np.linalg.lstsq(
            shift * np.eye(len(matrix)) - matrix, np.eye(len(matrix))[0], rcond=1e-8
        )[0]
        x = size * y @ basis
        if rest * abs(y[-1]) < rtol:
            break
    return x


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
        move = _solve(apply, shift, gap, weights, 1e-3)
        # The weights do not see the far tails. One explicit pass sets them.
        if weights.min() <= 1e-20:
            size = np.sqrt(weights @ move**2) or 1.0
            move = np.where(weights > 1e-20, move, (gap + size * apply(move / size)) / shift)
        trial = normalised(logs + move)
        response = _response(scheme, trial)
        both = (weights + np.exp(trial)) / 2
        if _spread(response - trial - move / step, both) < 0.5 * _spread(gap, both):
            longest *= 1.05  # by now the unstable point that it guards against is far behind
            logs, target, step = trial, response, min(3 * step, longest, 1e6)
        else:
            step /= 4
    raise InputError(
        "no stationary law was found on this grid; give `initial`, or follow the law with "
        "density.evolve"
    )


def _spread(v: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sqrt(weights @ (v - weights @ v) ** 2))


def _generic(scheme: Scheme) -> np.ndarray:
    """A perturbation with no symmetry."""
    x = scheme.grid.points.numpy() / np.diff(scheme.grid.bounds)[:, 0]
    return x.sum(1) + np.random.default_rng(0).standard_normal(len(x))


def _stable_point(scheme: Scheme, start: np.ndarray) -> np.ndarray:
    """Settle, and slide off along the unstable direction for as long as there is one."""
    logs, longest = np.log(start + 1e-9 / len(start)), np.inf
    for _ in range(12):
        logs = _settle(scheme, normalised(logs), 0.25, longest)
        masses = np.exp(logs)
        steps = min(24, len(logs) - 1)
        *_, (basis, matrix, _) = arnoldi(
            _linearised(scheme, logs), _generic(scheme), masses, steps, noise=1e-8
        )
        gains, modes = np.linalg.eig(matrix)
        k = gains.real.argmax()
        if gains[k].real < 1 + _NEUTRAL:
            return masses
        mode = _linearised(scheme, logs)(modes[:, k].real @ basis)
        mode /= _spread(mode, masses)
        lean = (start - masses) @ mode
        side = lean if abs(lean) > 1e-6 else masses @ (mode * scheme.grid.points.numpy().sum(1))
        logs, longest = logs + np.copysign(0.2, side) * mode, 0.5 / (gains[k].real - 1)
    raise InputError(
        "every stationary law that was found is unstable; follow the law with density.evolve"
    )


def _require_no_oscillation(scheme: Scheme, masses: np.ndarray) -> None:
    """Without a free energy, a fixed point can also be left along a spiral.

    Eigenvalues of the linearised equation near the imaginary axis are the largest of its resolvent.
    """
    generator = scheme.rates(0.0, masses).generator.matrix()
    weights = np.maximum(masses, 1e-14)

    def feedback(v: np.ndarray) -> np.ndarray:
        size = _spread(v, masses) or 1.0
        moved = (masses * np.exp((sign * _NUDGE / size * v).clip(-1, 1)) for sign in (1, -1))
        up, down = (scheme.rates(0.0, m / m.sum()).generator.matrix() @ masses for m in moved)
        return (up - down) * size / (2 * _NUDGE) / weights

    if not feedback(_generic(scheme)).any():
        return
    x = scheme.grid.points.numpy()
    x = x - masses @ x
    rate = 2 * max(np.sqrt(masses @ (generator.T @ c) ** 2 / (masses @ c**2)) for c in x.T)
    factors = splu((rate * sparse.eye_array(len(masses)) - generator).tocsc())

    def frozen(v: np.ndarray) -> np.ndarray:
        return factors.solve(weights * v) / weights

    def resolvent(v: np.ndarray) -> np.ndarray:
        return _solve(lambda u: frozen(feedback(u)), 1.0, frozen(v), weights, 1e-6)

    *_, (_, matrix, rest) = arnoldi(resolvent, _generic(scheme), weights, min(30, len(masses) - 1))
    values, vectors = np.linalg.eig(matrix)
    growth = (rate - 1 / values)[rest * abs(vectors[-1]) < 1e-4 * abs(values)].real
    if (growth > 1e-3 * rate).any():
        raise InputError(
            f"the stationary law is unstable: oscillations grow at rate {growth.max():.3g}; "
            "follow the law with density.evolve"
        )


def _require_nothing_outside(scheme: Scheme, density: Density) -> None:
    """A density can be tiny at an end of the grid, yet rise again or decay slowly beyond it."""
    grid, space = scheme.grid, scheme.dynamics.space
    rates = scheme.rates(0.0, density.masses.ravel())
    if np.ptp(rates.spread) or (rates.gibbs is None and grid.dimension > 1):
        return
    for axis, side in scheme.open_ends:
        bounds, cells, padding = (
            np.array(grid.bounds),
            list(grid.cells),
            np.zeros((grid.dimension, 2), int),
        )
        padding[axis, side] = extra = int(
            min(cells[axis], grid.room(space)[axis, side] / grid.spacing[axis])
        )
        bounds[axis, side] += (2 * side - 1) * extra * grid.spacing[axis]
        cells[axis] += extra
        inside = np.pad(np.ones(grid.cells), padding)
        try:
            wider = Scheme(scheme.dynamics, Grid(bounds.tolist(), cells))
            masses = np.exp(
                wider.rates(0.0, np.pad(density.masses, padding).ravel()).log_equilibrium()
            )
        except InputError:  # the drift does not exist out there
            continue
        moments = masses * (wider.grid.points[:, axis] - density.mean()[axis]).square().numpy()
        outside = inside.ravel() == 0
        if masses[outside].sum() > LOST_MASS or moments[outside].sum() > TOLERANCE * moments.sum():
            raise cut_off(scheme, axis, side, "")
