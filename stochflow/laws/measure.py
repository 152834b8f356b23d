"""Weighted points: particles, samples, and the cells of a grid."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.laws.spaces import Euclidean, Space
from stochflow.numerics import memo
from stochflow.numerics.autodiff import safe_sqrt
from stochflow.numerics.inputs import as_tensor
from stochflow.numerics.labelled import column_names, matched_columns, matched_rows
from stochflow.validation import of_type

T = TypeVar("T")


class Measure:
    """Σ_i weights[i] δ(points[i]), with `points` `[..., N, d]` and `weights` `[..., N]`.

    Leading axes are independent replicas. A 1-D array means N points on the line. The weights
    are normalised, and are equal by default.
    """

    __slots__ = ("_memo", "equal_weights", "labels", "points", "space", "weights")

    points: Tensor
    weights: Tensor
    space: Space
    equal_weights: bool
    labels: tuple[str, ...]
    """The names of the coordinates, if the points were given as a labelled table."""
    _memo: dict[Hashable, Any]

    def __init__(self, points: Any, weights: Any = None, space: Space = Euclidean()) -> None:
        x = as_tensor("points", points)
        x = x.reshape(-1, 1) if x.ndim < 2 else x
        if not x.numel():
            raise InputError(f"a measure needs at least one point, got shape {list(x.shape)}")
        self.labels = column_names(points)
        self.space = of_type("space", space, base=Space)
        if not space.contains(x).all():
            outside = x[~space.contains(x)][0].tolist()
            raise InputError(f"the point {outside} lies outside {space}; use points inside it")
        self.points, self._memo = space.confine(x), {}
        if weights is None:
            self.weights, self.equal_weights = x.new_full(x.shape[:-1], 1 / x.shape[-2]), True
        else:
            weights = matched_rows("the weights", weights, points)
            self.weights = w = _normalised(as_tensor("weights", weights).to(x), x.shape[:-1])
            self.equal_weights = not w.requires_grad and bool((w == w[..., :1]).all())

    @staticmethod
    def unchecked(
        points: Tensor, weights: Tensor, space: Space, equal_weights: bool = False
    ) -> "Measure":
        """A measure made of exactly these tensors: no copy, check or normalisation."""
        new = object.__new__(Measure)
        new.points, new.weights, new.space, new.labels = points, weights, space, ()
        new.equal_weights, new._memo = equal_weights, {}
        return new

    def with_points(self, points: Tensor) -> "Measure":
        """The same weights at exactly these points."""
        return Measure.unchecked(points, self.weights, self.space, self.equal_weights)

    def resized(self, points: Tensor) -> "Measure":
        """Any number of points in place of these equally weighted ones."""
        if points.shape == self.points.shape:
            return self.with_points(points)
        weights = torch.full_like(points[..., 0], 1 / points.shape[-2])
        return Measure.unchecked(points, weights, self.space, True)

    def moved(self, points: Tensor) -> "Measure":
        """The same weights at new points, wrapped or reflected into the space."""
        return self.with_points(self.space.confine(points))

    def on(self, space: Space) -> "Measure":
        """This measure in another space."""
        if space is self.space or space == self.space:
            return self
        if self.space.period not in (None, space.period):
            raise InputError(f"a measure on {self.space} cannot be used on {space}; use one space")
        points = space.confine(self.points) if space.period else self.points
        return Measure.unchecked(points, self.weights, space, self.equal_weights)

    def like(self, x: Tensor) -> "Measure":
        """This measure with the dtype and device of `x`."""
        if x.dtype == self.points.dtype and x.device == self.points.device:
            return self
        return Measure.unchecked(
            self.points.to(x), self.weights.to(x), self.space, self.equal_weights
        )

    def expand(self, batch: tuple[int, ...]) -> "Measure":
        """This measure, repeated along leading axes of shape `batch`."""
        if batch == self.batch:
            return self
        points, weights = self.points.expand(*batch, -1, -1), self.weights.expand(*batch, -1)
        return Measure.unchecked(points, weights, self.space, self.equal_weights)

    def detach(self) -> "Measure":
        """This measure, cut off from autograd."""
        return Measure.unchecked(
            self.points.detach(), self.weights.detach(), self.space, self.equal_weights
        )

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, worked out once for this measure: several metrics can share a sort."""
        x, w = self.points, self.weights
        untracked = x.is_inference() or w.is_inference()  # such tensors do not count their changes
        if x.requires_grad or w.requires_grad or untracked or memo.is_recording():
            return compute()
        key = (key, x._version, w._version)
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    @property
    def batch(self) -> tuple[int, ...]:
        """The shape of the replica axes."""
        return self.points.shape[:-2]

    @property
    def size(self) -> int:
        """The number of points, N."""
        return self.points.shape[-2]

    @property
    def dimension(self) -> int:
        """The number of coordinates, d."""
        return self.points.shape[-1]

    def __getitem__(self, replica: Any) -> "Measure":
        points = self.points[replica]
        if points.shape[-2:] != self.points.shape[-2:] or not self.batch:
            raise InputError("an index on a measure picks replicas; index `points` for particles")
        return Measure.unchecked(points, self.weights[replica], self.space, self.equal_weights)

    def integrate(self, values: Tensor | Callable[[Tensor], Tensor]) -> Tensor:
        """∫ f dμ, given f or its values at the points: `[..., N, *rest]` → `[..., *rest]`."""
        values = values(self.points) if callable(values) else values
        weights, axis = self.weights, self.weights.ndim - 1
        if values.shape[: axis + 1] != weights.shape:
            raise InputError(
                f"expected one value per point, shape {list(weights.shape)}, got "
                f"{list(values.shape)}; sum over coordinates with .sum(-1), not .sum()"
            )
        if self.equal_weights and values.dtype is weights.dtype:
            return values.mean(axis)
        if values.ndim > weights.ndim:
            weights = weights[(..., *[None] * (values.ndim - weights.ndim))]
        return (weights * values).sum(axis)

    def mean(self) -> Tensor:
        """The mean of each coordinate, `[..., d]`. On a torus it is the circular mean."""
        if self.space.period is None:
            return self.integrate(self.points)
        turns = torch.atan2(*self._resultant(self.space.period)) / (2 * math.pi)
        rounding = 16 * torch.finfo(turns.dtype).eps  # a mean of 0 must not come out as the period
        return torch.where(turns < -rounding, turns + 1, turns.clamp(min=0)) * self.space.period

    def variance(self) -> Tensor:
        """The variance of each coordinate. On a torus it is 1 − |∫ exp(2πi x / period) dμ|."""
        if self.space.period is None:
            return self.integrate((self.points - self.mean()[..., None, :]).square())
        sine, cosine = self._resultant(self.space.period)
        return (1 - safe_sqrt(sine**2 + cosine**2)).clamp(min=0)

    def effective_share(self) -> Tensor:
        """The effective sample size 1 / Σ w², as a share of N."""
        return 1 / (self.size * self.weights.square().sum(-1))

    def _resultant(self, period: float) -> tuple[Tensor, Tensor]:
        """The mean sine and the mean cosine."""
        angle = self.points * (2 * math.pi / period)
        return self.integrate(angle.sin()), self.integrate(angle.cos())

    def __repr__(self) -> str:
        replicas = f"{' × '.join(map(str, self.batch))} replicas of " if self.batch else ""
        points = f"{self.size} {'' if self.equal_weights else 'weighted '}points"
        return f"Measure({replicas}{points}, d={self.dimension}, {self.space})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Measure.unchecked, (self.points, self.weights, self.space, self.equal_weights)


