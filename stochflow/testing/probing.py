"""Inputs and comparisons that the checks share."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from stochflow.errors import StochflowError
from stochflow.laws import Measure, Space
from stochflow.numerics.noise import Noise
from stochflow.testing import require


def sample(
    space: Space, dimension: int, size: int = 7, seed: int = 0, *, weighted: bool = True
) -> Measure:
    """Three replicas of generic points."""
    noise = Noise(seed, torch.empty(3, size, dimension, dtype=torch.float64))
    return Measure(
        space.confine(noise.normal() + 0.3), noise.uniform() + 0.2 if weighted else None, space
    )


def dimensions(component: Any, given: int | None, attempt: Callable[[int], Any]) -> list[int]:
    """The dimension that was given or that the component names, or else those in which it works."""
    if known := given or getattr(component, "dimension", None):
        return [known]
    working, errors = [], []
    for dimension in (1, 2, 3):
        try:
            attempt(dimension)
        except Exception as error:
            errors.append(error)
        else:
            working.append(dimension)
    if not working:
        raise AssertionError(
            f"{component!r} fails in 1, 2 and 3 dimensions; pass dimension= if it needs more: "
            f"{errors[0]}"
        ) from errors[0]
    return working


def same(actual: Any, expected: Tensor, message: str, rtol: float = 1e-6) -> None:
    """Require equal shapes, and equal values relative to the largest."""
    require(isinstance(actual, Tensor), f"{message}: got {type(actual).__name__}, not a tensor")
    require(
        actual.shape == expected.shape,
        f"{message}: shape {list(actual.shape)}, not {list(expected.shape)}",
    )
    gap, size = (
        (actual - expected).abs().nan_to_num(torch.inf).masked_fill(actual == expected, 0),
        expected.nan_to_num(0, 0, 0).abs().max(),
    )
    worst = gap.argmax()
    require(
        gap.max() <= rtol * size + 1e-12,
        f"{message}: got {actual.flatten()[worst].item():.8g}, expected "
        f"{expected.flatten()[worst].item():.8g}",
    )


def replicas_apart(f: Callable[[Measure], Tensor], mu: Measure, what: str) -> None:
    """Require that f of several replicas is f of each."""
    alone = torch.stack([torch.as_tensor(f(mu[k])) for k in range(mu.batch[0])])
    with blamed(f"{what} fails on several replicas"):
        together = torch.as_tensor(f(mu))
    same(together, alone, f"{what} mixes or ignores replicas; reduce over the last axes only")


@contextlib.contextmanager
def blamed(what: str) -> Iterator[None]:
    """Report an error inside a component as a failed check."""
    try:
        yield
    except (StochflowError, RuntimeError, IndexError) as error:
        raise AssertionError(f"{what}: {error}") from error
