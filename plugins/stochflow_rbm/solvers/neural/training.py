"""What both networks share: the optimiser, the count of updates, and a checkpoint's state."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from stochflow.errors import StochflowError
from stochflow_rbm.laws.transform import BARTransform

MOMENTS = ("exp_avg", "exp_avg_sq")


class Training(ABC):
    """A network after `step` updates. The points of an update depend only on `seed` and `step`."""

    default_steps: int

    def __init__(self, network: nn.Module, batch: int, seed: int) -> None:
        self.network, self.batch, self.seed, self.step = network, batch, seed, 0
        self.optimiser = torch.optim.Adam(
            network.parameters(), betas=(0.9, 0.99), eps=1e-12, fused=True
        )

    @abstractmethod
    def advance(self, steps: int, learning_rate: float) -> Tensor:
        """Take the next update of a run of `steps`, and return its loss, still on the device."""

    @abstractmethod
    def work(self, steps: int) -> float:
        """The nominal seconds from here to the end of a run of `steps` updates."""

    @abstractmethod
    def transform(self) -> BARTransform:
        """What the network has learnt."""

    def descend(self, rate: float) -> None:
        """One step of Adam on the gradients at hand."""
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()

    def require_finite(self) -> None:
        if not all(weights.isfinite().all() for weights in self.network.parameters()):
            raise StochflowError(f"training diverged by update {self.step}; lower learning_rate")

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights and Adam's moments, each as one vector."""
        self.require_finite()
        parameters = list(self.network.parameters())
        state = {name: [self.optimiser.state[p][name] for p in parameters] for name in MOMENTS}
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
            self.optimiser.state[parameter] = {"step": parameter.new_tensor(step), **state}
            start = end


def seeded(generator: torch.Generator, seed: int, stream: int) -> torch.Generator:
    """`generator`, set to one of the streams of `seed`."""
    # Hashed, because torch's CPU generator reads only 32 bits of a seed.
    seeds = np.random.SeedSequence(seed, spawn_key=(stream,))
    return generator.manual_seed(int(seeds.generate_state(1)[0]))


def cosine(step: int, steps: int) -> float:
    """The share of the full learning rate: 50 updates of warm-up, then half a cosine."""
    return min(1, (step + 1) / 50) * (1 + math.cos(math.pi * step / steps)) / 2
