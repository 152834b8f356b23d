"""Finds a jump in the drift, which a gradient through a noisy run would leave out.

A small change of a parameter moves no one path across a jump, so autograd sees none of its effect.
The law does change by it: under the force −sign x, the gradient of the mean grows without bound.
"""

import torch

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import few_particles, heat
from stochflow.laws import Measure

_SAMPLE, _HALVINGS = 128, 22
_LARGE = 0.02  # of the drift's typical size


def jump_in(dynamics: Dynamics, t: float, mu: Measure) -> list[float] | None:
    """A point between two of the particles at which the drift jumps, if bisection finds one."""
    mu = few_particles(dynamics, mu.detach(), _SAMPLE)
    if dynamics.interacts or not heat(dynamics, dynamics.diffusion(t, mu), mu.points).any():
        return None  # other particles would move the force; with no noise, a path is the law

    def drift(x: torch.Tensor) -> torch.Tensor:
        return dynamics.drift(t, mu.moved(x))

    a, b = mu.points, mu.points.roll(1, -2)
    at_a, at_b = drift(a), drift(b)
    size, changes = at_a.norm(dim=-1).median(), []
    for _ in range(_HALVINGS):
        at_middle = drift(middle := (a + b) / 2)
        is_left = ((at_middle - at_a).norm(dim=-1) > (at_b - at_middle).norm(dim=-1))[..., None]
        a, at_a = a.where(is_left, middle), at_a.where(is_left, at_middle)
        b, at_b = middle.where(is_left, b), at_middle.where(is_left, at_b)
        changes.append((at_b - at_a).norm(dim=-1))
    # A smooth change has shrunk with its interval, and that at a pole has grown.
    is_jump = (changes[-1] > _LARGE * size) & ((changes[-1] / changes[-8] - 1).abs() < 0.1)
    return a[is_jump][0].tolist() if is_jump.any() else None
