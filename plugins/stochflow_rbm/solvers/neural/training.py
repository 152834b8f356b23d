"""The network with its optimiser: one update, and the state that a checkpoint holds."""

import math

import numpy as np
import torch
from torch import Tensor

from stochflow.errors import StochflowError
from stochflow_rbm.solvers.neural.losses import WEIGHTS, losses
from stochflow_rbm.solvers.neural.network import Network
from stochflow_rbm.solvers.neural.problem import Problem

TILE = 2**15
"""The most coordinates in one pass. A larger batch adds up the gradients of several passes."""

MOMENTS = ("exp_avg", "exp_avg_sq")


class Training:
    """Adam on the weighted losses. The points of an update depend only on `seed` and `step`."""

    def __init__(self, problem: Problem, components: int, batch: int, seed: int) -> None:
        self.problem, self.batch, self.seed, self.step = problem, batch, seed, 0
        first = self._seeded(torch.Generator(), 0)
        self.network = Network(problem.dimension, components, first).to(problem.device)
        self._generator = torch.Generator(problem.device)
        self._optimiser = torch.optim.Adam(
            self.network.parameters(), betas=(0.9, 0.99), eps=1e-12, fused=True
        )

    @torch.enable_grad()
    def update(self, rate: float) -> Tensor:
        """Take one step, without waiting for the device. Returns the loss of its last pass."""
        generator = self._seeded(self._generator, 1 + self.step)
        passes = math.ceil(self.batch * self.problem.dimension / TILE)
        self._optimiser.zero_grad()
        for part in range(passes):
            terms = losses(self.network, self.problem, (self.batch + part) // passes, generator)
            loss = torch.stack([WEIGHTS[name] * term for name, term in terms.items()]).sum()
            (loss / passes).backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()
        self.step += 1
        return loss.detach()

    def require_finite(self) -> None:
        if not all(weights.isfinite().all() for weights in self.network.parameters()):
            raise StochflowError(f"training diverged by update {self.step}; lower learning_rate")

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights and Adam's moments, each as one vector."""
        self.require_finite()
        parameters = list(self.network.parameters())
        state = {name: [self._optimiser.state[p][name] for p in parameters] for name in MOMENTS}
        return {
            name: torch.nn.utils.parameters_to_vector(tensors).numpy(force=True)
            for name, tensors in {"weights": parameters, **state}.items()
        }

    def restore(self, step: int, arrays: dict[str, np.ndarray]) -> None:
        """Go back to where `arrays()` was taken, after `step` updates."""
        self.step, start = step, 0
        for parameter in self.network.parameters():
            end = start + parameter.numel()
            state = {
                name: parameter.new_tensor(arrays[name][start:end]).view_as(parameter)
                for name in ("weights", *MOMENTS)
            }
            parameter.detach().copy_(state.pop("weights"))
            self._optimiser.state[parameter] = {"step": parameter.new_tensor(step), **state}
            start = end

    def _seeded(self, generator: torch.Generator, stream: int) -> torch.Generator:
        # Hashed, because torch's CPU generator reads only 32 bits of a seed.
        seeds = np.random.SeedSequence(self.seed, spawn_key=(stream,))
        return generator.manual_seed(int(seeds.generate_state(1)[0]))


def cosine(step: int, steps: int) -> float:
    """The share of the full learning rate: 50 updates of warm-up, then half a cosine."""
    return min(1, (step + 1) / 50) * (1 + math.cos(math.pi * step / steps)) / 2
