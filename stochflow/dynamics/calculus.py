"""What Itô calculus needs to know about the way a diffusion depends on the state."""

import contextlib
import functools
from typing import TypeGuard, TypeVar

import numpy as np
import torch
from torch import Tensor

from stochflow.dynamics.base import Dynamics
from stochflow.errors import InputError
from stochflow.laws import Measure
from stochflow.numerics import autodiff, memo
from stochflow.numerics.inputs import Number, tensor_like
from stochflow.numerics.noise import Noise

D = TypeVar("D", bound=Dynamics)

_ENOUGH = 2048


def scattered(mu: Measure, seed: int = 0) -> Measure:
    """Generic points near μ. A property that holds there does not hold by accident."""
    x = mu.points.detach()
    # Positive coordinates stay positive, since many coefficients exist only there.
    u = Noise(seed, x).uniform("scatter", x.shape[-2:])
    return mu.detach().moved(torch.where(x == 0, 0.5 * u, x * (0.75 + 0.5 * u)))


def sampled(x: Tensor, count: int) -> Tensor:
    """Up to `count` particles' rows, in a copy. A fixed stride could see one of several kinds."""
    size = x.shape[-2]
    return x.clone() if size <= count else x.index_select(-2, _picks(size, count).to(x.device))


@functools.lru_cache(maxsize=16)
def _picks(size: int, count: int) -> Tensor:
    edges = np.arange(count + 1) * size // count
    return torch.from_numpy(np.random.default_rng(0).integers(edges[:-1], edges[1:]))


def few_particles(dynamics: Dynamics, mu: Measure, count: int = _ENOUGH) -> Measure:
    """About so many of the particles, or all if the dynamics will take no fewer."""
    if mu.size <= 2 * count:
        return mu
    weights = sampled(mu.weights[..., None], count)[..., 0]
    weights = weights / weights.sum(-1, keepdim=True)
    few = Measure.unchecked(sampled(mu.points, count), weights, mu.space, mu.equal_weights)
    return few if accepts(dynamics, few) else mu


def accepts(dynamics: Dynamics, mu: Measure) -> bool:
    """Whether a run's dynamics also works for this number of particles, and forgets them."""

    @torch.no_grad()
    def fits() -> bool:
        shapes = (dynamics.drift(0.0, mu).shape, full_diffusion(dynamics, 0.0, mu).shape)
        return all(shape[: mu.points.ndim] == mu.points.shape for shape in shapes)

    key = (accepts, dynamics, mu.points.shape)
    return bool(memo.remembered(key, lambda: memo.on_sample(dynamics, fits)))


def agree(a: Tensor, b: Tensor) -> bool:
    """Whether two results are equal up to the error of the fast paths, where both are finite."""
    gap, size = (a - b).nan_to_num(0, 0, 0).abs().max(), b.nan_to_num(0, 0, 0).abs().max()
    return bool(gap <= 10 * torch.finfo(a.dtype).eps ** 0.5 * size)


def full_diffusion(dynamics: Dynamics, t: float, mu: Measure) -> Tensor:
    """The diffusion of each particle: `[..., N, d]`, or `[..., N, d, m]` for a matrix."""
    if dynamics.noise == "matrix":
        return dynamics.diffusion_matrix(t, mu)
    return tensor_like(dynamics.diffusion(t, mu), mu.points).expand(mu.points.shape)


def heat(dynamics: Dynamics, sigma: Number, x: Tensor) -> Tensor:
    """The variance that a value σ of the diffusion adds to each coordinate in unit time."""
    if not isinstance(sigma, Tensor):
        return torch.ones_like(x) * sigma**2
    squares = sigma.to(x).square()
    return (squares.sum(-1) if dynamics.noise == "matrix" else squares).expand(x.shape)


def noise_swing(dynamics: Dynamics, t: float, dt: float, mu: Measure) -> tuple[Tensor, Tensor]:
    """The `heat` of the diffusion, and that of its change over one step of the noise."""
    sigma, x = dynamics.diffusion(t, mu), mu.points
    if not isinstance(sigma, Tensor):
        return heat(dynamics, sigma, x), torch.zeros_like(x)
    dw = Noise(0, x, dt, width=dynamics.brownian_motions(t, mu)).increment()
    later = dynamics.diffusion(t, mu.moved(dynamics.diffuse(x, sigma, dw)))
    return heat(dynamics, sigma, x), heat(dynamics, later - sigma, x)


def kick(dynamics: Dynamics, t: float, mu: Measure, dw: Tensor) -> Tensor:
    """σ dW."""
    return dynamics.diffuse(torch.zeros_like(mu.points), dynamics.diffusion(t, mu), dw)


def is_additive(dynamics: Dynamics, mu: Measure) -> bool:
    """Whether the diffusion is the same wherever the particles are."""
    near = scattered(few_particles(dynamics, mu))
    far = near.moved(3 * near.points + 1)
    return all(
        torch.equal(full_diffusion(dynamics, t, near), full_diffusion(dynamics, t, far))
        for t in (0.0, 0.618)
    )


