"""Refines the tensor train until its error bars meet the tolerance."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from stochflow_rbm import checks, structure
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.tensor.refinement import LONG, Fit, Refinement
from stochflow_rbm.work import Budget

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 200
TRUSTED = 0.1
"""The largest BAR defect at which the error bars were found to hold."""
CHECKING = 5e-7  # the work of the error bars, for each number in a train
ROUGH = 0.01
"""Above this rtol two fits will do. They can share an error by chance, so bars are wider."""


@attrs.frozen(eq=False)
class Tensor(Solver):
    """Solves the BAR as a linear system for a density of low rank. It is best on sparse models.

    Along a line of stations it goes on past `rtol`, until the tail of `weights` · Z is good to
    rtol down to P = 1e-3, and to 30 rtol at 1e-6, or 10 rtol past ten stations. The weights
    default to ones.
    """

    weights: ArrayLike | None = None

    def share(self, rbm: "RBM") -> float:
        if not np.diag(rbm.Sigma).all():
            return 0
        return 0.04 if structure.is_dense(rbm) else 0.57

    # The matrices are small: more threads would only wait for each other.
    @threadpool_limits.wrap(limits=1, user_api="blas")
    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> FittedLaw:
        checks.require_solvable("tensor", rbm.Sigma, MAX_DIMENSION)
        w = checks.weight_vector(self.weights, rbm.dimension)
        work, law = Budget(budget), None
        refinement = Refinement(rbm, w, work, seed)
        for law in laws(refinement):
            # No further level would fit, and the checks of a large fit take seconds.
            if not refinement.can_go_on:
                break
            work.spend(CHECKING * refinement.size)
            if (
                (len(law.companions) > 1 or rtol > ROUGH)
                and law.mean().meets(rtol).all()
                and (not refinement.is_line or _far_tail_meets(law, w, rtol))
                and law.accuracy <= rtol
            ):
                break
        if law is None:
            raise work.refusal(
                f"'tensor' did not converge within {budget:.3g} s; it fails where many coordinates "
                "rise and fall together. Raise the budget, or use 'simulation' or 'holomorphic'"
            )
        law.evidence.update(work.evidence())
        return law


def laws(refinement: Refinement) -> Iterator[FittedLaw]:
    """The law after each fit that is among the two best so far, until progress stalls."""
    fits: list[Fit] = []
    idle = 0
    for level, fit in enumerate(refinement):
        best = min([np.inf, *(other.defect for other in fits)])
        idle = 0 if fit.defect < min(best, 3 * TRUSTED) else idle + 1
        if fit.defect < 1:
            # The defect is noisy, so a finer fit must be clearly worse to be passed over.
            fits.insert(sum(fit.defect > 2 * other.defect for other in fits), fit)
            del fits[3:]
        if len(fits) > 1 and fits[0].defect < TRUSTED and any(fit is top for top in fits[:2]):
            yield _law(refinement.rbm, fits)
        if level and (idle > 2 or min(best, fit.defect) > 1):
            return


def _law(rbm: "RBM", fits: list[Fit]) -> FittedLaw:
    """The first fit, with error bars from its defect and from the others.

    The factors come from tests/benchmarks/rbm_calibration.py.
    """
    (best, *others), three = fits, len(fits) > 2
    mean, other = (fit.transform.mean(rbm.product_means) for fit in fits[:2])
    change = float(abs(other / mean - 1).max())
    evidence: dict[str, float | str] = {
        "BAR defect": best.defect,
        "change of the means under refinement": change,
        "rank": best.transform.rank,
        "weight": best.style.name,
    }
    return FittedLaw(
        rbm,
        best.transform,
        "tensor",
        evidence,
        companions=[fit.transform for fit in others],
        spread=[1.4, 0.1] if three else 2.4,
        stretch=(0.08 if three else 0.25) * change
        + (0.004 if three else 0.1) * best.defect
        + 1e-10,
        tail_error=0.02 * best.defect,
        tail_power=0.45,
    )


def _far_tail_meets(law: FittedLaw, w: np.ndarray, rtol: float) -> bool:
    deviation = np.sqrt(abs(w @ law.covariance().value @ w))
    tail = law.tail(w @ law.mean().value + deviation * np.arange(0, 14, 0.5), w)
    # The bars of a long line are closer to its errors, so they may grow less on the way to 1e-6.
    power = 1 / 3 if len(w) > LONG else 1 / 2
    allowed = rtol * np.maximum(tail.value, 1e-3**power * tail.value ** (1 - power))
    return bool((tail.error <= allowed)[tail.value > 1e-6].all())
