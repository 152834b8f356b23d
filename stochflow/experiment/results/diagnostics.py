"""Whether Markov chains can be trusted: rank-normalised R-hat, effective sizes and divergences.

The estimators are the same as ArviZ's.
"""

import warnings

import attrs
import numpy as np
from scipy import fft, special, stats

from stochflow.errors import AccuracyWarning
from stochflow.experiment.results.angles import linearised
from stochflow.experiment.results.posterior import Posterior
from stochflow.io.tables import table

_LARGEST_R_HAT, _LEAST_ESS = 1.01, 400
_DIVERGENT_SHARE = 2e-3  # of the draws
_TAILS = (0.05, 0.95)
_SHOWN = 30


@attrs.frozen(eq=False, repr=False)
class Diagnostics:
    """Each array has the shape of one draw. `divergences` is `None` if they were not counted."""

    name: str
    chains: int
    draws: int
    mean: np.ndarray
    sd: np.ndarray
    standard_error: np.ndarray
    """The Monte Carlo error of the mean."""
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    divergences: int | None
    _walled: bool = False

    @property
    def problems(self) -> list[str]:
        """What speaks against these draws, each with its remedy."""
        found, ess = [], np.minimum(self.ess_bulk, self.ess_tail)
        if fault := too_divergent(self.divergences or 0, self.chains * self.draws, self._walled):
            found.append(fault)
        if (worst := self.r_hat.max()) > _LARGEST_R_HAT:
            found.append(
                f"the chains have not mixed: R-hat is {worst:.3f} for "
                f"{self._label(self.r_hat.argmax())}, above {_LARGEST_R_HAT}; run longer, or use "
                "dynamics.Tempering if the target has several modes"
            )
        if ess.min() < _LEAST_ESS:
            found.append(
                f"the draws of {self._label(ess.argmin())} are worth only {ess.min():.0f} "
                f"independent ones, fewer than {_LEAST_ESS}; run longer, or use more chains"
            )
        return found

    @property
    def ok(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    def _label(self, position: int | np.intp) -> str:
        index = [int(k) for k in np.unravel_index(position, self.mean.shape)]
        return f"{self.name}{index or ''}"

    def __repr__(self) -> str:
        formats = {"mean": ".5g", "sd": ".4g", "standard_error": ".2g", "r_hat": ".4f"}
        formats |= {"ess_bulk": ".0f", "ess_tail": ".0f"}
        rows = [
            [self._label(k), *(f"{getattr(self, c).flat[k]:{f}}" for c, f in formats.items())]
            for k in range(min(self.mean.size, _SHOWN))
        ]
        more = [f"... and {self.mean.size - _SHOWN} more"] * (self.mean.size > _SHOWN)
        counted = "" if self.divergences is None else f", {self.divergences:,} divergences"
        verdict = [f"Warning: {problem}." for problem in self.problems] or ["No problem found."]
        size = f"{self.chains:,} chains of {self.draws:,} draws{counted}"
        return "\n".join([table(["", *formats], rows), *more, size, *verdict])


def too_divergent(divergences: int, draws: int, walled: bool) -> str | None:
    """The fault, if so many divergences mean that part of the target is out of reach."""
    if divergences <= _DIVERGENT_SHARE * draws:
        return None
    remedy = "reparametrise the model, as by a non-centred form, or raise HMC's acceptance"
    if walled:
        remedy = (
            "if the density vanishes or is infinite at a wall, drop the Box and sample the log of "
            "a coordinate with one wall, or the logit of one with two, subtracting the log "
            f"Jacobian from the potential; otherwise {remedy}"
        )
    return (
        f"{divergences:,} trajectories diverged in {draws:,} draws, so the chains miss a region "
        f"that is too narrow for their step; {remedy}"
    )


def diagnose(chains: Posterior) -> Diagnostics:
    """The diagnostics of each coordinate, and a warning if they show a problem."""
    count, length, *shape = chains.draws.shape
    columns = np.moveaxis(chains.draws.reshape(count, length, -1), -1, 0)
    rows = np.array([_of_one(np.ascontiguousarray(x, float), chains.period) for x in columns])
    mean, sd, error, r_hat, bulk, tail = (column.reshape(shape) for column in rows.T)
    divergences = None if chains.divergences is None else int(chains.divergences.sum())
    found = Diagnostics(
        chains.name, count, length, mean, sd, error, r_hat, bulk, tail, divergences, chains.walled
    )
    if found.problems:
        warnings.warn(". Also, ".join(found.problems), AccuracyWarning, stacklevel=3)
    return found


def _of_one(x: np.ndarray, period: float | None) -> tuple[float, ...]:
    """For `[chain, draw]`. Each chain is cut in two, so that a drift within it shows as well."""
    halves, terms = _halves(x), linearised(x, period)
    scores, folded = normal_scores(halves), normal_scores(abs(halves - np.median(halves)))
    return (
        terms.mean(),
        x.std(ddof=1),
        terms.std(ddof=1) / np.sqrt(effective_size(_halves(terms))),
        max(_r_hat(scores), _r_hat(folded)),
        effective_size(scores),
        min(effective_size((halves <= level) * 1.0) for level in np.quantile(x, _TAILS)),
    )


def _halves(x: np.ndarray) -> np.ndarray:
    half = x.shape[1] // 2
    return np.concatenate([x[:, :half], x[:, -half:]])


def normal_scores(x: np.ndarray) -> np.ndarray:
    """The normal quantiles of the ranks, with Blom's offset."""
    return special.ndtri((stats.rankdata(x).reshape(x.shape) - 3 / 8) / (x.size + 1 / 4))


def _r_hat(x: np.ndarray) -> float:
    if not np.ptp(x, axis=1).any():  # no chain moves
        return np.inf if np.ptp(x) else 1.0
    return np.sqrt(1 - 1 / x.shape[1] + x.mean(1).var(ddof=1) / x.var(1, ddof=1).mean())


def effective_size(x: np.ndarray) -> float:
    """Of `[chain, draw]`, from autocorrelations cut off by Geyer's initial monotone sequence."""
    if not np.ptp(x):
        return x.size
    n, means = x.shape[1], x.mean(1, keepdims=True)
    padded = fft.next_fast_len(2 * n, real=True)
    power = (abs(fft.rfft(x - means, padded)) ** 2).mean(0)
    covariance = fft.irfft(power, padded)[:n] / n
    within, total = covariance[0] * n / (n - 1), covariance[0] + means.var(ddof=1)
    correlation = np.r_[1, 1 - (within - covariance[1:]) / total]
    pairs = correlation[: 2 * max((n - 1) // 2, 1)].reshape(-1, 2).sum(1)
    last = int(np.argmax(np.r_[pairs[:-1] <= 0, True]))
    # One more term steadies the estimate for chains that alternate.
    beyond = correlation[2 * last] if pairs[last] >= 0 else max(correlation[2 * last], 0)
    time = 2 * np.minimum.accumulate(pairs[:last]).sum() + beyond - 1
    return x.size / max(time, 1 / np.log10(x.size))
