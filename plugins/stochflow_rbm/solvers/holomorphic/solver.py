"""Trains two independent networks side by side, in ever larger rounds, and corrects their mean."""

import functools
from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from stochflow.errors import StochflowError
from stochflow_rbm import checks, structure
from stochflow_rbm.bar import ScaledBAR
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.holomorphic.correction import Fit, amplification, corrected_law
from stochflow_rbm.solvers.holomorphic.network import RidgeTransform, Weights
from stochflow_rbm.solvers.holomorphic.plan import Plan, step_work
from stochflow_rbm.solvers.holomorphic.training import ROUNDING, compile_loops, misfit, train
from stochflow_rbm.work import Budget

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 100
PRODUCT = 10 * ROUNDING  # per coordinate: a residual that ridges cannot lower
PRODUCT_BIAS = 8  # the relative error of such a fit, per unit of its amplified residual
PRODUCT_STEPS, PRODUCT_ROUNDS = 30, 40  # of the fit without ridges, in ever better units

FIRST_EFFORT = 0.1
ALWAYS_AFFORDABLE = 0.5  # the work of a smallest round that is taken whatever the budget
LEAST_GROWTH, MOST_GROWTH = 2, 40  # of the effort, from one round to the next
ORDER = 0.5  # error bars shrink like this power of the effort
STALLED = 0.85  # a round that leaves more than this share of the error bar is the last


@attrs.frozen(eq=False)
class Holomorphic(Solver):
    """Learns the transforms with a network that leaves only the BAR to fit. Best on dense models.

    An adjoint solve corrects the means and the tail of `weights` · Z. The weights default to ones.
    With `cold_start` it knows nothing of the product form, and must find the means' sizes too.
    """

    cold_start: bool = False
    weights: ArrayLike | None = None

    def __attrs_post_init__(self) -> None:
        checks.switch("cold_start", self.cold_start)

    def share(self, rbm: "RBM") -> float:
        if not np.diag(rbm.Sigma).all():
            return 0
        if not structure.is_dense(rbm):
            return 0.05
        return float(np.interp(rbm.dimension, [8, 30], [0.09, 0.28]))

    # The matrices are small, so each core is better used for a network of its own.
    @threadpool_limits.wrap(limits=1, user_api="blas")
    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> StationaryLaw:
        checks.require_solvable("holomorphic", rbm.Sigma, MAX_DIMENSION)
        aim = checks.weight_vector(self.weights, rbm.dimension)
        compile_loops()
        rng, work = np.random.default_rng(seed), Budget(budget)
        guess = _blind_guess(rbm) if self.cold_start else rbm.product_means
        rough = _without_ridges(rbm, guess, rng, work)
        if rough.residual <= PRODUCT * rbm.dimension:
            law: StationaryLaw = _product_law(rbm, rough)
        else:
            bar = ScaledBAR.of(rbm, _corrected(guess, rough.transform.scale))
            law = _with_ridges(rbm, bar, aim, rtol, rng, work)
        law.evidence.update(work.evidence())
        return law


