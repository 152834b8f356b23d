"""Ever finer fits, with more functions and higher ranks.

The sequence follows from the model and the seed. A budget only decides where it ends.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stochflow_rbm.evidence import defect
from stochflow_rbm.ordering import chain_order, is_line
from stochflow_rbm.solvers.tensor.basis import Basis
from stochflow_rbm.solvers.tensor.generator import STIFF, Generator, Probes, stiffness
from stochflow_rbm.solvers.tensor.levels import (
    AFRESH,
    LEVELS,
    LINE,
    ONWARD,
    PRODUCT,
    STYLES,
    WEB,
    WORK_GROWTH,
    Level,
    Style,
    Sweep,
)
from stochflow_rbm.solvers.tensor.train import Train
from stochflow_rbm.solvers.tensor.transform import Factor, TensorTransform
from stochflow_rbm.work import Budget

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

# When a fit is good enough. These and the constants below were tuned with those of `levels`.
NOISE = 2.0  # defects within this factor are about as good, and the finer fit is preferred
GOOD_STYLE = 3e-3  # a defect at level 1 that ends the search among the styles
LEAST_MEAN = 0.3  # of the product form's, in the scales of later fits

# Aiming at the far tail of a sum along a line.
LONG, MANY_TERMS = 10, 6  # coordinates, and terms of the largest one's variance
STIFF_DAMPING = 1.4
TILT, MOST_TILT = 2.0, 0.42  # in deviations of the sum, and in rates: half of one has no norm
FREQUENCIES = 0.3, 1.3, 2.3, 3.6  # in deviations of the sum

SIDE_BY_SIDE = 0.5
"""The work of a fit from which two run at once. Smaller ones would queue for the interpreter."""


class Fit(NamedTuple):
    transform: TensorTransform
    defect: float
    style: Style


class Attempt(NamedTuple):
    """The best iterate of some sweeps, unless they diverged, and the work that they took."""

    fit: Fit | None
    work: float


class Refinement:
    """Fits of one model, one for each level, for as long as `budget` lasts. Some may be poor.

    The ranks are spent on the tail of `weights` · Z.
    """

    def __init__(self, rbm: "RBM", weights: np.ndarray, budget: Budget, seed: int) -> None:
        self.rbm, self.weights, self.budget = rbm, weights, budget
        self.rng, self.order = np.random.default_rng(seed), chain_order(rbm)
        self.is_line = is_line(rbm, self.order)
        self.is_long_line = self.is_line and rbm.dimension > LONG
        self.is_stiff = stiffness(rbm) > STIFF
        self.best: Fit | None = None
        self.means = rbm.product_means
        self.variance = weights**2 @ self.means**2
        self.last_work = 0.0

    def __iter__(self) -> Iterator[Fit]:
        styles = sorted(STYLES, key=lambda style: self.is_stiff and style != PRODUCT)
        for number in range(LEVELS):
            is_last = number > 1 and WORK_GROWTH * self.last_work > self.budget.left
            # Half a step up the ladder uses what a whole one would leave idle.
            level = Level.of(
                number - is_last / 2, self.rbm.dimension, LINE if self.is_line else WEB
            )
            if not level.fits_in_memory or (number and not self.can_go_on):
                return
            # Go on in the style that served best, and try others only when it falters.
            if number == 0:
                found = self._try(level, [PRODUCT], np.inf)
            elif number == 1:
                found = self._try(level, styles, min(self.best_defect, GOOD_STYLE))
            else:
                # On a long line another style would start afresh, at several times the work.
                second = styles[0 if self.is_long_line else 1]
                found = self._try(level, [styles[0], second], NOISE * self.best_defect)
            if found:
                self._learn(found[0])
                yield found[0]
            if number:
                tried = list(dict.fromkeys(fit.style for fit in found))
                styles = tried[:1] + [style for style in styles if style not in tried] + tried[1:]
            if is_last or (number and not found):
                return

    @property
    def can_go_on(self) -> bool:
        """Whether the budget has room for a finer fit."""
        return (
            WORK_GROWTH**0.5 * self.last_work <= self.budget.left and not self.budget.is_overdue()
        )

    @property
    def size(self) -> int:
        """The numbers in the best train so far."""
        return self.best.transform.size if self.best else 0

    @property
    def best_defect(self) -> float:
        return self.best.defect if self.best else np.inf

    def _try(self, level: Level, styles: list[Style], enough: float) -> list[Fit]:
        """Fits in one style after another, until a defect is below `enough`. The best is first."""
        if self.is_stiff and self.is_long_line:
            styles = [PRODUCT] * 2  # the only stable one here, and its sweeps can fail by chance
        at_once, found = 2 if WORK_GROWTH * self.last_work > SIDE_BY_SIDE else 1, []
        for first in range(0, len(styles), at_once):
            if first and (self.last_work > self.budget.left or self.budget.is_overdue()):
                break
            turn = styles[first : first + at_once]
            pairs = zip(turn, self.rng.spawn(len(turn)), strict=True)
            jobs = [functools.partial(self._attempt, level, *pair) for pair in pairs]
            attempts = self.budget.side_by_side(jobs)
            self.last_work = max(attempt.work for attempt in attempts)
            self.budget.spend(self.last_work)
            found += [attempt.fit for attempt in attempts if attempt.fit]
            if any(fit.defect < enough for fit in found):
                break
        return sorted(found, key=lambda fit: fit.defect)

    def _learn(self, fit: Fit) -> None:
        """Take the scales of later fits from this one, unless it is poor."""
        if fit.defect < min(NOISE * self.best_defect, 1):
            self.best, self.means = fit, fit.transform.mean(self.means)
            self.means = self.means.clip(LEAST_MEAN * self.rbm.product_means)
            self.variance = self.weights @ fit.transform.covariance(self.means) @ self.weights

    def _attempt(self, level: Level, style: Style, rng: np.random.Generator) -> Attempt:
        """The planned sweeps, and two more if they end no better than the last level did."""
        generator = self._generator(level, style)
        guess, planned = self._start(level, style, generator.bases)
        best, train = None, None
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            train = Train(generator, guess, rng)
            for sweeps in planned, [level.sweep(), planned[-1]]:
                for sweep in sweeps:
                    if not self.budget.is_overdue():
                        train.sweep(*sweep)
                latest = self._judged(train.transform(), style)
                if latest.defect < (NOISE * best.defect if best else np.inf):
                    best = latest
                gained = best is not None and best.defect < self.best_defect
                if gained or self.budget.cut_short or train.work > self.budget.left:
                    break
        return Attempt(best, train.work if train else 0.0)

    def _generator(self, level: Level, style: Style) -> Generator:
        rates = np.minimum(style.steepness / self.means, style.cap / self.rbm.product_means)
        speeds = np.sqrt(np.diag(self.rbm.Sigma)) / self.means
        sizes, s, damping = np.full(len(rates), level.size), np.zeros(1, complex), style.damping
        if self._is_aimed():
            sizes, s = level.sizes(self.weights / rates), self._frequencies(rates)
            damping *= STIFF_DAMPING if self.is_stiff else 1
        bases = [
            Basis.graded(rate, size, level.last_node, speeds.max() / speed)
            for rate, size, speed in zip(rates, sizes, speeds, strict=True)
        ]
        return Generator(self.rbm, bases, Probes(s[:, None] * self.weights, damping, self.means))

    def _start(
        self, level: Level, style: Style, bases: list[Basis]
    ) -> tuple[list[Factor], list[Sweep]]:
        """The first guess, and the sweeps that are planned from it."""
        aimed = self._is_aimed()
        # A long line takes many sweeps to settle. In a stiff web, a fit in other bases misleads.
        onward = len(bases) > LONG and (aimed or not self.is_stiff)
        if self.best and self.best.style == style and onward:
            guess, sweeps = self.best.transform.factors, [*map(level.sweep, ONWARD)]
        else:
            guess = [Factor(j, bases[j], bases[j].moments[:1, :, None]) for j in self.order]
            sweeps = [*map(level.sweep, AFRESH)]
        if aimed:
            sweeps.append(level.polish)
            # The last sweep should run downstream, where later cores can make up for earlier ones.
            order = [factor.coordinate for factor in guess]
            pushes = (self.rbm.R != 0)[order][:, order]
            if (np.tril(pushes).sum() > np.triu(pushes).sum()) == len(sweeps) % 2:
                guess = [factor.mirrored() for factor in guess[::-1]]
        return guess, sweeps

    def _judged(self, found: TensorTransform, style: Style) -> Fit:
        mean = found.mean(self.means)
        return Fit(found, defect(self.rbm, mean, found.interior, found.faces), style)

    def _is_aimed(self) -> bool:
        """Whether to aim at the far tail of the sum, which takes more than the means do.

        The sum along a line is far more concentrated than under the weight, so its tail needs
        interactions of high order, which the probe at 0 would damp. A sum of few terms does not.
        """
        terms = self.weights * self.means
        return self.is_line and (
            len(terms) > LONG or terms @ terms >= MANY_TERMS * terms.max() ** 2
        )

    def _frequencies(self, rates: np.ndarray) -> np.ndarray:
        """The s at which exp(−s w·Z) is probed."""
        width = np.sqrt(max(self.variance, (self.weights * self.means).max() ** 2))
        tilt = min(TILT / width, MOST_TILT / (self.weights / rates).max())
        return np.r_[0, -tilt + 1j * np.array(FREQUENCIES) / width]
