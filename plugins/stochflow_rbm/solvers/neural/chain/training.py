"""Adam trains the whole network, and Gauss–Newton steps then finish its last layer."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from stochflow_rbm.solvers.neural.chain.network import SHORT, Network, linearise
from stochflow_rbm.solvers.neural.chain.problem import POLES, Problem
from stochflow_rbm.solvers.neural.chain.transform import ChainTransform
from stochflow_rbm.solvers.neural.training import Training, cosine, seeded
from stochflow_rbm.work import side_by_side

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

# These were tuned with the constants of `problem`.
STEPS, STEPS_PER_COORDINATE, MOST_STEPS = 1000, 400, 5000
ADAM_STEPS, ADAM_SHARE = 400, 0.3  # at most so many of the updates are Adam's
ADAM_RATE = 0.3  # of `learning_rate`. All places move at once, so a long chain takes less.
NEWTON_BATCH = 200
MOMENTUM, RATE, LONGEST_STEP = 0.96, 0.4, 0.3
DAMPING, ROUNDING = 0.1, 1e-6  # per unit of the squared residual, and of the Gram matrix's diagonal

TILE = 2**23
"""The most numbers in the Jacobian of one of Adam's passes."""
SHARED = 3e8
"""The multiplications from which a Gram matrix is shared between the two cores."""


class ChainTraining(Training):
    network: Network

    def __init__(
        self, rbm: "RBM", scale: np.ndarray, rank: int, batch: int, seed: int, device: torch.device
    ) -> None:
        network = Network(rbm.dimension, rank, seeded(torch.Generator(), seed, 0))
        super().__init__(network.to(device), batch, seed)
        self.problem, self.size = Problem(rbm, scale), rbm.dimension * network.start.numel()
        self.direction = torch.zeros(self.size, device=device, dtype=torch.float32)
        self.default_steps = min(STEPS + STEPS_PER_COORDINATE * rbm.dimension, MOST_STEPS)
        self._inverse: Tensor | None = None

    def advance(self, steps: int, learning_rate: float) -> Tensor:
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(1 + self.step,)))
        warm_up = _warm_up(steps)
        if self.step < warm_up:
            share = ADAM_RATE * min(1, SHORT / len(self.problem.order)) * cosine(self.step, warm_up)
            loss = self._adam(rng, share * learning_rate)
        else:
            loss = self._newton(rng, RATE * ((steps - self.step) / (steps - warm_up)) ** 1.5)
        self.step += 1
        return loss

    def work(self, steps: int) -> float:
        d, adam = len(self.problem.order), max(_warm_up(steps) - self.step, 0)

        def linearising(n: int) -> float:
            return 1.2e-3 + 6e-5 * d + 1.2e-8 * n * self.size

        gram = 2e-3 + 4e-11 * NEWTON_BATCH**2 * self.size
        newton = (steps - self.step - adam) * (linearising(NEWTON_BATCH) + gram)
        return adam * (1e-3 + linearising(self.batch)) + newton

    def transform(self) -> ChainTransform:
        problem, coefficients = self.problem, self.network().numpy(force=True)
        return ChainTransform(coefficients, POLES, problem.order, problem.scale, problem.push_rates)

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"direction": self.direction.numpy(force=True)}

    def restore(self, step: int, arrays: dict[str, np.ndarray]) -> None:
        super().restore(step, arrays)
        self.direction = self.direction.new_tensor(arrays["direction"])

    def _linearised(
        self, coefficients: Tensor, n: int, rng: np.random.Generator, *, relative: bool
    ) -> tuple[Tensor, Tensor]:
        x, terms = (
            torch.tensor(part).to(coefficients.device) for part in self.problem.batch(n, rng)
        )
        return linearise(coefficients.detach(), self.network.poles, x, terms, relative=relative)

    @torch.enable_grad()
    def _adam(self, rng: np.random.Generator, rate: float) -> Tensor:
        """One step down the norm of the residual."""
        coefficients, gradient = self.network(), torch.zeros_like(self.direction)
        passes = min(1 + 2 * self.batch * self.size // TILE, self.batch)
        for part in range(passes):
            r, J = self._linearised(
                coefficients, (self.batch + part) // passes, rng, relative=False
            )
            gradient += (r / r.norm()).float() @ J / passes
        self.optimiser.zero_grad()
        coefficients.backward(gradient.view_as(coefficients).double())
        self.descend(rate)
        self.direction, self._inverse = torch.zeros_like(self.direction), None
        return r.norm()

    @torch.no_grad()
    def _newton(self, rng: np.random.Generator, rate: float) -> Tensor:
        """Change the last direction as little as will zero the new batch's residual.

        The change is measured in the coefficients, and then traced back to the last layer.
        """
        if self._inverse is None:
            self.require_finite()
            self._inverse = torch.linalg.pinv(
                self.network.features().nan_to_num(0, 0, 0), rtol=1e-9
            )
        r, J = self._linearised(self.network(), NEWTON_BATCH, rng, relative=True)
        gram, direction = _gram(J).double(), MOMENTUM * self.direction
        gram.diagonal().mul_(1 + 10 * ROUNDING)
        gram.diagonal().add_(ROUNDING * gram.diagonal().mean() + DAMPING * r @ r)
        factor, failed = torch.linalg.cholesky_ex(gram)
        dual = torch.cholesky_solve((r + J @ direction)[:, None], factor)[:, 0]
        self.direction = direction - torch.where(failed == 0, dual, 0).float() @ J
        step = self.direction * (LONGEST_STEP / self.direction.norm()).clamp(max=rate)
        self.network.last.add_(self._inverse @ step.view(self._inverse.shape[1], -1).double())
        return r.norm()


def _warm_up(steps: int) -> int:
    return min(ADAM_STEPS, int(np.ceil(ADAM_SHARE * steps)))


def _gram(J: Tensor) -> Tensor:
    """J Jᵀ. On the host NumPy finds it in half the time, since it knows that it is symmetric."""
    if J.device.type != "cpu":
        return J @ J.T
    halves = np.array_split(J.numpy(), 2 if len(J) * J.numel() > SHARED else 1, axis=1)
    jobs = [functools.partial(np.matmul, half, half.T) for half in halves]
    return torch.from_numpy(np.sum(side_by_side(jobs), axis=0))
