"""Kernels that depend only on x − y, whose convolutions can run on a grid."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels import probes
from stochflow.kernels.base import Kernel
from stochflow.kernels.recorded import OfDistance, recorded
from stochflow.kernels.tiles import tiled_sum
from stochflow.laws import Measure, Space
from stochflow.laws.measure import as_points
from stochflow.numerics.gridding import MAX_CELLS, ORDER, Lattice, bounds, fft_size, grid_sum

GRID_TOLERANCE = 2e-9
_MARGIN = 56  # cells over which the splines' inverse filter forgets the edge of the samples
_MAX_IMAGES = 5000
_LEVELS, _STENCIL = np.arange(5, 24), np.arange(ORDER + 1) - ORDER // 2


class StationaryKernel(Kernel):
    """k(x, y) = profile(x − y).

    In one and two dimensions, large sums run on the coarsest grid that reproduces the profile
    and its gradient to a relative 2e-9. If there is none, they run over all pairs.
    """

    derived: ClassVar = {
        "profile": ("_compiled_sum", "_gridded", "_pair_nanoseconds", "on", "definite")
    }

    @abstractmethod
    def profile(self, difference: Tensor) -> Tensor:
        """`[..., d]` → `[...]`."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = as_points(x, y)
        return self.profile(x[..., :, None, :] - y[..., None, :, :])

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        """On a torus, the sum over all images, which is definite if the kernel is."""
        if space.period is None or probes.is_periodic(self, space.period, dimension):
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

    def _pair_nanoseconds(self, dimension: int) -> float:
        return 1.5 + 0.5 * dimension

    def _of_pair(self, pair: Any) -> Tensor:
        return self.profile(pair.difference)

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        gridded = self._gridded(y, w, x, space, gradient)
        return super()._compiled_sum(y, w, x, space, gradient) if gridded is None else gridded

    def _gridded(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        (n, d), m = y.shape[1:], x.shape[1]
        budget = n * m * self._pair_nanoseconds(d) / 4
        if d > 2 or budget < 3e5:
            return None
        formula, sums = recorded(self, OfDistance, x), []
        for sources, weights, targets in zip(y, w, x, strict=True):
            box = bounds(sources, targets)
            for lattice in self._lattices(box[1] - box[0], space.period):
                if math.prod(lattice.shape) > MAX_CELLS or lattice.nanoseconds(n + m) > budget:
                    return None
                if (transfer := self._transfer(lattice, formula)) is not None:
                    sums.append(
                        grid_sum(sources, weights, targets, box, lattice, transfer, gradient)
                    )
                    break
            else:
                return None
        return sums[0] if len(sums) == 1 else np.stack(sums)

    @torch.no_grad()
    def _transfer(self, lattice: Lattice, formula: OfDistance | None) -> Tensor | None:
        """The profile's spectrum, if the lattice is fine enough."""

        def sampled() -> np.ndarray:
            return self.profile(torch.from_numpy(lattice.offsets())).numpy()

        # The formula or the samples are in the key, since a user's kernel may change between calls.
        state = formula.state() if formula else hash(sampled().tobytes())
        known, key = vars(self).setdefault("_transfers", {}), (lattice, state)
        if key not in known:
            if len(known) > 32:
                known.clear()
            samples = sampled()
            transfer = lattice.transfer(samples) if np.isfinite(samples).all() else None
            known[key] = (
                transfer if transfer is not None and self._reproduces(lattice, transfer) else None
            )
        return known[key]

    def _reproduces(self, lattice: Lattice, transfer: Tensor) -> bool:
        """Compare with the exact sum, between the corners and a point in every cell."""
        cells = [n if lattice.periodic else n // 2 - _MARGIN - ORDER for n in lattice.shape]
        axes = [
            (np.arange(n) + 0.618 * np.arange(n) % 1) * h
            for n, h in zip(cells, lattice.spacing, strict=True)
        ]
        x = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(cells))
        y = np.array(list(itertools.product(*((a[0], a[-1]) for a in axes)))) + 0.3 * np.array(
            lattice.spacing
        )
        mu = Measure(y)
        for gradient in (False, True):
            exact = tiled_sum(self, mu, torch.from_numpy(x), gradient).numpy()
            fast = grid_sum(y, mu.weights.numpy(), x, bounds(y, x), lattice, transfer, gradient)
            if (
                not abs(fast.reshape(exact.shape) - exact).max()
                <= GRID_TOLERANCE * abs(exact).max()
            ):
                return False
        return True

    def _lattices(self, extent: np.ndarray, period: float | None) -> Iterator[Lattice]:
        """Finer and finer lattices for points that span `extent`, if they may be fine enough."""
        if not np.isfinite(extent).all():
            return
        spacings = (period or 2.0 ** math.ceil(math.log2(extent.max() or 1))) / 2.0**_LEVELS
        nodes = spacings[:, None, None] * _STENCIL[:, None] * np.ones(len(extent))
        try:
            with torch.no_grad():
                samples = self.profile(torch.from_numpy(nodes)).numpy()
        except RuntimeError:  # a profile that works only in float32
            return
        # At a kink, a difference of high order stays as large as one of the first.
        with np.errstate(invalid="ignore"):
            steepest = (np.ptp(samples, 1) / spacings).max()
            smooth = abs(np.diff(samples, ORDER)[:, 0]) <= 0.01 * steepest * spacings
        for level, h in zip(_LEVELS[smooth].tolist(), spacings[smooth].tolist(), strict=True):
            cells = [
                2**level if period else fft_size(2 * (e / h + _MARGIN + ORDER + 2)) for e in extent
            ]
            yield Lattice(tuple(cells), (h,) * len(extent), period is not None)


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
        steps = torch.arange(
            -self.turns, self.turns + 1, dtype=difference.dtype, device=difference.device
        ) * (self.space.period or 0)
        shifts = torch.cartesian_prod(*[steps] * difference.shape[-1]).reshape(
            -1, difference.shape[-1]
        )
        return sum(self.kernel.profile(nearest + shift) for shift in shifts)  # type: ignore[return-value]

    def _pair_nanoseconds(self, dimension: int) -> float:
        return super()._pair_nanoseconds(dimension) * (2 * self.turns + 1)
