"""The times at which a dynamics changes abruptly. Steps of any solver should end there."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow import compiler
from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import few_particles, heat, scattered
from stochflow.laws import Measure


@torch.no_grad()
def breaks(dynamics: Dynamics, mu: Measure, until: float, *, by_torch: bool = True) -> np.ndarray:
    """The breaks inside (0, until), as they show in the coefficients near the points of μ.

    Code that cannot be recorded is sampled `by_torch`, and only has the breaks that it declares
    otherwise.
    """
    near = scattered(few_particles(dynamics, mu, 8))

    def coefficients(t: Any, x: Tensor) -> Tensor:
        at = near.with_points(x)
        both = torch.cat([dynamics.drift(t, at), heat(dynamics, dynamics.diffusion(t, at), x)], -1)
        return both.reshape(-1, both.shape[-1]).mean(0)

    found = compiler.breaks(coefficients, dynamics, near.points, until, by_torch=by_torch)
    times = np.unique([*found, *dynamics.breaks()])
    times = times[(times > 1e-10 * until) & (times < (1 - 1e-10) * until)]
    return times[np.diff(times, prepend=0) > 1e-10 * until]