def require_additive(dynamics: Dynamics, mu: Measure, method: str) -> None:
    """Refuse a diffusion that depends on the state."""
    if not is_additive(dynamics, mu):
        raise InputError(
            f"{method} needs additive noise, but the diffusion depends on the state; "
            "use Milstein(), Heun() or EulerMaruyama()"
        )


def noise_induced_drift(dynamics: Dynamics, t: float, mu: Measure) -> Tensor:
    """½ Σ_k (σ_k·∇) σ_k over the columns σ_k: the Itô drift less the Stratonovich one.

    The diffusion of a particle must depend on that particle alone.
    """
    x = mu.points

    def sigma(y: Tensor) -> Tensor:
        return full_diffusion(dynamics, t, mu.with_points(y))

    if not isinstance(dynamics.diffusion(t, mu), Tensor):
        return torch.zeros_like(x)
    if dynamics.noise == "scalar":
        return 0.5 * autodiff.directional(sigma, x, sigma(x))
    if dynamics.noise == "matrix":
        columns = enumerate(sigma(x).unbind(-1))
        terms = (autodiff.directional(sigma, x, column)[..., k] for k, column in columns)
        return 0.5 * sum(terms, torch.zeros_like(x))

    values, slopes = _diagonal_slopes(sigma, x)
    # Where σ = √x vanishes, its slope is infinite and the product has no value.
    return 0.5 * values * slopes.masked_fill(values == 0, 0)


def _diagonal_slopes(f: autodiff.Function, x: Tensor) -> tuple[Tensor, Tensor]:
    """f(x) and each ∂f_j/∂x_j. One pass finds them if no f_j depends on another coordinate."""
    values, slopes = autodiff.value_and_gradient(f, x)
    marks = torch.arange(1, x.shape[-1] + 1).to(x).sqrt().expand(x.shape)
    if x.shape[-1] > 1 and _differs(autodiff.gradient(f, x, marks), marks * slopes):
        units = enumerate(torch.eye(x.shape[-1]).to(x))
        slopes = torch.stack(
            [autodiff.gradient(f, x, e.expand(x.shape))[..., j] for j, e in units], -1
        )
    return values, slopes


def _differs(a: Tensor, b: Tensor) -> bool:
    """Whether any two entries differ by more than rounding. It compares no two particles."""
    return bool(((a - b).abs() > 10 * torch.finfo(a.dtype).eps ** 0.5 * b.abs()).any())


def require_local(dynamics: Dynamics, mu: Measure, method: str) -> None:
    """Refuse a diffusion through which one particle feels another."""
    near = scattered(few_particles(dynamics, mu))
    others = torch.cat([near.points[..., :1, :], scattered(near, 1).points[..., 1:, :]], -2)
    first = (slice(None),) * len(mu.batch) + (0,)
    for t in (0.0, 0.618):
        before, after = (
            full_diffusion(dynamics, t, m)[first] for m in (near, near.with_points(others))
        )
        if not agree(before, after):
            raise InputError(
                f"{method} needs a diffusion that does not depend on the law; use EulerMaruyama()"
            )


def require_weighted(dynamics: Dynamics, mu: Measure) -> None:
    """Refuse coefficients that an empty atom would change, for points of unequal weights."""
    near = scattered(mu)
    points = torch.cat([near.points, near.moved(2 * near.points + 1).points], -2)
    empty = torch.full_like(mu.weights, torch.finfo(points.dtype).eps ** 2)
    padded = Measure.unchecked(points, torch.cat([near.weights, empty], -1), mu.space)
    with contextlib.suppress(RuntimeError):  # a coefficient for each particle fixes N
        for coefficient in (dynamics.drift, functools.partial(full_diffusion, dynamics)):
            if not agree(
                coefficient(0.0, padded).narrow(len(mu.batch), 0, mu.size), coefficient(0.0, near)
            ):
                raise InputError(
                    "the drift or diffusion averages over points without their weights; use "
                    "mu.mean() or mu.integrate(...) in a McKeanVlasov, not x.mean()"
                )


def has_potential(dynamics: Dynamics, mu: Measure) -> bool:
    """Whether the drift has a potential on the whole space. On a torus, a tilt has none."""
    if not mu.space.period:
        return True
    x = scattered(mu.with_points(mu.points[..., :1, :])).points
    axes = torch.eye(d := mu.dimension).to(x)
    seam = torch.cat([x * (1 - axes), x * (1 - axes) + mu.space.period * axes, x], -2)
    weights = torch.full_like(seam[..., 0], 1 / seam.shape[-2])
    values = dynamics.potential(0.0, Measure.unchecked(seam, weights, mu.space, True))
    return values is not None and agree(
        torch.cat([values[..., d : 2 * d], values[..., d:]], -1), values
    )


def is_plain(dynamics: Dynamics, kind: type[D]) -> TypeGuard[D]:
    """Whether this is a `kind` of dynamics, with the drift and diffusion of that class."""
    own = type(dynamics)
    return isinstance(dynamics, kind) and (own.drift, own.diffusion) == (kind.drift, kind.diffusion)
