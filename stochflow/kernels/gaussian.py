"""The Gaussian kernel, in space and on a torus."""

import functools
import math

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.kernels.base import Kernel
from stochflow.kernels.radial import Radial
from stochflow.kernels.stationary import StationaryKernel
from stochflow.laws import Space
from stochflow.numerics import radial
from stochflow.numerics.fourier import REACH, gaussian_series
from stochflow.numerics.gridding import MAX_CELLS, ORDER, Lattice, bounds, fft_size, grid_sum
from stochflow.numerics.inputs import Number, along

_PROFILE = radial.Profile(radial.GAUSSIAN)


@attrs.frozen(eq=False)
class Gaussian(Radial):
    """exp(−‖x − y‖² / 2ℓ²). In up to three dimensions, large sums run on a grid."""

    def _of_square(self, r2: Tensor) -> Tensor:
        return torch.exp(-0.5 * r2)

    def _compiled_profile(self) -> tuple[radial.Profile, float]:
        return _PROFILE, 1.0

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        return self if space.period is None else WrappedGaussian(self.lengthscale, space.period)

    def _gridded(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        d, pairs = x.shape[-1], y.shape[1] * x.shape[1]
        if d == 1 and 2000 < pairs < 1e6:
            scale = self._scale(x)
            out, done = gaussian_series(y[..., 0], w, x[..., 0], 1 / scale, gradient)
            if not done.all():
                rest = (y[~done], w[~done], x[~done], scale, _PROFILE, gradient)
                out[~done] = radial.radial_sum(*rest)[..., 0]
            return out
        if pairs < 250_000:
            return None
        lengths = np.full(d, 1 / self._scale(x))
        sums = [_local_sum(*replica, lengths, gradient) for replica in zip(y, w, x, strict=True)]
        return sums[0] if len(sums) == 1 else np.stack(sums)


def _local_sum(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, lengths: np.ndarray, gradient: bool
) -> np.ndarray:
    """The sum on a grid or over pairs. Widely spread points are cut into separate regions."""
    (n, d), m, box = y.shape, len(x), bounds(y, x)
    by_pairs, by_grid = n * m * radial.pair_nanoseconds(d), math.inf
    spans = (box[1] - box[0]) / lengths
    if not np.isfinite(spans).all():
        return np.full((m, d if gradient else 1), np.nan)
    if d <= 3 and math.prod((lattice := _lattice(spans, lengths)).shape) <= MAX_CELLS:
        by_grid = lattice.nanoseconds(n + m)
    wasteful = min(by_pairs, by_grid) > 1e6 + (n + m) * 2 * ORDER ** min(d, 3)
    if wasteful and spans.max() > 4 * REACH:
        axis, out = spans.argmax(), np.zeros((m, d if gradient else 1))
        # Cutting next to the bulk sheds all the outliers on one side at once.
        bulk = np.quantile(x[:: 1 + m // 1000, axis], [0.02, 0.98])
        right = x[:, axis] > np.clip(box[:, axis].mean(), *bulk)
        right = right if right.any() else x[:, axis] > box[:, axis].mean()
        for side in (right, ~right):
            if len(targets := x[side]):
                low, high = (
                    bounds(targets, targets)[:, axis] + np.array([-REACH, REACH]) * lengths[axis]
                )
                if (near := (low <= y[:, axis]) & (y[:, axis] <= high)).any():
                    out[side] = _local_sum(y[near], w[near], targets, lengths, gradient)
        return out
    if by_grid < by_pairs:
        return grid_sum(y, w, x, box, lattice, _transfer(lattice, tuple(lengths)), gradient)
    scale = 1 / lengths if np.ptp(lengths) else 1 / lengths[0].item()
    return radial.radial_sum(y[None], w[None], x[None], scale, _PROFILE, gradient)[0]


def _lattice(spans: np.ndarray, lengths: np.ndarray) -> Lattice:
    """The error falls as the spacing to the ninth, and the forces in a small cloud are small."""
    spans = spans.clip(1e-6, 1e15).tolist()
    fineness = (
        math.ceil(2 * (8 if len(spans) == 1 else 4.5) * min(1, max(spans) / 2) ** (-1 / 9)) / 2
    )
    shape = [fft_size(max(span + REACH, 2 * REACH) * fineness + ORDER + 2) for span in spans]
    return Lattice(tuple(shape), tuple(lengths / fineness))


@functools.lru_cache(maxsize=8)
def _transfer(lattice: Lattice, lengths: tuple[float, ...]) -> Tensor:
    return lattice.transfer(np.exp(-0.5 * ((lattice.offsets() / lengths) ** 2).sum(-1)))


@attrs.frozen(eq=False)
class WrappedGaussian(StationaryKernel):
    """The Gaussian summed over its images on a torus, one coordinate at a time."""

    lengthscale: Number
    period: float

    definite = True

    def profile(self, difference: Tensor) -> Tensor:
        length = along("lengthscale", self.lengthscale, difference)
        longest = length.max().item() if isinstance(length, Tensor) else length
        turns = math.ceil(REACH * longest / self.period - 0.5)
        nearest = difference - self.period * torch.round(difference / self.period)
        images = ((nearest + k * self.period) / length for k in range(-turns, turns + 1))
        factors: Tensor = sum(torch.exp(-0.5 * z * z) for z in images)  # type: ignore[assignment]
        return functools.reduce(torch.mul, factors.unbind(-1))
