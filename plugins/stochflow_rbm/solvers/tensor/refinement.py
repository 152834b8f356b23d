"""Ever finer fits, with more functions and higher ranks."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stochflow_rbm.evidence import defect
from stochflow_rbm.solvers.tensor.basis import Basis
from stochflow_rbm.solvers.tensor.generator import Generator, Probes
from stochflow_rbm.solvers.tensor.ordering import chain_order, is_line
from stochflow_rbm.solvers.tensor.train import Train
from stochflow_rbm.solvers.tensor.transform import Factor, TensorTransform

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

LEVELS = 8
AFRESH, ONWARD = [0.2, 0.35, 0.5, 0.65, 0.8, 1.0, 1.0], [0.9, 1.0]
"""The rank of each sweep as a fraction of the level's, from the weight alone or from a fit."""


class Style(NamedTuple):
    """How to weigh the density: α_j is `steepness` / E Z_j, but at most `cap` product-form rates.

    Far from the product-form rate the sweeps lose their stability, above all in a stiff model.
    """

    name: str
    steepness: float
    cap: float
    damping: float


PRODUCT = Style("product", np.inf, 1.0, 0.35)
STYLES = (
    Style("light tails", 1.2, 1.3, 0.35),
    PRODUCT,
    Style("neutral", 0.9, 1.0, 0.2),
    Style("heavy tails", 0.55, 0.8, 0.15),
)


class Fit(NamedTuple):
    transform: TensorTransform
    defect: float
    style: Style


class Refinement:
    """Fits of one model until `deadline`, on the clock `time.thread_time`. Some may be poor.

    The ranks are spent on the tail of `weights` · Z.
    """

    def __init__(self, rbm: "RBM", weights: np.ndarray, deadline: float, seed: int) -> None:
        self.rbm, self.weights, self.deadline = rbm, weights, deadline
        self.rng, self.order = np.random.default_rng(seed), chain_order(rbm)
        self.is_line = is_line(rbm, self.order)
        self.best: Fit | None = None
        self.means = rbm.product_means
        self.variance = weights**2 @ self.means**2

    def __iter__(self) -> Iterator[Fit]:
        styles, cost = [PRODUCT], 0.0
        for level in range(LEVELS + 1):
            if level == 1:
                styles = list(STYLES)
            # Go on in the style that served best, and try others only when it falters.
            enough = min(self.best_defect, 3e-3) if level == 1 else 2 * self.best_defect
            found: list[Fit] = []
            for count, style in enumerate(styles[: None if level == 1 else 2]):
                began = time.thread_time()
                if began + (1 if count else 2) * cost > self.deadline:
                    break
                fit = self._fit(style, level)
                cost = time.thread_time() - began
                found += [fit] if fit else []
                if fit and fit.defect < enough:
                    break
            if not found and level:
                return
            found.sort(key=lambda fit: fit.defect)
            tried = [fit.style for fit in found]
            styles = tried[:1] + [style for style in styles if style not in tried] + tried[1:]
            for fit in found[:1]:
                self._learn(fit)
                yield fit

    @property
    def best_defect(self) -> float:
        return self.best.defect if self.best else np.inf

    def _learn(self, fit: Fit) -> None:
        """Take the scales of later fits from this one, unless it is poor."""
        if fit.defect < min(2 * self.best_defect, 1):
            self.best, self.means = fit, fit.transform.mean(self.means)
            self.means = self.means.clip(0.3 * self.rbm.product_means)
            self.variance = self.weights @ fit.transform.covariance(self.means) @ self.weights

    def _fit(self, style: Style, level: int) -> Fit | None:
        """The best iterate of the sweeps at one level, or nothing if they diverge."""
        # A line needs fine bases sooner than high ranks, and a web the opposite.
        d = len(self.order)
        finer, wider = (1.25 if d < 25 else 1.19, 1.3) if self.is_line else (1.16, 1.42)
        size, rank = round(11 * finer**level), 14 * wider**level
        if size * rank > 4500 or d * size * rank**2 > 2e7:  # keeps the memory below 2 GB
            return None
        top = np.exp(0.8 + (0.065 + 0.13 / d) * size)
        rates = np.minimum(style.steepness / self.means, style.cap / self.rbm.product_means)
        speeds = np.sqrt(np.diag(self.rbm.Sigma)) / self.means
        bases = [Basis.graded(rates[j], size, top, speeds.max() / speeds[j]) for j in range(d)]
        probes = Probes(self._frequencies(rates)[:, None] * self.weights, style.damping, self.means)
        generator = Generator(self.rbm, bases, probes)

        # A long line takes many sweeps to settle. In a stiff model, a fit in other bases misleads.
        if self.best and self.best.style == style and d > 10 and not generator.is_stiff:
            guess, ramp = self.best.transform.factors, ONWARD
        else:
            guess = [Factor(j, bases[j], bases[j].moments[:1, :, None]) for j in self.order]
            ramp = AFRESH
        best = None
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            train = Train(generator, guess, self.rng)
            for count, fraction in enumerate([*ramp, 1, 1], 1):
                train.sweep(round(fraction * rank), max(4, round(fraction * rank / 3.5)), 1e-12)
                late = time.thread_time() > self.deadline
                if count >= len(ramp) or late:
                    latest = self._judged(train.transform(), style)
                    # Of two that are about as good, the later one has had more sweeps.
                    if latest.defect < (2 * best.defect if best else np.inf):
                        best = latest
                    if late or (best and best.defect < 1.3 * self.best_defect):
                        break
        return best

    def _judged(self, found: TensorTransform, style: Style) -> Fit:
        mean = found.mean(self.means)
        return Fit(found, defect(self.rbm, mean, found.interior, found.faces), style)

    def _frequencies(self, rates: np.ndarray) -> np.ndarray:
        """The s at which exp(−s w·Z) is probed.

        The sum along a line is far more concentrated than under the weight, so its tail needs
        interactions of high order, which the probe at 0 would damp. A sum of few terms does not.
        """
        terms = self.weights * self.means
        if not self.is_line or terms @ terms < 6 * terms.max() ** 2:
            return np.zeros(1, complex)
        width = np.sqrt(max(self.variance, terms.max() ** 2))
        tilt = min(0.8 / width, 0.25 / (self.weights / rates).max())
        return np.r_[0, -tilt + 1j * np.array([0.3, 1.3, 2.3, 3.6]) / width]
