"""A regular grid of cells, in one or two dimensions."""

import functools
import math
from collections.abc import Sequence

import attrs
import numpy as np
import torch

from stochflow.errors import InputError
from stochflow.laws import Box, Euclidean, Measure, Space, Torus
from stochflow.laws.cells import CellMeasure
from stochflow.numerics.inputs import as_tensor
from stochflow.validation import whole

MAX_CELLS = 2**22


@attrs.frozen(init=False, slots=False)
class Grid:
    """`bounds` is a list of `(low, high)`, one per coordinate.

    `cells` is a count, or one per coordinate.
    """

    bounds: tuple[tuple[float, float], ...]
    cells: tuple[int, ...]

    def __init__(self, bounds: Sequence[tuple[float, float]], cells: int | Sequence[int]) -> None:
        ends = np.atleast_2d(as_tensor("bounds", bounds).numpy(force=True))
        if ends.shape not in ((1, 2), (2, 2)) or not (ends[:, 0] < ends[:, 1]).all():
            raise InputError(
                f"a grid needs one or two pairs (low, high) with low < high, got {bounds!r}"
            )
        given = [cells] * len(ends) if np.ndim(cells) == 0 else np.asarray(cells).tolist()
        counts = tuple(whole("cells", n, least=4) for n in given)
        if len(counts) != len(ends) or math.prod(counts) > MAX_CELLS:
            raise InputError(
                f"a grid needs one count per coordinate, and at most {MAX_CELLS} cells; got "
                f"{cells!r}"
            )
        self.__attrs_init__(tuple(map(tuple, ends.tolist())), counts)

    @property
    def dimension(self) -> int:
        """The number of coordinates."""
        return len(self.cells)

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.cells)

    @functools.cached_property
    def spacing(self) -> np.ndarray:
        """The width of a cell along each axis."""
        return np.array([high - low for low, high in self.bounds]) / self.cells

    @functools.cached_property
    def edges(self) -> list[np.ndarray]:
        """The cells' edges along each axis."""
        return [np.linspace(*ends, n + 1) for ends, n in zip(self.bounds, self.cells, strict=True)]

    @functools.cached_property
    def centres(self) -> list[np.ndarray]:
        """The cells' centres along each axis."""
        return [(edges[:-1] + edges[1:]) / 2 for edges in self.edges]

    @functools.cached_property
    def points(self) -> torch.Tensor:
        """All the centres, `[cells, d]`, with the last axis changing fastest."""
        points = np.empty((*self.cells, self.dimension))
        for axis, centres in enumerate(self.centres):
            points[..., axis] = centres[:, None] if axis < self.dimension - 1 else centres
        return torch.from_numpy(points.reshape(-1, self.dimension))

    def measure(self, masses: np.ndarray, space: Space) -> Measure:
        """The centres, weighted by `masses`."""
        points = space.confine(self.points) if space.period else self.points
        return CellMeasure(points, torch.from_numpy(masses.ravel()), space, self.spacing)

    def rescaled(self, factor: float) -> "Grid":
        """The same region with `factor` times the cells along each axis."""
        return Grid(self.bounds, [max(4, round(n * factor)) for n in self.cells])

    def axis(self, axis: int) -> "Grid":
        """The cells along one coordinate."""
        return Grid([self.bounds[axis]], self.cells[axis])

    def thinned(self, cells: int, is_periodic: bool) -> tuple["Grid", np.ndarray]:
        """Blocks of an odd number of cells, and the flat index of the middle cell of each.

        At least so many blocks lie along each axis. Unless it is periodic, a last partial one is
        left out.
        """
        strides = [
            next(k for k in range((n // cells - 1) | 1, 0, -2) if not (is_periodic and n % k))
            if n >= cells
            else 1
            for n in self.cells
        ]
        counts = [n // k for n, k in zip(self.cells, strides, strict=True)]
        first, *second = (k // 2 + k * np.arange(n) for k, n in zip(strides, counts, strict=True))
        bounds = np.array(self.bounds)
        bounds[:, 1] -= np.remainder(self.cells, strides) * self.spacing
        index = (first[:, None] * self.cells[1] + second[0]).ravel() if second else first
        return Grid(bounds.tolist(), counts), index

    def padded(self, extra: np.ndarray) -> "Grid":
        """The same cells, and `extra[axis, side]` more at each end."""
        bounds = np.array(self.bounds) + extra * [-1, 1] * self.spacing[:, None]
        return Grid(bounds.tolist(), (self.cells + extra.sum(1)).tolist())

    def room(self, space: Space) -> np.ndarray:
        """`[d, 2]`: how far the space goes on past the grid.

        Refuses a grid that does not fit it.
        """
        ends = np.array(self.bounds)
        slack = 1e-6 * (ends[:, 1:] - ends[:, :1])
        match space:
            case _ if type(space).confine not in (Euclidean.confine, Torus.confine, Box.confine):
                pass  # a subclass with a boundary of its own
            case Euclidean():
                return np.full_like(ends, np.inf)
            case Torus(period):
                if (abs(np.diff(ends) - period) > slack).any():
                    raise InputError(
                        f"on {space} the grid must span one period, as (0, {period!r}) does; "
                        f"got {self.bounds}"
                    )
                return np.zeros_like(ends)
            case Box():
                room = (torch.stack(space.walls(self.points), 1).numpy() - ends) * [-1, 1]
                if (room < -slack).any():
                    raise InputError(f"the grid {self.bounds} reaches past the walls of {space}")
                return np.where(room > slack, room, 0)
        raise InputError(
            f"the grid scheme knows Euclidean, Torus and Box, but not the boundary of {space}"
        )
