"""How fast a vector field changes, which limits the step of an explicit method."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stochflow.laws import Measure
from stochflow.numerics.noise import Noise

_SHARE = 0.9
_ITERATIONS = 6


def stiffness(field: Callable[[Measure], Tensor], mu: Measure, scale: float) -> float:
    """The spectral radius of the field's Jacobian that a tenth of the particles reach.

    This is power iteration by finite differences. Each particle keeps a direction of unit
    length, so one particle at a kink or a collision does not take over, and collective modes
    still grow. It stops early when the answer is far below `scale`.
    """
    x, eps, tiny = mu.points, torch.finfo(mu.points.dtype).eps, torch.finfo(mu.points.dtype).tiny
    base, size = field(mu), _lengths(x)
    reach = eps**0.5 * (size + size.mean(-2, keepdim=True)).clamp(min=tiny**0.25)
    reach = torch.where(size.sum(-2, keepdim=True) > 0, reach, eps**0.5)
    # The same start for every replica, with a bias towards moving all particles together.
    direction = (Noise(0, x.reshape(-1, *x.shape[-2:])[0]).normal() + 0.5).expand(x.shape)
    previous, radius = None, 0.0
    for _ in range(_ITERATIONS):
        push = direction * (reach / _lengths(direction).clamp(min=tiny**0.5))
        direction = (field(mu.with_points(x + push)) - base).nan_to_num(0, 0, 0) / reach
        gain = _lengths(direction)[..., :: max(1, mu.size // 4096), 0]
        # Two gains at a time, because an oscillator's alternate between 1 and ω².
        if previous is not None:
            gains = (gain * previous).sqrt().numpy(force=True)
            radius = float(np.quantile(gains, _SHARE, axis=-1).max())
            if radius < scale / (8 * mu.dimension**0.5):
                break
        previous = gain
    return max(radius, tiny)


def _lengths(x: Tensor) -> Tensor:
    return x.abs() if x.shape[-1] == 1 else torch.linalg.vector_norm(x, dim=-1, keepdim=True)
