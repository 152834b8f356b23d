"""Checks before the first step, so that a mistake costs no waiting and spoils no result."""

import contextlib
import re
from collections.abc import Iterator

import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import agree, few_particles, kick, require_weighted, scattered
from stochflow.dynamics.equations import ambiguous_matrix, fits
from stochflow.errors import InputError
from stochflow.laws import Measure
from stochflow.numerics import memo
from stochflow.numerics.inputs import all_finite, real
from stochflow.numerics.noise import Noise

_SAMPLE = 101

WORKING_COPIES = 16
"""Arrays of the particles' size that a step and its checks may hold at once."""


def check_dynamics(dynamics: Dynamics, mu: Measure, later: float = 0.0) -> None:
    """Check shapes, finiteness, and that replicas keep apart, on a sample if one will do.

    A force between all pairs of many particles may not fit into memory in torch.
    """
    few = few_particles(dynamics, mu, _SAMPLE)
    if few is not mu and memo.on_sample(dynamics, lambda: _check(dynamics, few, later) or True):
        return
    _check(dynamics, mu, later)


@torch.no_grad()
def _check(dynamics: Dynamics, mu: Measure, dt: float = 0.0) -> None:
    mu = mu.with_points(x := mu.points.detach().clone())
    with _explained(x.dtype):
        for t in (0.0, dt):  # a coefficient may vanish at the start
            dynamics.validate(t, mu)
        drift, sigma = dynamics.drift(0.0, mu), _checked_diffusion(dynamics, mu)
    if not isinstance(drift, Tensor) or drift.shape != x.shape or drift.dtype != x.dtype:
        found = (
            f"{drift.dtype} of shape {list(drift.shape)}"
            if isinstance(drift, Tensor)
            else type(drift).__name__
        )
        raise InputError(
            f"the drift must be a {x.dtype} tensor of the points' shape {list(x.shape)}, got "
            f"{found}"
        )
    if x._version:
        raise InputError(
            "the drift or diffusion changes the points in place; write x = x + ..., not x += ..."
        )
    for name, values in (("drift", drift), ("diffusion", sigma)):
        if not all_finite(values):
            raise InputError(
                f"the {name} is not finite at the initial points; check it for a log, root or "
                "division at 0, or start elsewhere"
            )
    if not mu.equal_weights:
        require_weighted(dynamics, mu)
    if mu.batch and mu.batch[0] > 1:
        _check_replicas(dynamics, mu)


def left_support(error: Exception) -> str | None:
    """The cause and the remedy, if this is how a torch distribution refuses a point."""
    found = re.search(r"within the support \((.*?)\) of the distribution (\w+)", str(error), re.S)
    if found is None:
        return None
    return (
        f"a point lies outside the support, {found[1]}, of a torch {found[2]} distribution; "
        "confine the particles to it with space=sf.Box(low, high)"
    )


@contextlib.contextmanager
def _explained(dtype: torch.dtype) -> Iterator[None]:
    """Slips that come naturally to torch users, and whose own errors do not give the fix."""
    try:
        yield
    except ValueError as error:
        if cause := left_support(error):
            raise InputError(f"at the start, {cause}") from error
        raise
    except (RuntimeError, TypeError) as error:
        if re.search("same dtype|expected scalar type", str(error)):
            raise InputError(
                f"{error}; the particles are {dtype}, so give your tensors that dtype"
            ) from error
        if "must be Tensor, not float" in str(error):
            raise InputError(
                f"{error}; t is a Python float, so use math.sin(t) and the like"
            ) from error
        if re.search(r"takes \d+ positional argument|missing \d+ required positional", str(error)):
            raise InputError(
                f"{error}; a coefficient takes (t, x) in an SDE, and (t, x, mu) in McKeanVlasov"
            ) from error
        if "does not require grad" in str(error):
            raise InputError(
                "a run records no gradients; put your own call of autograd inside `with "
                "torch.enable_grad():`"
            ) from error
        raise


def _checked_diffusion(dynamics: Dynamics, mu: Measure) -> Tensor:
    sigma, x = dynamics.diffusion(0.0, mu), mu.points
    if not isinstance(sigma, Tensor | float | int):
        raise InputError(f"the diffusion must be a number or a tensor, got {type(sigma).__name__}")
    sigma = real("the diffusion", torch.as_tensor(sigma))
    if dynamics.noise == "matrix":
        if sigma.ndim < 2 or sigma.shape[-2] != mu.dimension or not fits(sigma.shape[:-1], x.shape):
            raise InputError(
                f'with noise="matrix" the diffusion must have shape [{mu.dimension}, m] or '
                f"[..., {mu.size}, {mu.dimension}, m], got {list(sigma.shape)}; one matrix for "
                f"each replica is [..., 1, {mu.dimension}, m], as in sigma[..., None, :, :]"
            )
    elif not fits(sigma.shape, x.shape):
        raise ambiguous_matrix(sigma.shape, dynamics.noise)
    elif sigma.ndim > 1 and sigma.shape[-2] == mu.size == mu.dimension > 1:
        # With N = d a matrix has the shape of the points. It keeps it when a particle is added.
        larger = Measure(torch.cat([x, x[..., :1, :]], -2)).like(x)
        with contextlib.suppress(RuntimeError):  # a coefficient for each particle fixes N
            if torch.as_tensor(dynamics.diffusion(0.0, larger)).shape == sigma.shape:
                raise ambiguous_matrix(sigma.shape, dynamics.noise)
    return sigma


def _check_replicas(dynamics: Dynamics, mu: Measure) -> None:
    here, there = scattered(mu), scattered(mu.moved(1.5 * mu.points + 0.5), 1)
    dw = Noise(0, mu.points, width=dynamics.brownian_motions(0.0, mu)).increment()
    coefficients = (dynamics.drift, lambda t, m: kick(dynamics, t, m, dw))
    for coefficient in coefficients:
        reference = coefficient(0.0, here)
        for kept in (0, -1):
            others = there.points.clone()
            others[kept] = here.points[kept]
            if not agree(coefficient(0.0, here.with_points(others))[kept], reference[kept]):
                raise InputError(
                    "the dynamics mixes replicas: moving one changes another. Reduce over the last "
                    "axes only, with mu.integrate(...) or .sum(-1), never with a bare .sum() or "
                    ".mean(), and draw random numbers from the run's noise"
                )
