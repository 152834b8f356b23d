"""Kernels that depend only on x − y."""

import itertools
import math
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
from stochflow.numerics.inputs import Number, constant
from stochflow.numerics.memo import per_run
from stochflow.numerics.noise import Noise
from stochflow.sums import Compact, SmoothProfile, Structure
from stochflow.validation import positive

_MAX_IMAGES = 5000

# Where a profile is compared with its support: along some rays, at these multiples of it.
_DIRECTIONS = 6
_DISTANCES = np.r_[np.linspace(0.01, 3.99, 200), 1 + np.geomspace(1e-6, 100, 50)]


class StationaryKernel(Kernel):
    """k(x, y) = profile(x − y)."""

    derived: ClassVar = {"profile": ("structure", "on", "definite")}

    support: Number | None = None
    """A distance ‖x − y‖ beyond which the profile is zero. Sums then visit only the neighbours."""

    @abstractmethod
    def profile(self, difference: Tensor) -> Tensor:
        """`[..., d]` → `[...]`."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = as_points(x, y)
        return self.profile(x[..., :, None, :] - y[..., None, :, :])

    def structure(self, dimension: int) -> Structure:
        if self.support is None:
            return super().structure(dimension)
        return (Compact(self, _reach(self, dimension)),)

    def _declares_structure(self, dimension: int) -> bool:
        if self.support is None:
            return type(self).structure is not StationaryKernel.structure
        return _reach(self, dimension) > 0

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        """On a torus, the sum over all images, which is definite if the kernel is."""
        if space.period is not None and self.support is not None:
            turns = math.ceil(_reach(self, dimension) / space.period - 0.5)
            if (2 * turns + 1) ** dimension <= _MAX_IMAGES:
                return Periodic(self, space, turns)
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


@per_run
@torch.no_grad()
def _reach(kernel: StationaryKernel, dimension: int) -> float:
    """The kernel's `support`, once its profile has been seen to vanish beyond it."""
    name, given = type(kernel).__name__, kernel.support
    radius = positive(f"{name}.support", given.detach() if isinstance(given, Tensor) else given)
    axes, like = torch.eye(dimension), torch.empty(_DIRECTIONS, dimension, dtype=torch.float64)
    rays = torch.cat([axes[:8], torch.ones(1, dimension), Noise(0, like).normal("sample")])
    rays = torch.cat([rays, -rays]) / rays.norm(dim=-1, keepdim=True).repeat(2, 1)
    differences = radius * torch.from_numpy(_DISTANCES)[:, None, None] * rays
    values, is_beyond = kernel.profile(differences).abs(), torch.from_numpy(_DISTANCES > 1)
    negligible = 1e-13 * values[~is_beyond].nan_to_num(0, 0, 0).median()
    outside = values[is_beyond].nan_to_num(math.inf).flatten()
    if outside.max() > negligible:
        worst = differences[is_beyond].reshape(-1, dimension)[outside.argmax()]
        value = kernel.profile(worst[None]).item()
        raise InputError(
            f"{name}.support is {radius:g}, but its profile is {value:.3g} at the distance "
            f"{worst.norm():.6g}; make the profile zero beyond the support, as clamp or "
            "torch.where can, or raise the support"
        )
    return radius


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
        if self.kernel.support is not None and not self.turns:
            return (Compact(self, _reach(self.kernel, dimension)),)
        terms, shifts = self.kernel.structure(dimension), np.array(self._shifts(dimension))
        doubtful = [term for term in terms if isinstance(term, SmoothProfile)]

        def resolved_by(differences: np.ndarray) -> bool:
            return all(t.resolved_by(differences + shift) for t in doubtful for shift in shifts)

        is_known = terms and not any(isinstance(term, Compact) for term in terms)
        return (SmoothProfile(self.profile, resolved_by),) if is_known else ()
