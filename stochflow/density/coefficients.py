"""The potential of a Langevin dynamics in the cells of a large grid, as compiled code."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stochflow import compiler
from stochflow.density.grid import Grid
from stochflow.dynamics import Dynamics
from stochflow.laws import Measure
from stochflow.laws.cells import CellMeasure

WORTH_COMPILING = 100_000
"""The cells from which a few evaluations pay for a recording."""


def compiled_potential(
    dynamics: Dynamics, grid: Grid, mu: Measure
) -> Callable[[Tensor], Tensor | None] | None:
    """The potential as a function of the weights of μ, for a dynamics that ignores the time.

    The function gives `None` for weights at which the recording does not hold.
    """
    few = Grid(grid.bounds, 8)
    # The checks that a functional makes of itself are left out of a recording.
    dynamics.potential(0.0, few.measure(np.full(few.size, 1 / few.size), mu.space))
    points, sizes = mu.points, compiler.Sizes(grid.size)

    def potential(tensors: list[Tensor], *_: object) -> list[Tensor]:
        found = dynamics.potential(0.0, CellMeasure(points, tensors[0], mu.space, grid.spacing))
        return [torch.as_tensor(found)]

    try:
        recording = compiler.record(potential, [mu.weights], compiler.Proof(dynamics), sizes)
        program = compiler.Program(recording, compiler.Frame([mu.weights], sizes), steps=False)
    except compiler.Unsupported:
        return None
    return lambda weights: values[0] if (values := program([weights])) else None
