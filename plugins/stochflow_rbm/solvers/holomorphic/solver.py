"""Grows two independent networks in turn, until they meet the tolerance or the budget ends."""

import itertools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import attrs
import numpy as np
from threadpoolctl import threadpool_limits

from stochflow.errors import StochflowError
from stochflow_rbm.bar import ScaledBAR
from stochflow_rbm.checks import require_solvable, switch
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.holomorphic.network import RidgeTransform, Weights
from stochflow_rbm.solvers.holomorphic.training import ROUNDING, misfit, train

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 100
MAX_JACOBIAN = 100_000_000  # entries
GROWTH = 1.5
_PRODUCT = 10 * ROUNDING  # per coordinate: a residual that ridges cannot lower
_CORNERS = 3e-5  # the error left by singular corners, beyond the largest points
_USELESS = 0.6  # the relative error above which the calibration does not hold


class Fit(NamedTuple):
    """A trained network, and its BAR residual at fresh points."""

    transform: RidgeTransform
    residual: float


@attrs.frozen
class Holomorphic(Solver):
    """Learns the transforms with a network that leaves only the BAR to fit.

    With `cold_start` it knows nothing of the product form, and must find the means' sizes too.
    """

    cold_start: bool = False

    def __attrs_post_init__(self) -> None:
        switch("cold_start", self.cold_start)

    def share(self, rbm: "RBM") -> float:
        return 0.025 if np.diag(rbm.Sigma).all() else 0

    # The matrices are small: more threads would only wait for each other.
    @threadpool_limits.wrap(limits=1, user_api="blas")
    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> FittedLaw:
        for law in self.refinements(rbm, budget=budget, seed=seed):
            if law.mean().meets(rtol).all() and law.accuracy <= rtol:
                break
        return law

    def refinements(self, rbm: "RBM", *, budget: float, seed: int) -> Iterator[FittedLaw]:
        """Ever better laws, for as long as the budget lasts. There is at least one."""
        require_solvable("holomorphic", rbm.Sigma, MAX_DIMENSION)
        end, rng = time.thread_time() + budget, np.random.default_rng(seed)
        guess = _blind_guess(rbm) if self.cold_start else rbm.product_means
        fits = [_without_ridges(rbm, guess, rng, budget / 2)]
        if fits[0].residual <= _PRODUCT * rbm.dimension:
            yield _law(rbm, fits[0], [], _amplification(rbm, fits[0]) * fits[0].residual)
            return
        bar, bias = ScaledBAR.of(rbm, _corrected(guess, fits[0].transform.scale)), np.inf
        for count, fit in enumerate(_with_ridges(rbm, bar, rng, end)):
            best, second = fits = sorted([*fits, fit], key=lambda fit: fit.residual)[:2]
            if (count == 1 or (count and (fit is best or fit is second))) and second.residual < 1:
                bias = _amplification(rbm, best) * best.residual + _CORNERS
                if bias < _USELESS:
                    yield _law(rbm, best, [second], bias)
        if bias >= _USELESS:
            raise StochflowError(
                f"'holomorphic' found no usable fit (BAR residual {fits[0].residual:.2g}); raise "
                "the budget, check that the model is stable, or use the method 'auto'"
            )


def _judge(rbm: "RBM", bar: ScaledBAR, weights: Weights) -> Fit:
    """An unstable model can have a signed solution, so a fit with a negative mean is worthless."""
    transform = RidgeTransform(weights, bar.scale, rbm.push_rates)
    with np.errstate(all="ignore"):
        error = misfit(weights, bar) if (weights.mean() > 0).all() else np.inf
    return Fit(transform, error if error < 1 else np.inf)


def _without_ridges(rbm: "RBM", scale: np.ndarray, rng: np.random.Generator, seconds: float) -> Fit:
    """Independent gamma laws, fitted in units that move from `scale` to about the means.

    Units stay fixed within a fit. Points that follow a learnt scale drift to where φ_0 vanishes,
    and any law has a small residual there.
    """
    d, end, best = rbm.dimension, time.thread_time() + seconds, np.inf
    for _ in range(40):
        bar = ScaledBAR.of(rbm, scale)
        start, batch = Weights.independent(d), max(100, 4 * d)
        weights = train(start, bar, rng, steps=30, batch=batch, seconds=seconds / 4)
        change = np.nan_to_num(weights.mean(), nan=1).clip(0.25, 4)
        fit = _judge(rbm, bar, weights)
        error = fit.residual
        stalled = abs(np.log(change)).max() < 0.3 and error > 0.7 * best
        if stalled or error <= 2 * ROUNDING * d or time.thread_time() > end:
            break
        scale, best = scale * change, min(best, error)
    return fit


def _blind_guess(rbm: "RBM") -> np.ndarray:
    """How far each coordinate diffuses in one common time. It scales with the units."""
    deviation = np.sqrt(np.diag(rbm.Sigma))
    return deviation * np.exp(np.log(deviation / (abs(rbm.R) @ rbm.push_rates)).mean())


def _corrected(guess: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """`guess`, moved only where far from the rough fit, whose noise would disturb a fine one."""
    shift = np.log(fitted / guess)
    common = np.median(shift)
    return fitted / np.exp(common.clip(-1.2, 1.2) + (shift - common).clip(-0.7, 0.7))


def _with_ridges(rbm: "RBM", bar: ScaledBAR, rng: np.random.Generator, end: float) -> Iterator[Fit]:
    """At least two fits. Each continues the last but one, so neighbours are independent."""
    d, batch = rbm.dimension, int(np.clip(10 * rbm.dimension, 200, 400))
    chains, ridges, residuals = [Weights.independent(d)] * 2, d + 10, []
    for stage in itertools.count():
        began = time.thread_time()
        seconds = max(end - began, 0.2) * (0.9 if stage else 0.4)
        start = chains[stage % 2].grown(ridges, bar, rng)
        weights = train(start, bar, rng, steps=100 * (stage + 5), batch=batch, seconds=seconds)
        fit = _judge(rbm, bar, weights)
        yield fit
        chains[stage % 2] = weights if fit.residual < 1 else Weights.independent(d)
        ridges, now = round(GROWTH * ridges), time.thread_time()
        residuals.append(fit.residual)
        stalled = min(residuals[-3:]) > 0.8 * min(residuals[:-3], default=np.inf)
        too_large = end - now < now - began or 4 * batch * d * ridges > MAX_JACOBIAN
        if stage and (stalled or too_large):
            return


def _amplification(rbm: "RBM", fit: Fit) -> float:
    """A calibrated bound on the means' relative error, per unit of residual.

    The BAR pins down the workloads R⁻¹Z, so it grows where a mean is a small part of its workload.
    """
    mean = fit.transform.mean(rbm.product_means)
    workloads = np.diag(rbm.R) * (abs(np.linalg.inv(rbm.R)) @ mean)
    return 6 * float(np.clip((workloads / mean).max(), 1, 5))


def _law(rbm: "RBM", best: Fit, others: list[Fit], bias: float) -> FittedLaw:
    """`bias` stands for the error that fits share, and that their disagreement cannot show."""
    return FittedLaw(
        rbm,
        best.transform,
        "holomorphic",
        {"BAR residual": best.residual, "ridges": len(best.transform.weights.log_c)},
        companions=[fit.transform for fit in others],
        spread=2,
        stretch=bias / (1 - bias),
        tail_error=0.7 * bias,
        tail_power=0.5,
    )
