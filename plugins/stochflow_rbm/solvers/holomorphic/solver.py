"""Grows two independent networks in turn, until they meet the tolerance or the budget ends."""

import itertools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import attrs
import numpy as np

from stochflow.errors import InputError, StochflowError
from stochflow_rbm.bar import ScaledBAR, residual
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.holomorphic.network import RidgeTransform, Weights
from stochflow_rbm.solvers.holomorphic.training import ROUNDING, train

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 100
MAX_JACOBIAN = 100_000_000  # entries
GROWTH = 1.5
_FLOOR = 2 * ROUNDING


class Fit(NamedTuple):
    """A trained network, and its BAR residual at fresh points."""

    transform: RidgeTransform
    residual: float


@attrs.frozen
class Holomorphic(Solver):
    """Learns the transforms with a network that leaves only the BAR to fit.

    With `cold_start` it knows nothing of the product form, and starts from unit means.
    """

    cold_start: bool = False

    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> FittedLaw:
        for law in self.refinements(rbm, budget=budget, seed=seed):
            if law.mean().meets(rtol).all() and law.accuracy <= rtol:
                break
        return law

    def refinements(self, rbm: "RBM", *, budget: float, seed: int) -> Iterator[FittedLaw]:
        """Ever better laws, for as long as the budget lasts. There is at least one."""
        _require(rbm)
        end, rng = time.thread_time() + budget, np.random.default_rng(seed)
        bar, plain = _without_ridges(rbm, self.cold_start, rng, budget / 2)
        fits = [_judge(rbm, bar, plain)]
        if fits[0].residual > _FLOOR * rbm.dimension:
            for count, fit in enumerate(_with_ridges(rbm, bar, rng, end)):
                fits = sorted([*fits, fit], key=lambda fit: fit.residual)[:3]
                if count == 1 or (count and any(fit is best for best in fits[:2])):
                    yield _law(rbm, fits)
        else:
            yield _law(rbm, fits)


def _judge(rbm: "RBM", bar: ScaledBAR, weights: Weights) -> Fit:
    """An unstable model can have a signed solution, so a fit with a negative mean is worthless."""
    transform = RidgeTransform(weights, bar.scale, rbm.push_rates)
    with np.errstate(all="ignore"):
        error = residual(rbm, transform) if (weights.mean() > 0).all() else np.inf
    return Fit(transform, error if error < 1 else np.inf)


def _without_ridges(
    rbm: "RBM", cold_start: bool, rng: np.random.Generator, seconds: float
) -> tuple[ScaledBAR, Weights]:
    """Units in which each Z_j is of order one, and independent gamma laws fitted in them.

    Units stay fixed within a fit. Points that follow a learnt scale drift to where φ_0 vanishes,
    and any law has a small residual there.
    """
    d, end = rbm.dimension, time.thread_time() + seconds
    scale, best = np.ones(d) if cold_start else rbm.product_means, np.inf
    for _ in range(40):
        bar = ScaledBAR.of(rbm, scale)
        start, batch = Weights.independent(d), max(100, 4 * d)
        weights = train(start, bar, rng, steps=30, batch=batch, seconds=seconds / 4)
        change = np.nan_to_num(weights.mean(), nan=1).clip(0.25, 4)
        error = _judge(rbm, bar, weights).residual
        stalled = abs(np.log(change)).max() < 0.3 and error > 0.7 * best
        if stalled or error <= _FLOOR * d or time.thread_time() > end:
            break
        scale, best = scale * change, min(best, error)
    return bar, weights


def _with_ridges(rbm: "RBM", bar: ScaledBAR, rng: np.random.Generator, end: float) -> Iterator[Fit]:
    """At least two fits. Each continues the last but one, so neighbours are independent."""
    d, batch = rbm.dimension, int(np.clip(10 * rbm.dimension, 200, 400))
    chains, ridges = [Weights.independent(d)] * 2, d + 10
    for stage in itertools.count():
        began = time.thread_time()
        seconds = max(end - began, 0.2) * (0.9 if stage else 0.4)
        start = chains[stage % 2].grown(ridges, bar, rng)
        weights = train(start, bar, rng, steps=100 * (stage + 5), batch=batch, seconds=seconds)
        fit = _judge(rbm, bar, weights)
        yield fit
        chains[stage % 2] = weights if fit.residual < 1 else Weights.independent(d)
        ridges, now = round(GROWTH * ridges), time.thread_time()
        if stage and (end - now < now - began or 4 * batch * d * ridges > MAX_JACOBIAN):
            return


def _require(rbm: "RBM") -> None:
    if rbm.dimension > MAX_DIMENSION:
        raise InputError(
            f"'holomorphic' takes at most {MAX_DIMENSION} coordinates, got {rbm.dimension}; "
            "use the method 'auto'"
        )
    for j in np.flatnonzero(np.diag(rbm.Sigma) == 0)[:1]:
        raise InputError(
            f"'holomorphic' needs noise in every coordinate, but Sigma[{j}][{j}] = 0; "
            "use the method 'simulation'"
        )


def _law(rbm: "RBM", fits: list[Fit]) -> FittedLaw:
    """The best fit, with error bars from its residual and from the others."""
    best, *others = fits
    if not best.residual < 1:
        raise StochflowError(
            "'holomorphic' found no fit with positive means; raise the budget, check that the "
            "model is stable, or use the method 'simulation'"
        )
    evidence: dict[str, float | str] = {
        "BAR residual": best.residual,
        "ridges": len(best.transform.weights.log_c),
    }
    bias = max(rbm.dimension, 5) * best.residual
    return FittedLaw(
        rbm,
        best.transform,
        "holomorphic",
        evidence,
        companions=[fit.transform for fit in others[:1] if fit.residual < 1],
        spread=2,
        stretch=bias,
        tail_error=bias,
        tail_power=0.5,
    )
