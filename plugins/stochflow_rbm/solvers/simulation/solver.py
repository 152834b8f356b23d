"""Chooses the step and the length of the path, and runs longer ones until the error is small."""

import time
from typing import TYPE_CHECKING

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.simulation.law import SampledLaw
from stochflow_rbm.solvers.simulation.paths import STRIDE
from stochflow_rbm.solvers.simulation.recording import BATCHES, record

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 300
RELAXATIONS = 400
"""The least length of a path, in relaxation times. The step grows if it must to allow that."""


@attrs.frozen
class Simulation(Solver):
    """Simulates the process. It takes any stable model, also with Σ singular or Σ_jj = 0."""

    def share(self, rbm: "RBM") -> float:
        return 0.02

    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> SampledLaw:
        if rbm.dimension > MAX_DIMENSION:
            raise InputError(
                f"'simulation' takes at most {MAX_DIMENSION} coordinates, got {rbm.dimension}"
            )
        rng = np.random.default_rng(seed)
        record(rbm, 1.0, 1, rng, end=0)  # compiles the loop, which must not count as its speed
        end = time.thread_time() + budget
        means, strides = rbm.product_means, 8
        while True:
            began = time.thread_time()
            law = _run(rbm, means, strides, rng, end)
            if law.accuracy <= rtol:
                return law
            now = time.thread_time()
            affordable = (end - now) / (now - began)
            if affordable < 1.5:
                return law
            means = law.mean().value
            strides = round(strides * (6 if affordable > 18 else 0.9 * affordable))


def _run(
    rbm: "RBM", means: np.ndarray, strides: int, rng: np.random.Generator, end: float
) -> SampledLaw:
    """One path. The bias grows like the step h and the noise like 1 / √(N h), so h ∝ N^(−1/3)."""
    steps, variances, noisy = BATCHES * strides * STRIDE, np.diag(rbm.Sigma), rbm.Sigma.any(0)
    # Each workload R⁻¹Z drains at the rate m, which sets the slowest time scale.
    inverse, rates = np.linalg.inv(rbm.R), rbm.push_rates
    slow = (np.diag(inverse @ rbm.Sigma @ inverse.T) / rates + abs(inverse) @ means) / rates
    # A coordinate is quick if its noise crosses its range quickly, or its drift does.
    size = np.where(noisy, np.maximum(means, rbm.product_means / 2), np.inf)
    quick = 1 / (variances / size**2 + abs(rbm.mu) / (2 * size) + 1e-300)
    slowest = slow.max() or 1.0
    fastest = min(quick.min(), slowest)
    step = max(
        2.5 * fastest * (slowest / fastest / steps) ** (1 / 3), RELAXATIONS * slowest / steps
    )

    found = record(rbm, step, strides, rng, end)
    reach = np.maximum(found.averages[:, 0].mean(0), rbm.product_means)
    blur = 3 * reach * np.minimum(step / np.where(noisy, quick, fastest), 1) ** 2
    simulated = steps * len(found.averages) // BATCHES
    evidence: dict[str, float | str] = {"steps": simulated, "step": float(step)}
    law = SampledLaw(rbm, "simulation", evidence, *found, blur)
    evidence |= {"order": law.order, "relaxation times": float(simulated * step / slowest)}
    return law
