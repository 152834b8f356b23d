"""Ever finer fits, with more functions and higher ranks."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stochflow_rbm.evidence import defect
from stochflow_rbm.solvers.tensor.basis import Basis
from stochflow_rbm.solvers.tensor.generator import STIFF, Generator, Probes, stiffness
from stochflow_rbm.solvers.tensor.ordering import chain_order, is_line
from stochflow_rbm.solvers.tensor.train import Train
from stochflow_rbm.solvers.tensor.transform import Factor, TensorTransform

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

LEVELS = 8
GROWTH = 2.1
"""Of the cost, from one level to the next."""
AFRESH, ONWARD = [0.2, 0.35, 0.5, 0.65, 0.8, 1.0, 1.0], [0.9, 1.0]
"""The rank of each sweep as a fraction of the level's, from the weight alone or from a fit."""
POLISH = 0.0
"""In place of a fraction: a sweep that neither cuts nor adds functions."""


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
        self.is_stiff = stiffness(rbm) > STIFF
        self.best: Fit | None = None
        self.means = rbm.product_means
        self.variance = weights**2 @ self.means**2

    def __iter__(self) -> Iterator[Fit]:
        styles, cost, level = [PRODUCT], 0.0, 0.0
        while level <= LEVELS:
            # Go on in the style that served best, and try others only when it falters.
            enough = min(self.best_defect, 3e-3) if level == 1 else 2 * self.best_defect
            found: list[Fit] = []
            for count, style in enumerate(styles[: None if level == 1 else 2]):
                began = time.thread_time()
                if count and began + cost > self.deadline:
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
            step = _step((self.deadline - time.thread_time()) / cost)
            if step < 0.5:
                return
            if not level:
                styles, step = list(STYLES), 1
                if self.is_stiff:
                    styles.sort(key=lambda style: style != PRODUCT)
            level += step

    @property
    def best_defect(self) -> float:
        return self.best.defect if self.best else np.inf

    def _learn(self, fit: Fit) -> None:
        """Take the scales of later fits from this one, unless it is poor."""
        if fit.defect < min(2 * self.best_defect, 1):
            self.best, self.means = fit, fit.transform.mean(self.means)
            self.means = self.means.clip(0.3 * self.rbm.product_means)
            self.variance = self.weights @ fit.transform.covariance(self.means) @ self.weights

    def _fit(self, style: Style, level: float) -> Fit | None:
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
        sizes, s, damping = np.full(d, size), np.zeros(1, complex), style.damping
        if aimed := self._is_aimed():
            # The slowest coordinates make the far tail, so up to a fifth get more functions.
            slowness = (self.weights / rates / (self.weights / rates).max()) ** 2
            sizes = np.round(size * (1 + 0.6 * slowness / max(1, 5 * slowness.mean()))).astype(int)
            s, damping = self._frequencies(rates), damping * (1.4 if self.is_stiff else 1)
        bases = [Basis.graded(rates[j], sizes[j], top, speeds.max() / speeds[j]) for j in range(d)]
        generator = Generator(
            self.rbm, bases, Probes(s[:, None] * self.weights, damping, self.means)
        )

        # A long line takes many sweeps to settle. In a stiff web, a fit in other bases misleads.
        if self.best and self.best.style == style and d > 10 and (aimed or not self.is_stiff):
            guess, ramp = self.best.transform.factors, ONWARD
        else:
            guess = [Factor(j, bases[j], bases[j].moments[:1, :, None]) for j in self.order]
            ramp = AFRESH
        spare = [1.0, 1.0]
        if aimed:
            ramp, spare = [*ramp, POLISH], [1.0, POLISH]
            # The last sweep should run downstream, where later cores can make up for earlier ones.
            order = [factor.coordinate for factor in guess]
            pushes = (self.rbm.R != 0)[order][:, order]
            if (np.tril(pushes).sum() > np.triu(pushes).sum()) == len(ramp) % 2:
                guess = [factor.mirrored() for factor in guess[::-1]]
        best = None
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            train = Train(generator, guess, self.rng)
            for count, fraction in enumerate([*ramp, *spare], 1):
                began = time.thread_time()
                if fraction == POLISH:
                    train.sweep(round(2 * rank), 0)
                else:
                    train.sweep(round(fraction * rank), max(4, round(fraction * rank / 3.5)))
                late = 1.7 * time.thread_time() - 0.7 * began > self.deadline
                if late or (count >= len(ramp) and fraction == spare[-1]):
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

    def _is_aimed(self) -> bool:
        """Whether to aim at the far tail of the sum, which takes more than the means do.

        The sum along a line is far more concentrated than under the weight, so its tail needs
        interactions of high order, which the probe at 0 would damp. A sum of few terms does not.
        """
        terms = self.weights * self.means
        return self.is_line and (len(terms) > 10 or terms @ terms >= 6 * terms.max() ** 2)

    def _frequencies(self, rates: np.ndarray) -> np.ndarray:
        """The s at which exp(−s w·Z) is probed. Past half a rate, a probe has no finite norm."""
        width = np.sqrt(max(self.variance, (self.weights * self.means).max() ** 2))
        tilt = min(2 / width, 0.42 / (self.weights / rates).max())
        return np.r_[0, -tilt + 1j * np.array([0.3, 1.3, 2.3, 3.6]) / width]


def _step(repeats: float) -> float:
    """How many levels to rise, when time is left for the last one `repeats` times over.

    The last one or two steps are stretched or shrunk to use it all.
    """
    if repeats > 5:
        return 1 if repeats > 7.5 else 0.75
    return np.emath.logn(GROWTH, max(0.9 * repeats, 1))
