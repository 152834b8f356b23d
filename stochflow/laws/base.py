"""The contract of a probability law on R^d."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from stochflow.derived import Derived
from stochflow.errors import InputError
from stochflow.numerics import autodiff
from stochflow.numerics.memory import require_memory
from stochflow.numerics.noise import Noise
from stochflow.validation import whole


class Law(Derived):
    """A law. A subclass writes `sample`, `quantile` or `cdf`, and `log_density` if it has one.

    `cdf` and `quantile` act on each coordinate, so only laws with independent coordinates
    have them. A method that does not exist for a law raises `NotImplementedError`.
    """

    derived: ClassVar = {"log_density": ("score",), "cdf": ("quantile", "draw")}

    dimension: int = 1

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """`[n, d]` independent points, which depend on nothing but the seed."""
        n = whole("n", n)
        require_memory(f"a sample of {n:,} points", 3 * 8 * n * self.dimension, "draw fewer")
        like = torch.empty(n, self.dimension, dtype=torch.float64)
        return self.draw(Noise(seed, like), n)

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        """`[..., n, d]` points: one independent sample for each replica of `noise`."""
        if type(self).sample is not Law.sample:
            return torch.stack([self.sample(n, seed) for seed in seeds(noise, stream)]).reshape(
                *noise.batch, n, self.dimension
            )
        try:
            return self.quantile(noise.uniform(stream, (n, self.dimension)))
        except NotImplementedError as error:
            raise InputError(f"{self!r} cannot be sampled; give it `sample` or `cdf`") from error

    def cdf(self, x: Tensor) -> Tensor:
        """P(X_j ≤ x_j) for each coordinate j."""
        raise NotImplementedError(f"{self!r} has no distribution function")

    def quantile(self, u: Tensor) -> Tensor:
        """The inverse of `cdf`, by bisection over the ordered float64 numbers."""
        u = torch.as_tensor(u, dtype=torch.float64)
        largest = int(np.float64(1e300).view(np.int64))
        high = torch.full(u.shape, largest, device=u.device)
        low = -high
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            below = self.cdf(middle.sign() * middle.abs().view(torch.float64)) < u
            low, high = torch.where(below, middle, low), torch.where(below, high, middle)
        return high.sign() * high.abs().view(torch.float64)

    def log_density(self, x: Tensor) -> Tensor:
        """The log of the density, −∞ outside the support: `[..., d]` → `[...]`."""
        raise NotImplementedError(f"{self!r} has no density")

    def part(self, name: str) -> "Law | None":
        """The law of one named population, if this is a joint law of several."""
        return None

    def score(self, x: Tensor) -> Tensor:
        """The gradient of `log_density`: `[..., d]` → `[..., d]`."""
        return autodiff.gradient(self.log_density, x)


def seeds(noise: Noise, stream: str) -> list[int]:
    """One seed for each replica, for samplers that bring their own generator."""
    return [int(u * 2**52) for u in noise.uniform(stream, (1,)).flatten().tolist()]
