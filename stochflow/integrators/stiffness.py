"""How fast a vector field changes, which limits the step of an explicit method."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import sampled
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise

Field = Callable[[Measure], Tensor]

_ITERATIONS = 6


def _iterates(field: Field, mu: Measure, stretch: float = 1.0) -> Iterator[tuple[Tensor, Tensor]]:
    """Power iteration on the Jacobian J by finite differences: each direction v, and J v.

    Each particle keeps a direction of unit length, so one particle at a kink or a collision does
    not take over, and collective modes still grow.
    """
    x, eps, tiny = mu.points, torch.finfo(mu.points.dtype).eps, torch.finfo(mu.points.dtype).tiny
    base, size = field(mu), _lengths(x)
    reach = eps**0.5 * (size + size.mean(-2, keepdim=True)).clamp(min=tiny**0.25)
    reach = stretch * torch.where(size.sum(-2, keepdim=True) > 0, reach, eps**0.5)
    # The same start for every replica, with a bias towards moving all particles together.
    image = (Noise(0, x.reshape(-1, *x.shape[-2:])[0]).normal() + 0.5).expand(x.shape)
    for _ in range(_ITERATIONS):
        direction = image / _lengths(image).clamp(min=tiny**0.5)
        image = field(mu.with_points(torch.addcmul(x, direction, reach))) - base
        image = image.nan_to_num_(0, 0, 0).div_(reach)
        yield sampled(direction, 4096), sampled(image, 4096)


def _reached(values: Tensor, share: float) -> float:
    """The value that this share of the particles reach, in the worst replica."""
    ordered = np.sort(values.numpy(force=True), -2)  # far quicker than np.quantile on few values
    rank, part = divmod((1 - share) * (ordered.shape[-2] - 1), 1)
    low, high = ordered[..., int(rank), :], ordered[..., int(rank) + (part > 0), :]
    return float((low + part * (high - low)).max())


def stiffness(field: Field, mu: Measure, scale: float, share: float = 0.1) -> float:
    """The spectral radius of the Jacobian that a `share` of the particles reach.

    The search stops early when the answer is far below `scale`.
    """

    def radius(stretch: float) -> float:
        # Two gains at a time, because an oscillator's alternate between 1 and ω².
        for first, second in itertools.pairwise(
            _lengths(image) for _, image in _iterates(field, mu, stretch)
        ):
            found = _reached((first * second).sqrt(), share)
            if found < scale / (8 * mu.dimension**0.5):
                break
        return found

    found = radius(1)
    # Particles that rest on a jump of the field show a slope that depends on the probe's length.
    if found > scale and not found / 4 < radius(16) < 4 * found:
        found = 0.0
    return max(found, torch.finfo(mu.points.dtype).tiny)


def spiral_limit(field: Field, mu: Measure, t: float, dt: float, order: int) -> float:
    """The dt below which a method of this order no longer undoes the damping of an oscillation.

    It concerns a complex pair of eigenvalues that dominates at most particles. Damping that has
    had no time to act counts as 1 / t.
    """
    *_, (v, u), (_, w) = _iterates(field, mu)
    w = w * _lengths(u)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(-1, keepdim=True)

    # Fit J²v = trace · Jv − determinant · v.
    across = u - dot(u, v) * v
    trace = dot(w, across) / dot(across, across)
    determinant = trace * dot(u, v) - dot(w, v)
    fits = _lengths(w - trace * u + determinant * v) < 0.05 * _lengths(w)
    spirals = fits & (trace**2 < 4 * determinant) & (_lengths(across) > 1e-3 * _lengths(u))
    z = torch.complex(trace / 2, (determinant - trace**2 / 4).clamp(min=0).sqrt()) * dt
    gained = (1 + z + (order > 1) * z * z / 2).abs().log() - z.real
    excess = (
        _reached(torch.where(spirals, gained / z.real.abs().clamp(min=dt / max(t, dt)), 0), 0.75)
        / 0.7
    )
    return dt / excess ** (1 / (2 * order - 1)) if excess > 1 else math.inf


def leaping_limit(dynamics: Dynamics, t: float, mu: Measure, dt: float) -> float:
    """The dt below which particles stop leaping across their well, or ∞ if they do not.

    A force that saturates has no stiffness where they land. The sign is a drift that turns
    round within one step, which is longer than the noise and about as long as the cloud is wide.
    """
    x, drift = mu.points, dynamics.drift(t, mu)
    move, spread = _lengths(drift) * dt, mu.variance().sum(-1).sqrt()[..., None, None]
    sigma = dynamics.diffusion(t, mu)
    noise = torch.as_tensor(sigma).to(x).abs().max() * (dt * mu.dimension) ** 0.5
    long = (move > noise) & (move > 0.3 * spread)
    if not noise > 0 or _reached(long.to(x), 0.5) < 1:
        return math.inf
    ahead = mu.moved(x + dt * drift)
    turning = (dynamics.drift(t, ahead) * drift).sum(-1, keepdim=True) < -0.4 * _lengths(drift) ** 2
    bouncing = _lengths(mu.space.difference(ahead.points, x + dt * drift)) > move
    ratio = _reached(torch.where(long & (turning | bouncing), move / noise, 0), 0.4)
    return dt / min(ratio**2, 1e3) if ratio > 1 else math.inf


def _lengths(x: Tensor) -> Tensor:
    return x.abs() if x.shape[-1] == 1 else torch.linalg.vector_norm(x, dim=-1, keepdim=True)
