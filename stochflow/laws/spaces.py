"""Where particles live."""

import math
from abc import ABC, abstractmethod
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.numerics.inputs import constant
from stochflow.numerics.labelled import require_same_order
from stochflow.validation import checked, positive


class Space(ABC):
    """A subset or quotient of R^d."""

    period: float | None = None
    """The period of every coordinate, if they wrap around."""

    @abstractmethod
    def confine(self, x: Tensor) -> Tensor:
        """The points of the space that `x`, `[..., d]`, wraps or reflects to."""

    @property
    def bounded(self) -> bool:
        """Whether `confine` does anything but wrap around."""
        return self.period is None and type(self).confine is not Euclidean.confine

    def difference(self, x: Tensor, y: Tensor) -> Tensor:
        """The shortest displacement from y to x."""
        if self.period is None:
            return x - y
        return (x - y) - self.period * torch.round((x - y) / self.period)

    def contains(self, x: Tensor) -> Tensor:
        """Which points lie on the right side of every wall: `[..., d]` → `[...]`."""
        return torch.ones_like(x[..., 0]) > 0


@attrs.frozen
class Euclidean(Space):
    """All of R^d."""

    def confine(self, x: Tensor) -> Tensor:
        return x


@attrs.frozen
class Torus(Space):
    """Each coordinate on a circle, represented in [0, period)."""

    period: float = checked(positive, 2 * math.pi)

    def confine(self, x: Tensor) -> Tensor:
        wrapped = torch.remainder(x, self.period)
        # The remainder of a tiny negative number rounds to the period itself.
        return torch.where(wrapped >= self.period, wrapped - self.period, wrapped)


def _walls(name: str, value: Any) -> tuple[float, ...]:
    try:
        return tuple(float(wall) for wall in np.atleast_1d(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a number or one per coordinate, with no gradient, got {value!r}"
        ) from error


@attrs.frozen
class Box(Space):
    """low ≤ x ≤ high with reflecting walls. Each is a number or a list, and may be infinite."""

    low: Any = checked(_walls, -math.inf)
    high: Any = checked(_walls, math.inf)

    def __attrs_pre_init__(self, *parameters: Any, **named: Any) -> None:
        require_same_order(type(self).__name__, *parameters, *named.values())

    def __attrs_post_init__(self) -> None:
        sizes = {len(self.low), len(self.high)} - {1}
        if len(sizes) > 1 or not np.all(np.less(self.low, self.high)):
            raise InputError(
                f"a box needs low < high in each coordinate, got {self.low} and {self.high}"
            )

    def walls(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`low` and `high`, with one entry for each coordinate of `x`."""
        size, dimension = max(len(self.low), len(self.high)), x.shape[-1]
        if size not in (1, dimension):
            raise InputError(f"the box has {size} coordinates, but the points have {dimension}")
        low, high = (constant(wall, x).expand(dimension) for wall in (self.low, self.high))
        return low, high

    def reflect(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mirror image of `x` inside the box, and where the mirrors reversed its direction."""
        low, high = self.walls(x)
        span = 2 * (high - low)
        # Whole round trips first, so that one bounce off each wall is enough.
        x = x - span.nan_to_num(posinf=0) * torch.trunc((x - low.nan_to_num(neginf=0)) / span)
        x = torch.where(below := x < low, 2 * low - x, x)
        x = torch.where(above := x > high, 2 * high - x, x)
        return x.clamp(low, high), below ^ above

    def confine(self, x: Tensor) -> Tensor:
        return self.reflect(x)[0]

    def contains(self, x: Tensor) -> Tensor:
        low, high = self.walls(x)
        return ((low <= x) & (x <= high)).all(-1)


@attrs.frozen
class PhaseSpace(Space):
    """Positions in a space, followed by as many velocities. A wall reverses the velocity."""

    positions: Space

    def confine(self, x: Tensor) -> Tensor:
        if type(self.positions).confine is Euclidean.confine:
            return x
        position, velocity = x.chunk(2, -1)
        if isinstance(self.positions, Box):
            position, turned = self.positions.reflect(position)
            return torch.cat([position, torch.where(turned, -velocity, velocity)], -1)
        return torch.cat([self.positions.confine(position), velocity], -1)
