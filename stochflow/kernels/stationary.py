"""Kernels that depend only on x − y."""

import itertools
from abc import abstractmethod
from typing import ClassVar

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels.base import Kernel, is_periodic
from stochflow.laws import Space
from stochflow.laws.measure import as_points
from stochflow.numerics.inputs import constant
from stochflow.sums import SmoothProfile, Structure

_MAX_IMAGES = 5000


class StationaryKernel(Kernel):
    """k(x, y) = profile(x − y)."""

    derived: ClassVar = {"profile": ("structure", "on", "definite")}

    @abstractmethod
    def profile(self, difference: Tensor) -> Tensor:
        """`[..., d]` → `[...]`."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = as_points(x, y)
        return self.profile(x[..., :, None, :] - y[..., None, :, :])

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        """On a torus, the sum over all images, which is definite if the kernel is."""
        if space.period is None or is_periodic(self, space.period, dimension):
            return self
        axes = torch.eye(dimension, dtype=torch.float64) * space.period
        peak = (
            self.profile(axes * torch.linspace(0, 0.5, 9)[:, None, None])
            .nan_to_num(0, 0, 0)
            .abs()
            .max()
        )
        for turns in range(1, int(_MAX_IMAGES ** (1 / dimension)) // 2):
            beyond = axes * (turns + torch.linspace(0.5, 1.5, 9)[:, None, None])
            if self.profile(beyond).abs().max() <= 1e-15 * peak:
                return Periodic(self, space, turns)
        raise InputError(
            f"{self!r} decays too slowly to be summed over the images of {space} in {dimension} "
            "dimensions; use a shorter lengthscale, kernels.Gaussian or kernels.Cosine"
        )


@attrs.frozen(eq=False)
class Periodic(StationaryKernel):
    """A kernel summed over its images on a torus, up to `turns` periods away."""

    kernel: StationaryKernel
    space: Space
    turns: int

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return self.kernel.definite

    def profile(self, difference: Tensor) -> Tensor:
        nearest = self.space.difference(difference, torch.zeros_like(difference))
        shifts = constant(self._shifts(difference.shape[-1]), difference)
        return sum(self.kernel.profile(nearest + shift) for shift in shifts)  # type: ignore[return-value]

    def _shifts(self, dimension: int) -> tuple[tuple[float, ...], ...]:
        steps = [k * (self.space.period or 0) for k in range(-self.turns, self.turns + 1)]
        return tuple(itertools.product(steps, repeat=dimension))

    def structure(self, dimension: int) -> Structure:
        """The sum is resolved by a grid that resolves every image."""
        terms, shifts = self.kernel.structure(dimension), np.array(self._shifts(dimension))
        doubtful = [term for term in terms if isinstance(term, SmoothProfile)]

        def resolved_by(differences: np.ndarray) -> bool:
            return all(t.resolved_by(differences + shift) for t in doubtful for shift in shifts)

        return (SmoothProfile(self.profile, resolved_by),) if terms else ()
