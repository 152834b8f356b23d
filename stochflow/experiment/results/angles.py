"""Records and draws that are points of a torus, and so jump by the period at its seam."""

import numpy as np

from stochflow.experiment.results.contents import Contents


def period_of(run: Contents, name: str | None = None) -> float | None:
    """The period of the positions, or of a metric's records if those are positions too."""
    period = run.provenance["space"].get("period")
    if name is None:
        return period
    metric = run.provenance["parameters"]["metrics"][name]
    if metric["type"] == "Of":
        part, metric = metric["part"], metric["metric"]
        period = run.provenance.get("populations", {}).get(part, {"period": period}).get("period")
        period = None if part == "velocity" and "populations" not in run.provenance else period
    if period is None or metric["type"] in ("Mean", "Particles"):
        return period
    return period if _ends_at_the_mean(run, name, period) else None


def _ends_at_the_mean(run: Contents, name: str, period: float) -> bool:
    """A user's own metric shows that it is a circular mean only by its values."""
    records = run[name].astype(float)
    if not ((records >= 0) & (records <= period)).all():
        return False
    clouds = run.final.values() if isinstance(run.final, dict) else [run.final]
    means = np.concatenate([mu.mean().numpy(force=True) for mu in clouds], -1)
    last = records.isel(time=-1).values.reshape(*means.shape[:-1], -1, 1)
    return bool((abs(last - means[..., None, :]) < 1e-6 * last).any(-1).all())


def shortest(gap: np.ndarray, period: float) -> np.ndarray:
    """The same displacement, within half a period of zero."""
    return gap - period * np.round(gap / period)


def _resultant(x: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """The circular mean over the first two axes, in [0, period), and the order parameter."""
    wave = np.exp(2j * np.pi / period * x.astype(float)).mean((0, 1))
    turns = np.angle(wave) / (2 * np.pi)
    return period * np.where(turns < -1e-14, turns + 1, np.maximum(turns, 0)), abs(wave)


def unwrapped(x: np.ndarray, period: float | None) -> np.ndarray:
    """`[chain, draw, ...]`, each within half a period of the circular mean."""
    if period is None:
        return x
    centre = _resultant(x, period)[0]
    return centre + shortest(x - centre, period)


def linearised(x: np.ndarray, period: float | None) -> np.ndarray:
    """Values whose plain mean is the circular mean of x, with the same error to first order."""
    if period is None:
        return x
    (centre, order), radius = _resultant(x, period), period / (2 * np.pi)
    return centre + radius * np.sin((x - centre) / radius) / np.maximum(order, 1e-9)
