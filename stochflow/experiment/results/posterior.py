"""A result's chains, as one array of draws."""

from typing import Any, NamedTuple

import numpy as np

from stochflow.errors import InputError
from stochflow.experiment.results.angles import period_of, unwrapped
from stochflow.experiment.results.contents import Contents
from stochflow.validation import finite

_FEWEST_DRAWS = 4


class Posterior(NamedTuple):
    """`draws` is `[chain, draw, ...]`. `divergences` counts those that led up to each draw.

    Draws on a torus have its `period`, and those in a box are `walled`.
    """

    name: str
    draws: np.ndarray
    divergences: np.ndarray | None = None
    period: float | None = None
    walled: bool = False


def posterior(run: Contents, name: str | None, burn_in: float | None) -> Posterior:
    """The draws that a sampler kept, or a metric's records. Replicas add to the chains."""
    if "final__families" in run.variables:
        raise InputError(
            "particles that are weighted and resampled are no Markov chains; judge them by "
            "metrics.ESS() and result.log_normaliser, or compare replicas with result.average"
        )
    burn_in = None if burn_in is None else finite("burn_in", burn_in)
    if name is None and "mixing__draws" in run.variables:
        found = kept_draws(run, burn_in or 0.0)
    else:
        found = _records(run, name or _positions(run), burn_in)
    if (count := found.draws.shape[1]) < _FEWEST_DRAWS:
        raise InputError(
            f"the chains have {count} draws after the warm-up and burn_in, and need at least "
            f"{_FEWEST_DRAWS}; raise steps, or lower record_every"
        )
    if not np.isfinite(found.draws).all():
        raise InputError(f"the records of {found.name!r} are not all finite; raise burn_in")
    return found._replace(draws=unwrapped(found.draws, found.period))


def kept_draws(run: Contents, start: float) -> Posterior:
    """The positions that a sampler kept, from this time on."""
    draws, totals, times = (
        run.variables[f"mixing__{part}"][1] for part in ("draws", "divergences", "draw_times")
    )
    first, chains = int(np.searchsorted(times, start)), int(np.prod(totals.shape[:-1]))
    divergences = np.diff(totals.reshape(chains, len(times)), prepend=0)
    draws = draws.reshape(chains, *draws.shape[-2:])
    walled = "low" in run.provenance["space"]
    return Posterior("x", draws[:, first:], divergences[:, first:], period_of(run), walled)


def _has_particles(run: Contents, name: str) -> bool:
    return f"axis__{name}__particle" in run.variables[name][0]


def _positions(run: Contents) -> str:
    for name in run:
        if _has_particles(run, name):
            return name
    raise InputError(
        "this run kept no draws; use integrators.HMC(), record metrics.Particles(), or name a "
        "metric whose replicas are to be compared"
    )


def _records(run: Contents, name: str, burn_in: float | None) -> Posterior:
    records = run[name]
    values = records.sel(time=slice(default_burn_in(run) if burn_in is None else burn_in, None))
    draws = values.values if "replica" in records.dims else values.values[None]
    period = period_of(run, name)
    if not _has_particles(run, name):
        return Posterior(name, draws, period=period)
    replicas, count, particles, dimension = draws.shape
    draws = draws.swapaxes(1, 2).reshape(replicas * particles, count, dimension)
    return Posterior("x", draws, period=period)


def default_burn_in(run: Contents) -> float:
    """Half of the run, and at least a sampler's warm-up if it got past that."""
    times = run.variables.get("mixing__draw_times", ((), np.empty(0)))[1]
    return float(max([run.variables["time"][1][-1] / 2, *times[:1]]))


def for_arviz(chains: Posterior) -> Any:
    """ArviZ's container, with the groups `posterior` and, for HMC, `sample_stats`."""
    try:
        import arviz
    except ImportError as error:
        raise InputError("to_arviz needs ArviZ; install it with `pip install arviz`") from error
    import xarray as xr

    def group(name: str, values: np.ndarray) -> xr.Dataset:
        own = ["coordinate"] if name == "x" and values.ndim == 3 else []
        axes = ["chain", "draw", *(own or (f"{name}_dim_{k}" for k in range(values.ndim - 2)))]
        labels = {axis: np.arange(size) for axis, size in zip(axes, values.shape, strict=True)}
        return xr.Dataset({name: (axes, values)}, labels)

    groups: dict[str, Any] = {"posterior": group(chains.name, chains.draws)}
    if chains.divergences is not None:
        groups["sample_stats"] = group("diverging", chains.divergences > 0)
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)
