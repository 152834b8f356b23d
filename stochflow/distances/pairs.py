"""Brings the two arguments of a distance to one space, dimension and set of replicas."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stochflow.distances.line import is_fitted
from stochflow.laws import Atoms, Euclidean, Law, Measure, as_law
from stochflow.laws.adoption import adopt
from stochflow.laws.convert import LawLike, as_measure, listed
from stochflow.laws.measure import joint_batch
from stochflow.numerics.compiled import tensor
from stochflow.numerics.labelled import matched_columns


def pair(mu: LawLike, nu: LawLike, *, symmetric: bool = True) -> tuple[Measure, Measure | Law]:
    """μ as points, and ν as points or as an exact law, in the space that either one names."""
    second = listed(as_law(matched_columns("the two samples", nu, mu), "nu"))
    if not isinstance(mu, Measure):
        first = listed(as_law(mu, "mu"))
        if symmetric and not isinstance(first, Atoms) and isinstance(second, Atoms):
            first, second = second, first
        mu = as_measure(first, "one of the two laws" if symmetric else "mu")
    if isinstance(second, Atoms):
        second = _in_order_of(mu, second)
        if isinstance(mu.space, Euclidean):
            mu = mu.on(second.measure.space)
        if mu.size == mu.dimension == 1:
            mu = as_measure(adopt(Atoms(mu), mu.space, second.dimension), "mu")
    second = adopt(second, mu.space, mu.dimension)
    return mu, second.measure if isinstance(second, Atoms) else second


def _in_order_of(mu: Measure, nu: Atoms) -> Atoms:
    """ν with its coordinates in the order of μ's, if both were made from labelled tables."""
    own = nu.measure.labels
    if not (mu.labels and own) or own == mu.labels or sorted(own) != sorted(mu.labels):
        return nu
    order = [own.index(label) for label in mu.labels]
    return Atoms(nu.measure.with_points(nu.measure.points[..., order]))


def followed(nu: Measure | Law) -> bool:
    """Whether autograd is following ν."""
    if not torch.is_grad_enabled():
        return False
    if isinstance(nu, Measure):
        return nu.points.requires_grad or nu.weights.requires_grad
    return is_fitted(nu)


def per_replica(values: np.ndarray, mu: Measure) -> Tensor:
    """One number for each replica of μ, in a tensor like its points."""
    x = mu.points
    if x.ndim == 2:
        return torch.scalar_tensor(values.item(), dtype=x.dtype, device=x.device)
    return tensor(values.reshape(mu.batch), x)


def each_replica(f: Callable[..., Tensor | float], mu: Measure, *others: Measure | Law) -> Tensor:
    """`f` of each replica of the measures, in a tensor of shape `[...]`."""
    batch = joint_batch(*[m.batch for m in (mu, *others) if isinstance(m, Measure)])
    x = mu.points
    if not batch:
        value = f(mu, *others)
        return (
            value.to(x)
            if isinstance(value, Tensor)
            else torch.scalar_tensor(value, dtype=x.dtype, device=x.device)
        )

    def replica(m: Measure | Law, index: tuple[int, ...]) -> Measure | Law:
        if not isinstance(m, Measure) or not m.batch:
            return m
        return m.remember((batch, index), lambda: m.expand(batch)[index])

    indices = itertools.product(*map(range, batch))
    values = [each_replica(f, *(replica(m, index) for m in (mu, *others))) for index in indices]  # type: ignore[arg-type]
    return torch.stack(values).reshape(batch)
