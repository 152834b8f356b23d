"""Sums of a kernel of finite rank, in time linear in the number of points."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics import autodiff
from stochflow.numerics.inputs import placed
from stochflow.numerics.memo import per_run
from stochflow.sums.structures import Features
from stochflow.sums.tiles import Source, bounded, joined, pieces, tile_size

_MOST_RECURRED = 16  # harmonics, past which the recurrence is too long to record


def feature_sum(term: Features, gradient: bool, x: Tensor, sources: Sequence[Source]) -> Tensor:
    """φ(x) · Σ coefficients w φ(y), or its gradient in x."""
    if term.stationary and x.dtype is torch.float32:
        # About one of its points, a cloud keeps digits. The last source is a fixed target, if any.
        centre = sources[-1][0][..., :1, :].detach()
        x, sources = x - centre, [(y - centre, w) for y, w in sources]
    mean = functools.reduce(torch.add, (_weighted_total(term, *source) for source in sources))
    coefficients = term.coefficients
    mean = mean * (placed(coefficients, x) if isinstance(coefficients, Tensor) else coefficients)

    def evaluate(z: Tensor, mean: Tensor) -> Tensor:
        return (term.map(z) @ mean.mT)[..., 0]

    rows, saved = _blocking(rank_of(term, x), x)
    if gradient:
        slope = functools.partial(autodiff.gradient, lambda z: evaluate(z, mean))
        return joined([slope(z) for z in pieces(x, rows, -2)], -2)
    return joined([bounded(evaluate, saved)(z, mean) for z in pieces(x, rows, -2)], -1)


def rank_of(term: Features, x: Tensor) -> int:
    """The number of features, for points like x."""
    return term.rank or _counted(term, x.shape[-1], x.dtype, x.device)


@per_run
def _counted(term: Features, dimension: int, dtype: torch.dtype, device: torch.device) -> int:
    return term.map(torch.zeros(1, dimension, dtype=dtype, device=device)).shape[-1]


def _weighted_total(term: Features, y: Tensor, w: Tensor) -> Tensor:
    """Σ w φ(y) as `[..., 1, F]`, a block of points at a time."""
    rows, saved = _blocking(rank_of(term, y), y)
    project = bounded(lambda y, w: w[..., None, :] @ term.map(y), saved)
    return functools.reduce(torch.add, map(project, pieces(y, rows, -2), pieces(w, rows, -1)))


def _blocking(rank: int, x: Tensor) -> tuple[int, int]:
    """The points in a block, and the numbers that autograd would save for all blocks, in eights."""
    per_point = rank * math.prod(x.shape[:-2])
    return max(64, 4 * tile_size(x) // per_point), per_point * x.shape[-2] // 8


def outer(first: Tensor, second: Tensor) -> Tensor:
    """All products of two sets of features: the features of the product kernel."""
    return (first[..., :, None] * second[..., None, :]).flatten(-2)


def harmonics(angle: Tensor, highest: int) -> Tensor:
    """1, then cos kθ and then sin kθ for k from 1 to `highest`, along a new last axis."""
    if not 0 < highest <= _MOST_RECURRED:
        angles = angle[..., None] * torch.arange(
            highest + 1, dtype=angle.dtype, device=angle.device
        )
        return torch.cat([angles.cos(), angles[..., 1:].sin()], -1)
    cosines, sines = [torch.ones_like(angle), angle.cos()], [torch.zeros_like(angle), angle.sin()]
    twice = 2 * cosines[1]
    for _ in range(highest - 1):  # Chebyshev's recurrence spares a sine for each harmonic
        cosines.append(twice * cosines[-1] - cosines[-2])
        sines.append(twice * sines[-1] - sines[-2])
    return torch.stack([*cosines, *sines[1:]], -1)


def waves(frequencies: np.ndarray, amplitudes: np.ndarray) -> Features:
    """Σ_f amplitudes[f] cos(frequencies[f] · (x − y)), for `frequencies` of shape `[F, d]`."""
    sizes = abs(frequencies[:, 0])
    base = sizes[sizes > 0].min(initial=np.inf)
    orders = np.rint(sizes / base).astype(int)
    highest = int(orders.max())
    is_short = frequencies.shape[1] == 1 and 0 < highest <= _MOST_RECURRED
    if is_short and np.allclose(orders * base, sizes, rtol=1e-15, atol=0):
        series = np.bincount(orders, amplitudes)
        both = torch.from_numpy(np.r_[series, series[1:]])
        return Features(
            lambda x: harmonics(x[..., 0] * base.item(), highest), len(both), both, True
        )
    columns = torch.from_numpy(frequencies.T.copy())

    def cosines_and_sines(x: Tensor) -> Tensor:
        phases = x @ placed(columns, x)
        return torch.cat([phases.cos(), phases.sin()], -1)

    return Features(
        cosines_and_sines, 2 * len(amplitudes), torch.from_numpy(np.tile(amplitudes, 2)), True
    )
