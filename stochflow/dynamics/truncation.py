"""Walls at which the noise vanishes, as in the models of Cox, Ingersoll and Ross and of Heston.

A mirror there adds mass at every step, and converges very slowly. Full truncation (Lord, Koekkoek
and van Dijk, 2010) lets the state pass the wall, and shows only the nearest point inside.
"""

import math
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from stochflow.dynamics.base import Dynamics
from stochflow.dynamics.calculus import few_particles, heat, scattered
from stochflow.dynamics.weighted import Weighted
from stochflow.laws import Box, Euclidean, Measure, Space
from stochflow.numerics.inputs import Number
from stochflow.numerics.noise import Noise


@attrs.frozen(eq=False)
class Truncated(Dynamics):
    """A dynamics in a box, whose hidden state is kept only by the `mirrors` among its walls."""

    dynamics: Dynamics
    mirrors: Space

    def __attrs_post_init__(self) -> None:
        own = self.dynamics
        traits = {
            name: getattr(own, name) for name in ("noise", "shared", "interacts", "scheduled")
        }
        vars(self).update(traits, space=self.mirrors)

    def observe(self, mu: Measure) -> Measure:
        box = self.dynamics.space
        assert isinstance(box, Box)
        return Measure.unchecked(
            mu.points.clamp(*box.walls(mu.points)), mu.weights, box, mu.equal_weights
        )

    def drift(self, t: float, mu: Measure) -> Tensor:
        seen = self.observe(mu)
        drift = self.dynamics.drift(t, seen)
        return drift.masked_fill(drift * (mu.points - seen.points) > 0, 0)  # no further outside

    def diffusion(self, t: float, mu: Measure) -> Number:
        return self.dynamics.diffusion(t, self.observe(mu))

    def breaks(self) -> Sequence[float]:
        return self.dynamics.breaks()

    def minibatch(self, noise: Noise) -> Dynamics:
        batch = self.dynamics.minibatch(noise)
        return self if batch is self.dynamics else type(self)(batch, self.mirrors)


class Unbounded(Truncated):
    """A dynamics between absorbing walls. Within a step, a particle may pass them freely."""

    def drift(self, t: float, mu: Measure) -> Tensor:
        return self.dynamics.drift(t, self.observe(mu))


@torch.no_grad()
def truncated(dynamics: Dynamics, mu: Measure) -> Dynamics:
    """The dynamics, truncated at each wall where the noise of its coordinate dies away."""
    if isinstance(dynamics, Weighted):
        return dynamics.with_motion(truncated(dynamics.motion, mu))
    box = mu.space
    if box.absorbs:
        return Unbounded(dynamics, Euclidean())
    if type(box) is not Box or type(dynamics).observe is not Dynamics.observe:
        return dynamics
    near = scattered(few_particles(dynamics, mu, 64))
    if not isinstance(dynamics.diffusion(0.0, near), Tensor):
        return dynamics
    inside = heat(dynamics, dynamics.diffusion(0.0, near), near.points).reshape(-1, mu.dimension)
    walls = [
        wall.tolist()
        for wall in box.walls(mu.points.new_empty(mu.dimension, dtype=torch.float64, device="cpu"))
    ]
    mirrors = [list(side) for side in walls]
    for side, beyond in enumerate((-math.inf, math.inf)):
        for k, wall in enumerate(walls[side]):
            if math.isfinite(wall):
                on_wall = near.points.clone()
                on_wall[..., k] = wall
                sigma = dynamics.diffusion(0.0, near.with_points(on_wall))
                if heat(dynamics, sigma, on_wall)[..., k].max() < 1e-6 * inside[:, k].mean():
                    mirrors[side][k] = beyond
    return dynamics if mirrors == walls else Truncated(dynamics, Box(mirrors[0], mirrors[1]))
