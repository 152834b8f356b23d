"""Compiled sums for a kernel of the user's that depends only on a distance, or only on x − y."""

import functools
import math
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from stochflow.kernels import probes
from stochflow.kernels.offsets import Distance
from stochflow.kernels.tiles import tiled_sum
from stochflow.laws import Measure
from stochflow.numerics.compiled import doubles
from stochflow.numerics.formulas import Formula, Recorder, interpret, recorder
from stochflow.numerics.fusion.derivatives import matches
from stochflow.numerics.fusion.expressions import Node
from stochflow.numerics.pairwise import DIFFERENCES, DOTS, TOTAL, Plan, Term
from stochflow.numerics.radial import radial_sum

if TYPE_CHECKING:
    from stochflow.kernels.base import Kernel


class OfDistance(Formula):
    """A kernel as a function of ‖scale · (x − y)‖². It can stand in for a `radial.Profile`."""

    def __init__(self, kernel: "Kernel", tapes: Recorder, real: type, dimension: int) -> None:
        def f(row: Any) -> Any:
            value = kernel._of_pair(distance := Distance(row[..., 0], dimension))
            self.scale = distance.scale
            return value

        super().__init__(tapes.tape(real, 1), f)

    def stage(self, real: type, lowest: int, highest: int, into: int, rate: float) -> tuple:
        """As for a `Profile`. The rate is 1, since an even scale is part of the formula."""
        return interpret(real, 0, into, True), self.numbers(_derivatives, lowest, highest)

    def sum(self, y: np.ndarray, w: np.ndarray, x: np.ndarray, gradient: bool) -> np.ndarray:
        return radial_sum(y, w, x, self.scale, self, gradient)

    def state(self) -> bytes:
        """Equal only for equal functions."""
        return self.numbers(_derivatives, 0, 0).tobytes() + np.asarray(self.scale).tobytes()


def _derivatives(formula: Formula, lowest: int, highest: int) -> list[Node]:
    found = [formula.value]
    while len(found) <= highest:
        found.append(formula.slopes(found[-1])[0] * 2.0)
    return found[lowest:]


class OfDifference(Formula):
    """A kernel as a function of the coordinates of x − y."""

    def __init__(self, kernel: "Kernel", tapes: Recorder, real: type, dimension: int) -> None:
        super().__init__(
            tapes.tape(real, dimension), lambda z: kernel._of_pair(SimpleNamespace(difference=z))
        )

    def sum(self, y: np.ndarray, w: np.ndarray, x: np.ndarray, gradient: bool) -> np.ndarray:
        def table(points: np.ndarray, column: int, sign: int) -> np.ndarray:
            """The points, and then pairs of columns with (x, 1) · (1, −y) = x − y."""
            out = np.ones((*points.shape[:2], 3 * d), points.dtype)
            out[..., :d], out[..., d + column :: 2] = points, sign * points
            return out

        d = x.shape[2]
        plan = _plan(x.dtype, d, gradient)
        return plan(table(y, 1, -1), w, table(x, 0, 1), self.numbers(_partials, gradient))


def _partials(formula: Formula, gradient: bool) -> list[Node]:
    return formula.slopes(formula.value) if gradient else [formula.value]


@functools.cache
def _plan(dtype: np.dtype, d: int, gradient: bool) -> Plan:
    gaps = [Term(1 + k, DOTS, d + 2 * k, d + 2 * k + 2) for k in range(d)]
    pulls = [Term(1 + k, TOTAL) for k in range(d if gradient else 1)]
    steps = [interpret(dtype.type, 1, 1, True)]
    return Plan([Term(0, DIFFERENCES, 0, d), *gaps], steps, pulls, matrices=d + 1)


def recorded(kernel: "Kernel", kind: type[OfDistance | OfDifference], x: np.ndarray) -> Any:
    """The kernel as this kind of formula for points like x, or `None` if it is not one."""
    tapes, real, d = recorder(kernel), x.dtype.type, x.shape[2]
    return tapes.current(
        kernel,
        (kind.__name__, x.dtype, d),
        lambda: kind(kernel, tapes, real, d),
        lambda formula: _agrees(kernel, formula, torch.from_numpy(x)),
    )


@torch.no_grad()
def _agrees(kernel: "Kernel", formula: OfDistance | OfDifference, like: torch.Tensor) -> bool:
    mu = Measure(probes.points(like.shape[-1]), torch.arange(1, 8)).like(like)
    y, w, pairs = (
        mu.points.numpy()[None],
        mu.weights.numpy()[None],
        probes.examine(kernel, like).pairs,
    )
    for gradient in (False, True):
        expected = tiled_sum(pairs, mu, mu.points, gradient)
        found = torch.from_numpy(formula.sum(y, w, y, gradient)).to(like).reshape(expected.shape)
        if not matches(found, expected, expected):
            return False
    return True


def recorded_sum(
    kernel: "Kernel", y: np.ndarray, w: np.ndarray, x: np.ndarray, gradient: bool
) -> np.ndarray | None:
    """The sum over all pairs, with the shapes of `radial_sum`, if the kernel can be recorded."""
    formula = recorded(kernel, OfDistance, x) or recorded(kernel, OfDifference, x)
    sums = formula and formula.sum(y, w, x, gradient)
    if formula and x.itemsize == 4 and not math.isfinite(sums.sum()):  # f′ / r may have overflowed
        y, w, x = doubles(y, w, x)
        return formula.sum(y, w, x, gradient)
    return sums
