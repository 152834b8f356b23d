"""Hands a sum to the algorithms of its routes, on the host or on a GPU."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.sums import costs, device_grid
from stochflow.sums.features import feature_sum
from stochflow.sums.grid import Grid, Lattice
from stochflow.sums.routes import ROUTES
from stochflow.sums.structures import (
    Features,
    Structure,
)
from stochflow.sums.tiles import Source


def algorithmic_sum(
    terms: Structure, gradient: bool, x: Tensor, sources: Sequence[Source], period: float | None
) -> Tensor | None:
    """The sum of the terms, each by its own route, or `None` if one of them gives up."""
    on_host, parts = functools.cache(lambda: _host_arrays(x, sources)), []
    for term in terms:
        route, part = ROUTES[type(term)], None
        if isinstance(term, Features):
            part = feature_sum(term, gradient, x, sources)
        elif route.grid and not x.is_cpu:
            part = by_device_grid(term, gradient, x, sources, period)
        elif route.algorithm:
            sums = route.algorithm(term, gradient, *on_host(), period)
            part = None if sums is None else torch.from_numpy(sums)
        if part is None:
            return None
        parts.append(part.reshape(*x.shape[:-1], -1).to(x))
    return functools.reduce(torch.add, parts)


def _host_arrays(x: Tensor, sources: Sequence[Source]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The targets, the sources and their weights in float64, with one axis of replicas."""
    batch, first = x.shape[:-2], sources[0][0]

    def stacked(tensors: Sequence[Tensor], axes: int) -> np.ndarray:
        own = [z.numpy(force=True) for z in tensors]
        parts = [np.broadcast_to(z, (*batch, *z.shape[-axes:])) if batch else z for z in own]
        whole = np.empty((*batch, sum(z.shape[-axes] for z in own), *x.shape[-1:] * (axes - 1)))
        return np.concatenate(parts, -axes, out=whole).reshape(-1, *whole.shape[-axes:])

    y, w = stacked([y for y, _ in sources], 2), stacked([w for _, w in sources], 1)
    is_source = (x.data_ptr(), x.shape, x.stride()) == (
        first.data_ptr(),
        first.shape,
        first.stride(),
    )
    return y[:, : x.shape[-2]] if is_source else stacked([x], 2), y, w


def by_device_grid(
    term: Any, gradient: bool, x: Tensor, sources: Sequence[Source], period: float | None
) -> Tensor | None:
    batch, (m, d), grid = x.shape[:-2], x.shape[-2:], ROUTES[type(term)].grid
    y = torch.cat([y.expand(*batch, -1, -1) for y, _ in sources], -2)
    w, n = torch.cat([w.expand(*batch, -1) for _, w in sources], -1), y.shape[-2]
    budget = costs.pairs(n, m, d) / costs.speedup(x)

    def pays(lattice: Lattice) -> bool:
        return costs.device_grid(lattice.shape, n + m) < budget

    def choose(extent: np.ndarray) -> Grid | None:
        return grid(term, extent, period, pays) if grid else None

    sums = []
    for replica in zip(x.reshape(-1, m, d), y.view(-1, n, d), w.view(-1, n), strict=True):
        if (own := device_grid.grid_sum(choose, gradient, *map(Tensor.double, replica))) is None:
            return None
        sums.append(own)
    return torch.stack(sums)
