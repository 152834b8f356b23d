"""The law of simulated paths: control variates, extrapolation to step zero, and batch means."""

import functools
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from stochflow.registry import component
from stochflow.transforms import Estimate
from stochflow_rbm import checks
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.solvers.simulation.lanes import LANES
from stochflow_rbm.solvers.simulation.paths import LEVELS, RATIO

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

_STUDENT = 4.0  # exceeded with probability 0.0004 at 31 degrees of freedom
_FIT_RTOL, _FIT_BUDGET = 3e-3, 40.0  # of the fit that sensitivities come from


@attrs.frozen(eq=False, repr=False, slots=False)
class SampledLaw(StationaryLaw):
    """The arrays are those of a `Record`. `blur`, `[d]`, is the error of each Z_j from motion
    faster than all three steps, which no comparison between them can reveal."""

    name = "sampled"
    is_smooth = False

    rbm: "RBM"
    method: str
    evidence: dict[str, float | str]
    averages: np.ndarray
    controls: np.ndarray
    samples: np.ndarray
    pushed: np.ndarray
    blur: np.ndarray
    # Files from before these were recorded lack them.
    slack: np.ndarray | None = attrs.field(default=None, kw_only=True)
    counts: np.ndarray | None = attrs.field(default=None, kw_only=True)
    aim: np.ndarray | None = attrs.field(default=None, kw_only=True)

    def laplace(self, theta: ArrayLike) -> np.ndarray:
        theta = checks.transform_points(theta, self.rbm.dimension)
        samples = self.samples[:, : self.pushed.shape[1]].reshape(-1, LEVELS, self.rbm.dimension)
        values = [
            _extrapolated(*(np.exp(-samples[:, level] @ point).mean() for level in (0, 1)))
            for point in theta.reshape(-1, self.rbm.dimension)
        ]
        return np.reshape(values, theta.shape[:-1])

    def boundary_laplace(self, theta: ArrayLike) -> np.ndarray:
        theta, faces = checks.transform_points(theta, self.rbm.dimension), []
        for k, rate in enumerate(self.rbm.push_rates):
            hit = self.pushed[..., k] > 0
            points, mass = self.samples[:, : hit.shape[1], 0][hit], self.pushed[..., k][hit]
            points[:, k] = 0
            values = [np.exp(-points @ point) @ mass for point in theta.reshape(-1, len(points.T))]
            faces.append(rate * np.array(values) / mass.sum(dtype=float))
        return np.transpose(faces).reshape(theta.shape)

    def mean(self) -> Estimate:
        value, noise, bias = self.limit_of_means
        return Estimate(value.clip(0), noise + bias + self.blur)

    def covariance(self) -> Estimate:
        centred = (self.samples - self.averages.mean(0).astype(np.float32)).swapaxes(1, 2)
        rows = [
            self._estimate(np.einsum("bln,blnk->blk", column, centred) / centred.shape[2])
            for column in np.moveaxis(centred, -1, 0)
        ]
        value, error = np.array([(row.value, row.error) for row in rows]).swapaxes(0, 1)
        spread = np.sqrt(abs(np.diag(value)))
        blur = np.outer(spread + 2 * self.blur, spread + 2 * self.blur) - np.outer(spread, spread)
        return Estimate((value + value.T) / 2, np.maximum(error, error.T) + blur)

    def tail(self, t: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        t, w = checks.thresholds(t), checks.weight_vector(weights, self.rbm.dimension)
        grid, tail = self._tail_curve(w)
        return Estimate(*(np.interp(t, grid, part) for part in (tail.value, tail.error)))

    def quantile(self, q: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        q, w = checks.levels(q), checks.weight_vector(weights, self.rbm.dimension)
        grid, tail = self._tail_curve(w)
        above = np.minimum.accumulate(tail.value + tail.error)
        below = np.maximum.accumulate((tail.value - tail.error)[::-1])[::-1]
        value, low = (np.interp(q - 1, -curve, grid) for curve in (tail.value, below))
        high = np.interp(q - 1, -above, grid, right=np.inf)
        return Estimate(value, np.maximum(abs(high - value), abs(value - low)))

    def differentiable(self) -> StationaryLaw:
        """The adjoint would amplify a sample's noise, so the model is solved again by a fit."""
        return self._fit

    @functools.cached_property
    def _fit(self) -> StationaryLaw:
        solver = component("rbm-solver", "auto")(["holomorphic", "tensor"])
        return solver.solve(self.rbm, rtol=_FIT_RTOL, budget=_FIT_BUDGET, seed=0)

    def state(self) -> dict[str, Any]:
        names = "averages", "controls", "samples", "pushed", "blur", "slack", "counts", "aim"
        return {name: getattr(self, name) for name in names}

    @functools.cached_property
    def limit_of_means(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means, their noise and their bias.

        Itô's formula for Z_j² gives a second estimate, the average less the slack. It has the same
        limit, and where R is nearly symmetric a far smaller bias. It is taken if the levels then
        agree five times better.
        """
        if self.slack is None:
            return self.limit(self.averages)
        options, size = (self.averages, self.averages - self.slack), self.averages.mean((0, 1))
        plain, tight = (abs(np.diff(a.mean(0), axis=0) / (size + 1e-300)).sum() for a in options)
        return self.limit(options[bool(5 * tight < plain)])

    @functools.cached_property
    def _predictors(self) -> list[np.ndarray]:
        """For each half of the paths, the map from its values to what the controls explain in the
        other half. Coefficients fitted on the same half would hide some of the variance."""
        halves = np.split(self.controls / (self.controls.std(0) + 1e-300), 2)
        return [
            other @ np.linalg.pinv(own - own.mean(0), rtol=1e-5)
            for own, other in zip(halves, halves[::-1], strict=True)
        ]

    def _group_means(self, values: np.ndarray) -> np.ndarray:
        """`[batches, m]` → `[LANES, m]`, with control variates where they lower the variance."""
        halves = zip(self._predictors, np.split(values, 2), strict=True)
        explained = np.concatenate([predictor @ half for predictor, half in halves][::-1])
        plain, controlled = (
            part.reshape(LANES, -1, values.shape[1]).mean(1)
            for part in (values, values - explained)
        )
        return np.where(controlled.std(0) < 0.8 * plain.std(0), controlled, plain)

    def limit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The limit at step zero of batch averages `[batches, LEVELS, m]`, its noise and its bias.

        Extrapolation removes the term in h. A term in hᵖ with p ≥ ½, as corners bring, leaves less
        than the disagreement with the extrapolation from the two coarser steps. A share of the
        extrapolation itself guards against terms that cancel there.
        """
        fine, middle, coarse = np.moveaxis(values.astype(float, copy=False), 1, 0)
        best, second = _extrapolated(fine, middle), _extrapolated(middle.mean(0), coarse.mean(0))
        groups = self._group_means(best)
        bias = abs(best.mean(0) - second) + 0.3 * abs((best - fine).mean(0))
        return groups.mean(0), _STUDENT * groups.std(0, ddof=1) / LANES**0.5, bias

    def _estimate(self, values: np.ndarray) -> Estimate:
        value, noise, bias = self.limit(values)
        return Estimate(value, noise + bias)

    def histogram(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A grid of m points from 0, and the counts of w·Z below, between and above them.

        The sum that the run aimed at was counted at every stride, and others only in the samples.
        """
        size = None if self.aim is None else checks.multiple_of(self.aim, w)
        if size and self.counts is not None:
            bins, used = self.counts.shape[-1], np.flatnonzero(self.counts.any((0, 1)))[-1]
            edges = np.arange(min(used + 2, bins))
            counts = np.insert(self.counts[..., : len(edges)], 0, 0, axis=-1)
            return size * edges / (bins - edges), counts
        sums, batches = self.samples @ w, len(self.samples)
        grid = np.unique([0, *np.quantile(sums[..., 0], expit(np.linspace(-12, 14, 521)))])
        grid = np.union1d(grid, np.linspace(0, grid[-1], 50))
        cells = np.arange(batches * LEVELS).reshape(batches, 1, LEVELS) * (len(grid) + 1)
        bins = (cells + np.searchsorted(grid, sums)).ravel()
        counts = np.bincount(bins, minlength=cells.size * (len(grid) + 1))
        return grid, counts.reshape(batches, LEVELS, -1)

    def _tail_curve(self, w: np.ndarray) -> tuple[np.ndarray, Estimate]:
        """P(w·Z > t) on a grid that is fine enough to interpolate."""
        grid, counts = self.histogram(w)
        sums, count = self.samples[:, :, 0] @ w, counts[0, 0].sum()
        found = self._estimate(1 - counts.cumsum(-1)[..., :-1] / count)
        value = np.minimum.accumulate(found.value.clip(0, 1))

        # Groups that never saw a rare event all agree, so count the independent samples too.
        between = sums.reshape(LANES, -1).mean(1).var() / LANES
        unseen = 8 * max(between / (sums.var() + 1e-300), 1 / (count * len(counts)))
        # Steps displace the law, which extrapolation undoes only where t exceeds the displacement.
        fine, middle, _ = self.averages.mean(0) @ w + 1e-300
        displaced = abs(middle - fine) / (RATIO - 1) + w @ self.limit_of_means[2] / 2 + 1e-300
        shift = w @ self.blur * (1 + grid / fine) + 2 * displaced**2 / (displaced + grid)
        blur = [abs(np.interp(grid + sign * shift, grid, value) - value) for sign in (-1, 1)]
        # A straight line between two points of the grid misses the curve's bend.
        bend = abs(np.diff(np.diff(value, append=0), prepend=0)) / 8
        error = found.error + abs(value - found.value) + unseen + np.max(blur, axis=0) + bend
        return grid, Estimate(value, np.minimum(error, 1))


def _extrapolated(fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    return fine + (fine - coarse) / (RATIO - 1)
