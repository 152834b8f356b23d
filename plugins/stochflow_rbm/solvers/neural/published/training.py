"""Adam on the five weighted losses."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from stochflow_rbm.solvers.neural.published.losses import WEIGHTS, losses
from stochflow_rbm.solvers.neural.published.network import Network
from stochflow_rbm.solvers.neural.published.problem import Problem
from stochflow_rbm.solvers.neural.published.readout import read_out
from stochflow_rbm.solvers.neural.published.transform import NeuralTransform
from stochflow_rbm.solvers.neural.training import Training, cosine, seeded

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

TILE = 2**15
"""The most coordinates in one pass. A larger batch adds up the gradients of several passes."""


class PublishedTraining(Training):
    network: Network
    default_steps = 10_000

    def __init__(
        self, rbm: "RBM", scale: np.ndarray, mixed: int, batch: int, seed: int, device: torch.device
    ) -> None:
        network = Network(rbm.dimension, mixed, seeded(torch.Generator(), seed, 0))
        super().__init__(network.to(device), batch, seed)
        self.problem, self.push_rates = Problem(rbm, scale, device), rbm.push_rates
        self._generator = torch.Generator(device)

    @torch.enable_grad()
    def advance(self, steps: int, learning_rate: float) -> Tensor:
        generator = seeded(self._generator, self.seed, 1 + self.step)
        passes = math.ceil(self.batch * self.problem.dimension / TILE)
        self.optimiser.zero_grad()
        for part in range(passes):
            terms = losses(self.network, self.problem, (self.batch + part) // passes, generator)
            loss = torch.stack([WEIGHTS[name] * term for name, term in terms.items()]).sum()
            (loss / passes).backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        self.descend(learning_rate * cosine(self.step, steps))
        self.step += 1
        return loss.detach()

    def work(self, steps: int) -> float:
        d = self.problem.dimension
        return (steps - self.step) * (2e-3 + 1.3e-6 * self.batch * d + 5e-6 * d**2)

    def transform(self) -> NeuralTransform:
        return read_out(self.network, self.problem, self.push_rates)
