"""Underdamped dynamics on a grid of one position and its velocity."""

import functools

import numpy as np
import torch

from stochflow.density.dependence import Dependence
from stochflow.density.grid import Grid
from stochflow.density.projection import project
from stochflow.density.rates import Rates
from stochflow.density.scheme import Scheme
from stochflow.density.transport import CLOSED, MIRROR, PERIODIC, Transport
from stochflow.dynamics import Dynamics, Underdamped
from stochflow.dynamics.calculus import is_plain
from stochflow.errors import InputError
from stochflow.laws import Euclidean, Normal, as_law
from stochflow.laws.convert import LawLike
from stochflow.laws.spaces import PhaseSpace


def scheme_for(dynamics: Dynamics, grid: Grid) -> Scheme:
    """The dynamics on the grid. For `Underdamped`, its axes are the position and the velocity."""
    if is_plain(dynamics, Underdamped) and getattr(grid, "dimension", 0) == 2:
        if dynamics.space.absorbs:
            raise InputError("a grid in phase space cannot have absorbing walls; run particles")
        return KineticScheme(dynamics, grid)
    return Scheme(dynamics, grid)


def fits_a_line(dynamics: Underdamped, grid: Grid) -> bool:
    """Whether the energy can be evaluated for positions with only the grid's first coordinate."""
    line = Grid(grid.bounds[:1], 4)
    try:
        line.room(dynamics.space)
        dynamics.overdamped.drift(0.0, line.measure(np.full(4, 0.25), dynamics.space))
    except (InputError, IndexError, RuntimeError, ValueError):
        return False
    return True


class KineticScheme(Scheme):
    """The force is that of the overdamped dynamics, at the law of the positions."""

    dynamics: Underdamped

    def __init__(self, dynamics: Underdamped, grid: Grid) -> None:
        self.dynamics, self.grid, self.space = dynamics, grid, PhaseSpace(dynamics.space)
        self.positions = Scheme(dynamics.overdamped, grid.axis(0))
        self.open_ends = [*self.positions.open_ends, [1, 0], [1, 1]]
        self.periodic, wall = False, PERIODIC if self.positions.periodic else MIRROR
        first, last = (CLOSED if [0, side] in self.open_ends else wall for side in (0, 1))
        self.ends = ((first, last), (CLOSED, CLOSED))
        if MIRROR in self.ends[0] and abs(sum(grid.bounds[1])) > 1e-9 * grid.spacing[1]:
            raise InputError(
                f"a wall reverses the velocity, so its bounds must be (−v, v), not {grid.bounds[1]}"
            )

    @functools.cached_property
    def dependence(self) -> Dependence:
        return self.positions.dependence

    def room(self) -> np.ndarray:
        return np.r_[self.positions.room(), [[np.inf, np.inf]]]

    def start(self, initial: LawLike) -> np.ndarray:
        """A law on the line is that of the positions, and the velocities start as particles' do."""
        if (law := as_law(initial, "initial")).dimension > 1:
            return project(law, self.grid, Euclidean())
        return self.with_velocities(self.positions.start(law))

    def with_velocities(self, positions: np.ndarray) -> np.ndarray:
        """The masses of the cells, for these masses of the positions and thermal velocities."""
        tau = float(self.dynamics.overdamped.temperature_at(0.0))
        try:
            velocities = project(
                Normal(0, tau**0.5) if tau else 0.0, self.grid.axis(1), Euclidean()
            )
        except InputError as error:
            raise InputError(
                f"the grid's second axis is the velocity, and {self.grid.bounds[1]} cuts off its "
                f"law N(0, {tau:g}); widen those bounds"
            ) from error
        return np.outer(positions, velocities).ravel()

    @torch.no_grad()
    def rates(self, t: float, masses: np.ndarray) -> Rates:
        model, velocity = self.dynamics.overdamped, self.grid.centres[1]
        mu = self.positions.measure(masses.reshape(self.grid.cells).sum(1))
        force, friction = model.drift(t, mu).numpy(force=True), float(self.dynamics.friction)
        if not np.isfinite(force).all():
            raise self.not_finite(t)
        drift = np.stack(np.broadcast_arrays(velocity, force - friction * velocity))
        spread = np.array([0, friction * float(model.temperature_at(t))]).clip(1e-150)[
            :, None, None
        ]
        return Transport(self.grid, self.ends, spread, drift / spread)