def _normalised(weights: Tensor, shape: torch.Size) -> Tensor:
    if weights.shape not in (shape, shape[-1:]):
        raise InputError(
            f"weights must have shape {list(shape)}, one per point, got {list(weights.shape)}"
        )
    largest = weights.detach().amax(-1, keepdim=True)
    if (weights < 0).any() or not (largest > 0).all():
        raise InputError(
            f"weights must be non-negative and not all zero; the least is {weights.min().item()}"
        )
    weights = weights / largest
    return (weights / weights.sum(-1, keepdim=True)).expand(shape).contiguous()


def by_weight(weights: Tensor, count: int) -> Tensor:
    """`[..., count]` indices at evenly spaced levels of the cumulative weights `[..., N]`."""
    levels = weights.detach().cumsum(-1)
    marks = (torch.arange(count).to(levels) + 0.5) / count * levels[..., -1:]
    return torch.searchsorted(levels, marks)


def joint_batch(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The replica axes that several arguments broadcast to."""
    distinct = {tuple(shape) for shape in shapes if shape}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return tuple(torch.broadcast_tensors(*(torch.empty(s) for s in distinct))[0].shape)
    except RuntimeError as error:
        raise InputError(f"the numbers of replicas disagree: {sorted(distinct)}") from error


def same_dimension(first: int, second: int) -> None:
    """Refuse to compare points with different numbers of coordinates."""
    if first != second:
        raise InputError(
            f"points with {first} and {second} coordinates cannot be compared; "
            "a 1-D array means N points on the line, and one point in R^d is [[x1, ..., xd]]"
        )


def as_points(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Two arguments as points `[..., N, d]` of one floating dtype and dimension."""
    y = matched_columns("the two sets of points", y, x)
    x, y = (
        z if isinstance(z, Tensor) and z.ndim > 1 and z.is_floating_point() else Measure(z).points
        for z in (x, y)
    )
    same_dimension(x.shape[-1], y.shape[-1])
    return (x, y) if x.dtype == y.dtype else (x.double(), y.double())


def aligned(mu: Measure, x: Any) -> tuple[Measure, Tensor]:
    """A measure and some points, with one dtype, device and set of replicas."""
    if x is mu.points:
        return mu, x
    x = as_points(x, mu.points)[0]
    batch = joint_batch(mu.batch, x.shape[:-2])
    return mu.like(x).expand(batch), x if x.shape[:-2] == batch else x.expand(*batch, -1, -1)
