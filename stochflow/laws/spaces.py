"""Where particles live."""

import math
from abc import ABC, abstractmethod
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError, unknown
from stochflow.numerics.inputs import constant
from stochflow.numerics.labelled import require_same_order
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, positive

_OFF_SURFACE = 1e-4  # admits points that were typed with five digits


class Space(ABC):
    """A subset or quotient of R^d. A surface, which has no interior, also needs `tangent`."""

    period: float | None = None
    """The period of every coordinate, if they wrap around."""
    absorbs: bool = False
    """Whether it is a `Box` at whose walls particles stop."""

    @abstractmethod
    def confine(self, x: Tensor) -> Tensor:
        """The points of the space that `x`, `[..., d]`, wraps or reflects to.

        On a surface they must be the nearest ones.
        """

    def tangent(self, x: Tensor, v: Tensor) -> Tensor:
        """The orthogonal projection of v on the directions along the space at its points x."""
        return v

    @property
    def is_surface(self) -> bool:
        """Whether it has fewer dimensions than its points have coordinates."""
        return type(self).tangent is not Space.tangent

    def bending(self, x: Tensor, v: Tensor) -> Tensor:
        """The acceleration that keeps a flight with velocity v on a surface."""
        h, v = torch.finfo(x.dtype).eps ** (1 / 3), self.tangent(x, v)
        return (self.tangent(x + h * v, v) - self.tangent(x - h * v, v)) / (2 * h)

    def glide(self, x: Tensor, v: Tensor, time: float) -> tuple[Tensor, Tensor]:
        """The position and velocity after a short flight with no force, and no regard for walls."""
        if not self.is_surface:
            return torch.add(x, v, alpha=time), v
        along = self.tangent(x, v)
        turned = self.tangent(x := self.confine(torch.add(x, along, alpha=time)), along)
        before, after = (u.square().sum(-1, keepdim=True) + 1e-30 for u in (along, turned))
        return x, turned * (before / after).sqrt()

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
        """Which points lie within the walls, or on the surface: `[..., d]` → `[...]`."""
        if self.is_surface:
            return (self.confine(x) - x).norm(dim=-1) <= _OFF_SURFACE * x.norm(dim=-1).clamp(min=1)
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


@attrs.frozen
class Sphere(Space):
    """The points of R^d with ‖x‖ = 1. Kernels and distances measure along the chord."""

    def confine(self, x: Tensor) -> Tensor:
        if x.shape[-1] < 2:
            raise InputError(
                "a point on a Sphere needs at least two coordinates; write one as [[0, 0, 1]]"
            )
        return x * x.square().sum(-1, keepdim=True).rsqrt()

    def tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v - x * (x * v).sum(-1, keepdim=True)


def _walls(name: str, value: Any) -> tuple[float, ...]:
    try:
        return tuple(float(wall) for wall in np.atleast_1d(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a number or one per coordinate, with no gradient, got {value!r}"
        ) from error


def _absorbs(walls: str | bool) -> bool:
    kinds = {"reflecting": False, "absorbing": True}
    if not isinstance(walls, bool) and str(walls).lower() not in kinds:
        raise unknown("kind of walls", walls, kinds)
    return kinds.get(str(walls).lower(), walls is True)


@attrs.frozen(repr=False)
class Box(Space):
    """low ≤ x ≤ high. Each is a number or a list, and may be infinite.

    The `walls` are "reflecting", or "absorbing": then particles stop there, and count no more.
    """

    low: Any = checked(_walls, -math.inf)
    high: Any = checked(_walls, math.inf)
    absorbs: bool = attrs.field(default=False, converter=_absorbs, alias="walls")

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
        return x.clamp(*self.walls(x)) if self.absorbs else self.reflect(x)[0]

    def contains(self, x: Tensor) -> Tensor:
        low, high = self.walls(x)
        return ((low <= x) & (x <= high)).all(-1)

    def __repr__(self) -> str:
        walls = ", walls='absorbing'" * self.absorbs
        return f"{type(self).__name__}(low={self.low}, high={self.high}{walls})"


@attrs.frozen
class PhaseSpace(Space):
    """Positions in a space, followed by as many velocities. A wall reverses the velocity."""

    positions: Space

    def confine(self, x: Tensor) -> Tensor:
        if type(self.positions).confine is Euclidean.confine or self.positions.absorbs:
            return x
        position, velocity = x.chunk(2, -1)
        if isinstance(self.positions, Box):
            position, turned = self.positions.reflect(position)
            return torch.cat([position, torch.where(turned, -velocity, velocity)], -1)
        position = self.positions.confine(position)
        return torch.cat([position, self.positions.tangent(position, velocity)], -1)


@torch.no_grad()
def require_described(space: Space, x: Tensor) -> None:
    """Refuse a surface that has no `tangent`, or whose `confine` is not the nearest point.

    Near points x of a surface, `confine` is smooth and flattens a small step. Beside a wall it
    treats a step and its opposite differently.
    """
    if not space.bounded or type(space) in (Box, Sphere, PhaseSpace):
        return
    x = x.reshape(-1, x.shape[-1])[:64].to("cpu", torch.float64)
    x = space.confine(x.repeat(64 // len(x), 1))
    step = 1e-6 * x.norm(dim=-1, keepdim=True).clamp(min=1e-3) * Noise(0, x).normal("sample")
    forth, back = (space.confine(x + sign * step) - x for sign in (1, -1))
    slack, name = 1e-3 * step.norm(dim=-1), type(space).__name__
    is_smooth = (forth + back).norm(dim=-1) < slack
    is_wrong = is_smooth & ((forth - space.tangent(x, step)).norm(dim=-1) > slack)
    if is_wrong.double().mean() <= 0.5:
        return
    if space.is_surface:
        raise InputError(
            f"{name}.confine and {name}.tangent disagree: confine must give the nearest point of "
            "the surface, and tangent the orthogonal projection on it"
        )
    raise InputError(
        f"{name} confines the particles to a surface, so it needs a method tangent(x, v), the "
        "part of v along the surface at x; sf.Sphere is an example"
    )