def _with_ridges(
    rbm: "RBM", bar: ScaledBAR, aim: np.ndarray, rtol: float, rng: np.random.Generator, work: Budget
) -> StationaryLaw:
    """The best law of some rounds. Each goes on from the networks of the last."""
    d, best, trouble = rbm.dimension, None, "the fits diverged"
    starts = [Weights.independent(d)] * 2
    first = _planned(d, FIRST_EFFORT, work)
    plan: Plan | None = first
    if first.work > max(work.seconds, ALWAYS_AFFORDABLE):
        plan, trouble = None, f"the smallest takes about {first.work:.2g} s"

    def trained(start: Weights, plan: Plan, rng: np.random.Generator) -> Fit:
        grown = start.grown(plan.ridges, bar, rng)
        weights = train(grown, bar, rng, steps=plan.steps, batch=plan.batch, budget=work)
        return _judged(rbm, bar, weights)

    while plan:
        pairs = zip(starts, rng.spawn(2), strict=True)
        fits = work.side_by_side([functools.partial(trained, w, plan, own) for w, own in pairs])
        work.spend(plan.work)
        if best and work.cut_short:
            break
        before = best.accuracy if best else np.inf
        try:
            if all(np.isfinite(fit.residual) for fit in fits):
                law = corrected_law(rbm, fits, aim, plan.tests, rng)
                best = law if law.accuracy <= before else best
        except StochflowError as error:
            trouble = str(error)
        if best and (best.accuracy <= rtol or best.accuracy > STALLED * before):
            break
        lowest = min(fit.residual for fit in fits)
        starts = [
            fit.transform.weights if fit.residual < 3 * lowest else Weights.independent(d)
            for fit in fits
        ]
        plan = _next_plan(plan, best.accuracy / rtol if best else 1, work)
    if best is None:
        raise work.refusal(
            f"'holomorphic' found no usable fit ({trouble}); raise the budget, check that the "
            "model is stable, or use the method 'auto'"
        )
    return best


def _planned(d: int, effort: float, work: Budget) -> Plan:
    """The plan for `effort`. If no larger round could follow it, it takes all that is left."""
    if (1 + 2 * LEAST_GROWTH) * Plan.of(d, effort).work > work.left:
        effort = np.inf
    return Plan.within(d, effort, work.left)


def _next_plan(last: Plan, excess: float, work: Budget) -> Plan | None:
    """A round that should shrink the error bars by the factor `excess`, if one is worth taking."""
    growth = min(LEAST_GROWTH * min(excess, 1e3) ** (1 / ORDER), MOST_GROWTH)
    plan = _planned(last.dimension, growth * last.effort, work)
    return plan if plan.effort >= LEAST_GROWTH * last.effort and not work.is_overdue() else None


def _judged(rbm: "RBM", bar: ScaledBAR, weights: Weights) -> Fit:
    """An unstable model can have a signed solution, so a fit with a negative mean is worthless."""
    transform = RidgeTransform(weights, bar.scale, rbm.push_rates)
    with np.errstate(all="ignore"):
        error = misfit(weights, bar) if (weights.mean() > 0).all() else np.inf
    return Fit(transform, error if error < 1 else np.inf)


def _without_ridges(rbm: "RBM", scale: np.ndarray, rng: np.random.Generator, work: Budget) -> Fit:
    """Independent gamma laws, fitted in units that move from `scale` to about the means.

    Units stay fixed within a fit. Points that follow a learnt scale drift to where φ_0 vanishes,
    and any law has a small residual there.
    """
    d, reserve, best = rbm.dimension, work.left / 2, np.inf
    start, batch = Weights.independent(d), max(100, 4 * d)
    for _ in range(PRODUCT_ROUNDS):
        bar = ScaledBAR.of(rbm, scale)
        weights = train(start, bar, rng, steps=PRODUCT_STEPS, batch=batch, budget=work)
        work.spend(1.5 * PRODUCT_STEPS * step_work(d, 0, batch))  # with the judging
        change = np.nan_to_num(weights.mean(), nan=1).clip(0.25, 4)
        fit = _judged(rbm, bar, weights)
        error = fit.residual
        stalled = abs(np.log(change)).max() < 0.3 and error > 0.7 * best
        if stalled or error <= 2 * ROUNDING * d or work.left < reserve or work.is_overdue():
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


def _product_law(rbm: "RBM", fit: Fit) -> FittedLaw:
    """A fit that solves the BAR to rounding, and leaves nothing to correct."""
    gain = amplification(rbm, fit.transform.mean(rbm.product_means)).max()
    bias = PRODUCT_BIAS * min(float(gain), 5) * fit.residual
    evidence: dict[str, float | str] = {"BAR residual": fit.residual, "ridges": 0}
    return FittedLaw(
        rbm,
        fit.transform,
        "holomorphic",
        evidence,
        stretch=bias,
        tail_error=0.7 * bias,
        tail_power=0.5,
    )
