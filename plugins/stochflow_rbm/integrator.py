"""An RBM as particles: its space, and the integrator that reflects them."""

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow import Noise
from stochflow.dynamics import Dynamics
from stochflow.errors import InputError
from stochflow.integrators import Integrator, State
from stochflow.laws import Space
from stochflow_rbm.reflection import push_all


@attrs.frozen
class Orthant(Space):
    """x ≥ 0, where face k pushes along column k of `R`."""

    R: np.ndarray = attrs.field(eq=attrs.cmp_using(np.array_equal), hash=False)

    def displacement(self, x: Tensor) -> Tensor:
        """R y for the pushes y ≥ 0 that bring x, `[..., d]`, just inside."""
        R = x.new_tensor(self.R.copy())
        points = np.ascontiguousarray(x.numpy(force=True), float).reshape(-1, len(R))
        y = torch.from_numpy(push_all(points, self.R.T.copy())).to(x).reshape(x.shape)
        if x.requires_grad:  # once the active faces are known, y is linear in x
            active = y > 0
            block = torch.where(active[..., None], R, torch.eye(len(R)).to(R))
            y = torch.linalg.solve(block, -(x * active)[..., None])[..., 0]
        return y @ R.T

    def confine(self, x: Tensor) -> Tensor:
        return (x + self.displacement(x)).clamp(min=0)

    def contains(self, x: Tensor) -> Tensor:
        return (x >= 0).all(-1)


@attrs.frozen
class Reflecting(Integrator):
    """Steps the free motion, draws each coordinate's minimum over the step, and pushes on that.

    It is exact in one dimension (Lépingle 1995). Otherwise its bias is of order dt for
    weakly coupled coordinates, and falls towards √dt as they come to reach zero together.
    """

    def require(self, dynamics: Dynamics) -> None:
        if not isinstance(dynamics.space, Orthant) or dynamics.noise != "matrix":
            raise InputError(
                f"the integrator 'reflecting' runs an RBM, not {type(dynamics).__name__}; "
                "leave the integrator out"
            )

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu, space = state.measure, dynamics.space
        assert isinstance(space, Orthant)
        sigma = torch.as_tensor(dynamics.diffusion(t, mu)).to(mu.points)
        move = dynamics.diffuse(dynamics.drift(t, mu) * dt, sigma, noise.increment())
        depth = -2 * dt * sigma.square().sum(-1) * noise.uniform("bridge", noise.shape).log()
        lowest = mu.points + (move - (move.square() + depth).sqrt()) / 2
        points = (mu.points + move + space.displacement(lowest)).clamp(min=0)
        return State(mu.with_points(points))
