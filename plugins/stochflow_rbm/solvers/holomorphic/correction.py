"""The law of two fits: their average, corrected by one adjoint solve, and its error bars."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from stochflow.errors import StochflowError
from stochflow_rbm import structure
from stochflow_rbm.adjoint import points
from stochflow_rbm.adjoint.regression import Regression
from stochflow_rbm.bar import ScaledBAR
from stochflow_rbm.laws.corrected import CorrectedLaw
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.solvers.holomorphic.network import RidgeTransform
from stochflow_rbm.work import side_by_side

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

LOGITS = -3.5, 7.5
"""The tail is corrected between the quantiles at these log-odds: P from 0.97 to 0.0006."""
KNOTS, SERIES_TERMS = 64, 128
LEAST_CANCELLATION, MOST_AMPLIFICATION = 0.3, 40
USELESS = 0.3
"""The relative error of the fits above which the calibration does not hold."""


class Factors(NamedTuple):
    """An error bar is the sum of these multiples, relative to the answer."""

    deviation: float  # of the regression's standard deviation
    disagreement: float  # of the gap between the two corrected fits
    residual: float  # of the BAR residual
    floor: float  # for the singular corners beyond the largest test


# These come from the set `calibration` of tests/benchmarks/rbm_calibration.py.
MEANS = Factors(2.5, 1.2, 0.2, 3e-5)
QUANTILES = Factors(1.0, 0.7, 1.0, 5e-5)
# The uncorrected answers have the terms of a `FittedLaw`. The first two are per unit of residual.
STRETCH, TAIL_ERROR, TAIL_POWER, SPREAD = 0.7, 1.2, 0.45, 2.5


class Fit(NamedTuple):
    """A trained network, and its BAR residual at fresh points."""

    transform: RidgeTransform
    residual: float


class Measured(NamedTuple):
    """What the adjoint finds of the means and of the quantiles at the `knots`, in that order."""

    knots: np.ndarray
    density: np.ndarray  # of the sum, at the knots
    error: np.ndarray  # of the average fit, relative
    deviation: np.ndarray
    disagreement: np.ndarray


def corrected_law(
    rbm: "RBM", fits: list[Fit], aim: np.ndarray, tests: int, rng: np.random.Generator
) -> CorrectedLaw:
    """The law of two fits in the same units, with the tail of `aim` · Z corrected."""
    return _law(rbm, fits, aim, _measure(rbm, fits, aim, tests, rng))


def amplification(rbm: "RBM", means: np.ndarray) -> np.ndarray:
    """The BAR pins down the workloads R⁻¹Z, so errors grow where a mean is a small part of one."""
    workloads = np.diag(rbm.R) * (abs(np.linalg.inv(rbm.R)) @ means)
    return np.clip(workloads / means, 1, MOST_AMPLIFICATION)


def _cancellation(rbm: "RBM", aim: np.ndarray) -> float:
    """The loss weighs the noise of each term, so errors grow where that cancels in the sum."""
    ratio = aim**2 @ np.diag(rbm.Sigma) / (aim @ rbm.Sigma @ aim + 1e-300)
    return float(np.clip(ratio, LEAST_CANCELLATION, MOST_AMPLIFICATION))


def _average(rbm: "RBM", fits: list[Fit]) -> FittedLaw:
    one, other = (fit.transform for fit in fits)
    average = attrs.evolve(one, weights=one.weights.averaged(other.weights))
    return FittedLaw(rbm, average, "holomorphic", companions=[one], spread=SPREAD, stretch=1e-4)


def _measure(
    rbm: "RBM", fits: list[Fit], aim: np.ndarray, count: int, rng: np.random.Generator
) -> Measured:
    law, d = _average(rbm, fits), rbm.dimension
    unit, total = law.mean().value, law.of_sum(aim)
    low, high = total.quantile(expit(LOGITS)).value
    knots = np.geomspace(low, high, KNOTS)
    density = total.density(knots).value
    if not (low < high and (density > 0).all()):
        raise StochflowError("the fitted tail does not decrease")

    tests = points.tests(ScaledBAR.of(rbm, unit), count, aim * unit / high, rng)
    answers = points.joined([points.means(d), points.distribution(aim * unit, knots, SERIES_TERMS)])

    def evaluate(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        """Its residuals, and its own answers."""
        alone, theta = FittedLaw(rbm, fit.transform, ""), tests.x / unit
        phi = np.column_stack(
            [alone.laplace(theta), alone.boundary_laplace(theta) / rbm.push_rates]
        )
        residuals = (tests.terms * phi).sum(1) * tests.x.any(1)  # its masses are right
        return residuals, (answers.coefficients @ alone.laplace(answers.x / unit)).real

    (r_one, one), (r_other, other) = side_by_side([functools.partial(evaluate, f) for f in fits])
    columns = np.column_stack([(r_one + r_other) / 2, r_one - r_other])
    errors, deviations = Regression.of(tests, answers, structure.crowding(rbm)).errors(columns)
    relative = np.r_[np.ones(d), -1 / (knots * density)]
    gap = abs((one - other - errors[:, 1]) * relative)
    return Measured(knots, density, errors[:, 0] * relative, deviations[:, 0] * abs(relative), gap)


def _law(rbm: "RBM", fits: list[Fit], aim: np.ndarray, measured: Measured) -> CorrectedLaw:
    d, residual = rbm.dimension, max(fit.residual for fit in fits)
    average = _average(rbm, fits)
    means, knots = average.mean().value, measured.knots
    mean_bars = _bars(MEANS, measured, slice(d), residual * amplification(rbm, means))
    quantile_bars = _bars(QUANTILES, measured, slice(d, None), residual * _cancellation(rbm, aim))
    stretch = (abs(measured.error[:d]) + mean_bars).max() + STRETCH * residual
    if not stretch < USELESS:
        raise StochflowError(f"the means may be off by {stretch:.0%}")

    # Where the regression knows little, as in far tails, its correction is mostly left out.
    shift = measured.error[d:] / (1 + (quantile_bars / (2 * stretch)) ** 4)
    quantile_bars += abs(shift - measured.error[d:])
    evidence: dict[str, float | str] = {
        "BAR residual": residual,
        "correction of the means": float(abs(measured.error[:d]).max()),
        "ridges": len(fits[0].transform.weights.log_c),
    }
    fit = attrs.evolve(
        average,
        evidence=evidence,
        stretch=stretch,
        tail_error=TAIL_ERROR * residual,
        tail_power=TAIL_POWER,
    )
    return CorrectedLaw(
        rbm,
        "holomorphic",
        evidence,
        fit,
        means=means * (1 - measured.error[:d]),
        mean_errors=means * mean_bars,
        aim=aim,
        fitted=knots,
        corrected=np.maximum.accumulate(knots * np.exp(-shift)),
        quantile_errors=knots * quantile_bars,
        tail_errors=knots * quantile_bars * measured.density,
    )


def _bars(factors: Factors, measured: Measured, which: slice, residual: ArrayLike) -> np.ndarray:
    """Relative error bars. One gap may vanish by chance, so all lend it their typical size."""
    deviation, gap = measured.deviation[which], measured.disagreement[which]
    typical_gap = deviation * np.sqrt(np.mean((gap / (deviation + 1e-300)) ** 2))
    return (
        factors.deviation * deviation
        + factors.disagreement * np.minimum(typical_gap, gap.max())
        + factors.residual * np.asarray(residual)
        + factors.floor
    )
