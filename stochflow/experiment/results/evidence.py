"""The log of a weighted run's normalising constant, with an error bar."""

import warnings

import numpy as np
from scipy import special, stats

from stochflow.errors import AccuracyWarning, InputError
from stochflow.experiment.results.contents import Contents
from stochflow.transforms import Estimate

_LEVEL = 0.9995
# The rarity, over so many resamplings, from which bars failed in tests/benchmarks/evidence.py.
_UNKNOWABLE, _REPEATED = 3.3, 4


def log_normaliser(result: Contents) -> Estimate:
    """One number for a run, and one for each point of a sweep."""
    values, errors = zip(*(_pooled(run) for _, run in result.points()), strict=True)
    shape = [len(labels) for labels in result.axes.values()]
    return Estimate(np.reshape(values, shape), np.reshape(errors, shape))


def _pooled(run: Contents) -> tuple[float, float]:
    """Each replica's Z is unbiased, so they are averaged before the logarithm is taken."""
    if "final__log_normaliser" not in run.variables:
        raise InputError(
            "this run has no normalising constant; dynamics.Tempering and FeynmanKac have one"
        )
    _warn_unless_evidence(run)
    logs, variances, families, rarities, resamplings = (
        np.atleast_1d(run.variables[f"final__{name}"][1])
        for name in (
            "log_normaliser",
            "log_normaliser_variance",
            "families",
            "rarity",
            "resamplings",
        )
    )
    replicas = len(logs)
    value = special.logsumexp(logs) - np.log(replicas)
    # The genealogies give the variance of one replica, and several replicas can only raise it.
    each = max(variances.mean(), logs.var(ddof=1) if replicas > 1 else 0.0)
    variance = np.logaddexp(each, np.log(replicas - 1 or 1e-300)) - np.log(replicas)
    spread = stats.t.ppf(_LEVEL, max(families.sum(), 3)) * np.sqrt(max(variance, 0))
    rarity = rarities.mean() / np.sqrt(replicas)
    if rarity > _UNKNOWABLE and resamplings.mean() >= _REPEATED:
        warnings.warn(
            "log Z rests on so few ancestors that its error cannot be bounded; use more particles",
            AccuracyWarning,
            stacklevel=5,
        )
        return value, np.inf
    rounding = 64 * np.finfo(run.variables["final__points"][1].dtype).eps * (1 + abs(value))
    # The logarithm of an unbiased estimate is too low by half its variance, or more in heavy tails.
    bias = (0.5 + min(rarity, _UNKNOWABLE) ** 2) * variance
    return value, (1 + rarity) * spread + bias + _step_error(run) + rounding


def _warn_unless_evidence(run: Contents) -> None:
    if "final__inverse_temperature" not in run.variables:
        return
    t = float(np.max(run.variables["final__inverse_temperature"][1]))
    if abs(t - 1) > 1e-9:
        warnings.warn(
            f"this Tempering ended at t = {t:g}, so log Z is that of exp(−{t:g} f) × prior, and is "
            "not the evidence; for that, run with until=1",
            AccuracyWarning,
            stacklevel=6,
        )


def _step_error(run: Contents) -> float:
    if "final__log_normaliser_step_error" in run.variables:
        return float(np.max(run.variables["final__log_normaliser_step_error"][1]))
    warnings.warn(
        "this error bar leaves out the bias from dt, which is measured only when a run gets to its "
        "end with check_step=True",
        AccuracyWarning,
        stacklevel=5,
    )
    return 0.0
