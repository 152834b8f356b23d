"""The convolution of `grid`, in torch, for points that lie on a GPU.

Masses are added as integers, whose sum does not depend on its order, so that runs repeat exactly.
"""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.memo import per_run
from stochflow.sums.grid import ORDER, PIECES, Grid, Lattice

_PIECES = torch.from_numpy(PIECES)
_NODES = 2**25  # that the points of one chunk touch
_LAYERED_CELLS = 2**18  # a smaller grid has copies, so that fewer additions wait for each other


def grid_sum(
    choose: Callable[[np.ndarray], Grid | None], gradient: bool, x: Tensor, y: Tensor, w: Tensor
) -> Tensor | None:
    """Σ_j w_j f(x − y_j) as `[M, 1]`, or its gradient as `[M, d]`, all in float64.

    `choose` is given the extent of the points. If it has no grid for that, there is no result.
    """
    origin, top = torch.cat([x, y]).T.contiguous().aminmax(dim=1)
    extent = (top - origin).numpy(force=True)
    if not np.isfinite(extent).all() or (grid := choose(extent)) is None:
        return None
    lattice, transfer = grid
    cells = math.prod(lattice.shape)
    layers, unit = max(1, _LAYERED_CELLS // cells), w.abs().sum().clamp(min=1e-280) / 2.0**62
    masses, done = torch.zeros(layers * cells, dtype=torch.int64, device=y.device), 0
    for places, splines in _stencils(y, origin, lattice):
        own = torch.arange(done, done := done + len(places), device=y.device)
        shares = _outer([(w[own] / unit)[:, None], *splines[0].unbind(1)])
        places += (own % layers * cells)[:, None]
        masses.index_add_(0, places.flatten(), shares.round_().long().flatten())
    density = masses.view(layers, *lattice.shape).sum(0) * unit
    spectrum = torch.fft.rfftn(density) * _sent(transfer, x.device)
    field, parts = torch.fft.irfftn(spectrum, lattice.shape).flatten(), []
    for places, splines in _stencils(x, origin, lattice):
        near = field[places]
        if gradient:
            columns = [_contracted(near, splines, k) / h for k, h in enumerate(lattice.spacing)]
        else:
            columns = [_contracted(near, splines, None)]
        parts.append(torch.stack(columns, -1))
    return torch.cat(parts)


@per_run
def _sent(values: Tensor, device: torch.device) -> Tensor:
    return values.to(device)


def _stencils(points: Tensor, origin: Tensor, lattice: Lattice) -> Iterator[tuple[Tensor, Tensor]]:
    """For chunks of points, their cells `[n, ORDERᵈ]` and `splines[value or slope, n, d, node]`."""
    pieces = _sent(_PIECES, points.device)
    nodes, spacing = torch.arange(ORDER, device=points.device), origin.new_tensor(lattice.spacing)
    for chunk in points.split(_NODES // ORDER ** points.shape[-1]):
        position = (chunk - origin) / spacing
        first, places = position.floor(), nodes.new_zeros(len(chunk), 1)
        for corner, size in zip(first.long().unbind(1), lattice.shape, strict=True):
            along = (corner[:, None] + nodes) % size
            places = (places[:, :, None] * size + along[:, None, :]).flatten(1)
        powers = (position - first - 0.5)[..., None] ** nodes
        yield places, torch.einsum("ndp,kcp->kndc", powers, pieces)


def _outer(factors: list[Tensor]) -> Tensor:
    return functools.reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).flatten(1), factors)


def _contracted(near: Tensor, splines: Tensor, sloped: int | None) -> Tensor:
    """The splines' sum of the values near each point, with the slope along one axis if any."""
    for axis in reversed(range(splines.shape[2])):
        weights = splines[int(axis == sloped), :, None, axis]
        near = (near.view(len(near), -1, ORDER) * weights).sum(-1)
    return near[:, 0]
