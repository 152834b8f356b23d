"""The sizes of a round of training and correction, and the work that it counts for."""

from typing import NamedTuple, Self

from stochflow_rbm.adjoint import regression

STEPS, BATCH, RIDGES, TESTS = 1000, 130, 36, 1900
"""The sizes at effort one, which gives means good to about 0.05% on a dense model with d = 8."""
LEAST_EFFORT, MOST_EFFORT = 0.02, 40.0
MAX_BATCH, MAX_TESTS = 260, 2800  # for the memory


class Plan(NamedTuple):
    """Two networks take `steps` steps on `batch` points, and the adjoint has `tests` points."""

    dimension: int
    effort: float
    steps: int
    batch: int
    ridges: int
    tests: int

    @classmethod
    def of(cls, d: int, effort: float) -> Self:
        """Sizes whose work is about proportional to `effort`."""
        size = min(1, (d / 6) ** 0.5)  # few coordinates have few corners
        return cls(
            d,
            effort,
            steps=round(STEPS * effort**0.55),
            batch=min(round((BATCH + d) * size**0.5 * effort**0.15), MAX_BATCH),
            ridges=round((RIDGES * size + d / 4) * effort**0.15),
            tests=min(round((TESTS + 25 * d) * size * effort**0.35), MAX_TESTS),
        )

    @classmethod
    def within(cls, d: int, effort: float, work: float) -> Self:
        """The plan for `effort`, or a smaller one that takes at most `work`, or the smallest."""
        effort = min(effort, MOST_EFFORT)
        while effort > LEAST_EFFORT and cls.of(d, effort).work > work:
            effort *= 0.95
        return cls.of(d, effort)

    @property
    def work(self) -> float:
        d = self.dimension
        training = self.steps * step_work(d, self.ridges, self.batch)
        return training + regression.work(d, self.tests) + _evaluation_work(self)


def step_work(d: int, ridges: int, batch: int) -> float:
    """The nominal seconds of a step: the Jacobian, its Gram matrix and the factorisation."""
    rows, weights = 2 * batch, d * (d + 2) + 2 * ridges * (d + 1)
    return 3.5e-4 + rows * weights * (1.6e-9 + 1.35e-11 * rows) + 1.2e-11 * rows**3


def _evaluation_work(plan: Plan) -> float:
    """Of the fits at the tests, and of the inversions."""
    return 0.08 + 5e-8 * (plan.tests + 6000) * plan.dimension * plan.ridges
