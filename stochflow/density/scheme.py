"""A dynamics on a grid: what it must be like, and its coefficients in the cells."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np
import torch

from stochflow.density.absorbing import Leaking
from stochflow.density.coefficients import WORTH_COMPILING, compiled_potential
from stochflow.density.dependence import Dependence, dependence
from stochflow.density.grid import Grid
from stochflow.density.projection import project
from stochflow.density.rates import Rates
from stochflow.density.transport import CLOSED, PERIODIC, Transport
from stochflow.dynamics import Dynamics, MeanFieldLangevin
from stochflow.dynamics.calculus import has_potential, require_weighted
from stochflow.dynamics.populations import Populations, by_name
from stochflow.errors import InputError
from stochflow.laws import Measure
from stochflow.laws.convert import LawLike
from stochflow.numerics.noise import Noise
from stochflow.schedules import Constant
from stochflow.validation import of_type

_LIGHTEST = 1e-100


class Scheme:
    """A dynamics on a grid."""

    def __init__(self, dynamics: Dynamics, grid: Grid) -> None:
        self.dynamics, self.grid = (
            of_type("dynamics", dynamics, base=Dynamics),
            of_type("grid", grid, base=Grid),
        )
        self.space, self.periodic = dynamics.space, dynamics.space.period is not None
        self.open_ends: list[list[int]] = np.argwhere(self.room() > 0).tolist()
        if dynamics.dimension not in (None, grid.dimension):
            raise InputError(
                f"the dynamics has {dynamics.dimension} coordinates, but the grid has "
                f"{grid.dimension}"
            )
        if dynamics.weighted:
            raise InputError(
                f"a density on a grid does not follow {type(dynamics).__name__}; run particles"
            )
        if dynamics.shared:
            raise InputError("under common noise the density is itself random; run particles")
        point = grid.measure(np.ones(1), dynamics.space).with_points(grid.points[:1])
        lifts = type(dynamics).lift is not Dynamics.lift
        if lifts and dynamics.lift(point, Noise(0, point.points)).dimension != grid.dimension:
            raise InputError(
                f"the grid scheme cannot represent {type(dynamics).__name__}, which has hidden "
                "coordinates such as velocities; run particles, or give a plain Underdamped a grid "
                "of one position and its velocity"
            )
        self._gradient_flow = has_potential(dynamics, point)
        if type(dynamics) is not MeanFieldLangevin:  # whose functional has a check of its own
            some = grid.points[:: len(grid.points) // 4]
            weighted = Measure(some, range(1, len(some) + 1), dynamics.space)
            dynamics.validate(0.0, weighted)
            require_weighted(dynamics, weighted)

    @property
    def is_steady_langevin(self) -> bool:
        """Whether it is a plain `MeanFieldLangevin` at a constant temperature."""
        return type(self.dynamics) is MeanFieldLangevin and not self.dependence.time

    def room(self) -> np.ndarray:
        """`[d, 2]`: how far the space goes on past the grid."""
        return self.grid.room(self.space)

    def start(self, initial: LawLike) -> np.ndarray:
        """The masses of the cells under an initial law, or under one for each population."""
        if isinstance(self.dynamics, Populations) and isinstance(initial, Mapping):
            laws, spaces = by_name("initial", initial, self.dynamics.names), self.dynamics.spaces
            if len(laws) != self.grid.dimension:
                raise InputError(f"the grid needs one axis for each of {self.dynamics.names}")
            lines = (project(laws[n], self.grid.axis(k), spaces[n]) for k, n in enumerate(laws))
            return functools.reduce(np.multiply.outer, lines).ravel()
        return project(initial, self.grid, self.space)

    def measure(self, masses: np.ndarray) -> Measure:
        """The law that the dynamics sees. No cell is quite empty, since it may take logarithms."""
        return self.grid.measure(np.maximum(masses, _LIGHTEST), self.space)

    def generic(self) -> np.ndarray:
        """A perturbation with no symmetry."""
        x = self.grid.points.numpy() @ (1 / np.diff(self.grid.bounds)[:, 0])
        return x + np.random.default_rng(0).standard_normal(len(x))

    def not_finite(self, t: float) -> InputError:
        """The error for coefficients that do not exist in some cell."""
        return InputError(
            f"the drift or diffusion is not finite on the grid {self.grid.bounds} at t = {t:g}"
        )

    @functools.cached_property
    @torch.no_grad()
    def dependence(self) -> Dependence:
        """Whether the rates may change with the time, and with the law."""
        model = self.dynamics
        if type(model) is MeanFieldLangevin:
            cooling = not isinstance(model.sigma or model.temperature, Constant)
            return Dependence(cooling, model.functional.interacts)

        def coefficients(t: float, points: torch.Tensor, weights: torch.Tensor) -> list:
            mu = Measure.unchecked(points, weights, model.space)
            found = (f(t, mu) for f in (model.drift, model.diffusion, model.potential))
            return [value for value in found if value is not None]

        return dependence(model, coefficients, self.grid.points)

    @torch.no_grad()
    def rates(self, t: float, masses: np.ndarray) -> Rates:
        """The jumps at time t, when the law has these masses."""
        if not self.space.absorbs:
            return self._rates(t, masses)
        if type(rates := self._rates(t, masses / masses.sum())) is not Rates:
            raise InputError("absorbing walls need noise in every coordinate of a grid")
        return Leaking(
            rates, [(axis, side) for axis, side in np.argwhere(self.room() <= 0).tolist()]
        )

    def _rates(self, t: float, masses: np.ndarray) -> Rates:
        grid, mu = self.grid, self.measure(masses)
        spread = self._diffusivity(t, mu)
        potential = self._potential(t, mu) if spread.size == 1 and self._gradient_flow else None
        field = (self.dynamics.drift(t, mu) if potential is None else potential).numpy(force=True)
        largest = float(spread.max()) if spread.ndim else float(spread)
        if not (np.isfinite(field).all() and math.isfinite(largest)):
            raise self.not_finite(t)
        if potential is None and field.shape != mu.points.shape:
            raise InputError(
                f"the drift must have the points' shape {list(mu.points.shape)}, got "
                f"{list(field.shape)}"
            )
        is_degenerate = spread.ndim and spread.max(0).min() <= 1e-14 * largest and largest > 0
        # With no noise at all, the scheme becomes upwinding.
        if spread.ndim:
            spread = np.maximum(spread.T, max(1e-14 * largest, 1e-150)).reshape(-1, *grid.cells)
        else:
            spread = np.full((grid.dimension, *[1] * grid.dimension), max(largest, 1e-150))
        if potential is not None:
            return Rates(grid, self.periodic, spread, field.reshape(grid.cells) / -spread.item(0))
        slopes = np.divide(field.T.reshape(-1, *grid.cells), spread, order="C")
        if is_degenerate:
            end = PERIODIC if self.periodic else CLOSED
            return Transport(grid, ((end, end), (end, end)), spread, slopes)
        return Rates(grid, self.periodic, spread, slopes)

    def _potential(self, t: float, mu: Measure) -> torch.Tensor | None:
        found = self._compiled(mu.weights) if self._compiled else None
        return self.dynamics.potential(t, mu) if found is None else found

    @functools.cached_property
    def _compiled(self) -> Callable[[torch.Tensor], torch.Tensor | None] | None:
        size = self.grid.size
        if size < WORTH_COMPILING or not (self.is_steady_langevin and self.dependence.law):
            return None
        return compiled_potential(self.dynamics, self.grid, self.measure(np.full(size, 1 / size)))

    def _diffusivity(self, t: float, mu: Measure) -> np.ndarray:
        """The diagonal of σσᵀ/2, as one number or `[cells, d]`."""
        sigma = self.dynamics.diffusion(t, mu)
        if (type(sigma) is float or np.ndim(sigma) == 0) and (
            self.dynamics.noise == "diagonal" or mu.dimension == 1
        ):
            return np.array(float(sigma) ** 2 / 2)
        matrix = self.dynamics.diffusion_matrix(t, mu).numpy(force=True)
        diagonal = (matrix**2).sum(-1)
        if (
            mu.dimension == 2
            and (abs((matrix[:, 0] * matrix[:, 1]).sum(-1)) > 1e-12 * diagonal.sum(-1)).any()
        ):
            raise InputError(
                "the grid scheme cannot represent noise that is correlated between "
                "coordinates; run particles instead"
            )
        return diagonal / 2
