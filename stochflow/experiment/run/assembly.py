"""Turns the state of a run into a labelled `Result`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from stochflow.dynamics import Populations, Tempering
from stochflow.errors import InputError
from stochflow.experiment.results.provenance import describe, versions
from stochflow.experiment.results.result import Result
from stochflow.experiment.results.stacking import Variable
from stochflow.experiment.run.absorption import EXITS, is_extinct
from stochflow.experiment.run.accuracy.comparison import interpolated
from stochflow.experiment.run.selection.control import NORMALISER
from stochflow.functionals import KSD, MMD, Scaled, Sum
from stochflow.laws import Atoms, Law, Measure
from stochflow.laws.adoption import adopt
from stochflow.laws.measure import by_weight
from stochflow.metrics import Distance, Metric, Of, Particles, Snapshot
from stochflow.numerics.noise import Noise

if TYPE_CHECKING:
    from stochflow.experiment.run.loop import Run

_DRAWN = 2000


def assemble(run: "Run", status: str) -> Result:
    """The records so far, and the particles at the last finite step."""
    e, (step, state) = run.experiment, run.position
    last = run.snapshot(step, state)
    if (extinct := is_extinct(last)) is not None:
        weights = last.measure.weights.masked_fill(extinct[..., None], torch.nan)
        last.measure = Measure.unchecked(last.measure.points, weights, last.measure.space)
    mu, records = last.measure, run.records.so_far()
    biases = run.method.biases or getattr(run.guard, "biases", {})
    lead = ("replica",) * len(mu.batch)
    if not e.metrics:
        records["time"] = np.array([run.timetable.time(k) for k in sorted({0, step})])
    variables: dict[str, Variable] = {"time": (("time",), records.pop("time").copy())}
    if run.setting.part:
        variables["replica"] = (lead, np.array(run.setting.part))
    for name, values in records.items():
        axes = _axes(name, e.metrics[name], values.shape[1 + len(lead) :], mu.dimension)
        variables[name] = ((*lead, "time", *axes), np.moveaxis(values, 0, len(lead)).copy())
        if rows := biases.get(name):
            bias = interpolated(rows, variables["time"][1]).reshape(
                len(values), *values.shape[1 + len(lead) :]
            )
            variables[f"bias__{name}"] = (
                variables[name][0],
                np.broadcast_to(bias, variables[name][1].shape).copy(),
            )
    populations = last.parts if isinstance(e.dynamics, Populations) else {}
    variables |= _particles(last, lead, populations)
    for name, value in run.method.integrator.summary(run.setting.dynamics, state).items():
        variables[f"final__{name}"] = (lead, value.numpy(force=True))
    if isinstance(e.dynamics, Tempering):
        variables["final__inverse_temperature"] = (lead, np.full(mu.batch, float(last.time)))
    if NORMALISER in biases and NORMALISER in variables:
        variables[f"{NORMALISER}_step_error"] = (lead, np.full(mu.batch, biases[NORMALISER][-1][1]))
    if run.draws:
        variables |= run.draws.variables(step)
    if status in ("finished", "stopped by rule") and (extinct is None or not extinct.any()):
        with torch.no_grad():
            variables |= run.setting.seeded("references")(0, _references, run, last)
    provenance = {
        "seed": run.setting.seed,
        "status": status,
        "step": step,
        "metrics": list(e.metrics),
        "chains": run.chains.count,
        "space": describe(mu.space),
        "parameters": run.parameters,
        "routes": run.routes(),
        "versions": versions(),
    }
    if populations:
        provenance["populations"] = {name: describe(nu.space) for name, nu in populations.items()}
    graphs = {
        n: torch.stack(g[: run.records.count], len(lead))
        for n, g in run.records.graphs.items()
        if g
    }
    graphs |= {f"final__{name}__points": part.points for name, part in last.parts.items()}
    return Result(variables, provenance, final=populations or mu, graphs=graphs)


def _particles(
    last: Snapshot, lead: tuple[str, ...], populations: dict[str, Measure]
) -> dict[str, Variable]:
    """Each population with axes of its own, or else the one cloud with its named parts."""
    mu, arrays = last.measure, dict[str, tuple[tuple[str, ...], torch.Tensor]]()
    for name, part in last.parts.items():
        prefix = f"axis__final__{name}__" if populations else ""
        arrays[f"{name}__points"] = (f"{prefix}particle", f"{prefix}coordinate"), part.points
    if not populations:
        arrays["points"] = ("particle", "coordinate"), mu.points
        arrays["weights"] = ("particle",), mu.weights
    if EXITS in last.extras:
        arrays[EXITS] = ("particle",), last.extras[EXITS]
    return {
        f"final__{name}": ((*lead, *axes), values.numpy(force=True))
        for name, (axes, values) in arrays.items()
    }


def _axes(name: str, metric: Any, shape: tuple[int, ...], dimension: int) -> tuple[str, ...]:
    axes = [f"axis__{name}__{k}" for k in range(len(shape))]
    if shape[-1:] == (dimension,):
        axes[-1] = "coordinate"
    if isinstance(metric.metric if isinstance(metric, Of) else metric, Particles):
        axes[0] = f"axis__{name}__particle"
    return tuple(axes)


def _references(run: "Run", last: Snapshot) -> dict[str, Variable]:
    """What the records of a finished run are judged against."""
    e, period = run.experiment, last.measure.space.period
    chains = run.chains.variables(
        e.metrics, period, lambda k: run.timetable.time(run.timetable.step_of(k))
    )
    return _floors(run, last) | _target(run, last) | chains


def _floors(run: "Run", last: Snapshot) -> dict[str, Variable]:
    noise = Noise(0, last.measure.points.new_empty(1, 1))
    metrics = {name: m for name, m in run.experiment.metrics.items() if isinstance(m, Metric)}
    floors = {name: metric.floor(last, noise) for name, metric in metrics.items()}
    return {
        f"floor__{name}": ((), np.array(value))
        for name, value in floors.items()
        if value is not None
    }


def _target(run: "Run", last: Snapshot) -> dict[str, Variable]:
    """What to draw behind the final particles: a target's atoms, or its density on the line."""
    mu = last.measure
    laws = [m.law(last) for m in run.experiment.metrics.values() if isinstance(m, Distance)]
    laws += _targets_in(getattr(last.dynamics, "functional", None))
    try:
        law = adopt(laws[0], mu.space, mu.dimension)
        if isinstance(law, Atoms):
            atoms: Measure = law.measure
            atoms = atoms[(0,) * len(atoms.batch)] if atoms.batch else atoms
            whole = atoms.equal_weights and atoms.size <= _DRAWN
            points = atoms.points if whole else atoms.points[by_weight(atoms.weights, _DRAWN)]
            return {"target__points": (("target__index", "coordinate"), points.numpy(force=True))}
        if mu.dimension > 1:
            return {}
        low, high = law.sample(_DRAWN).aminmax()
        x = torch.linspace(low, high, 400, dtype=torch.float64)[:, None]
        return {
            "target__points": (("target__index", "coordinate"), x.numpy()),
            "target__density": (("target__index",), law.log_density(x).exp().numpy(force=True)),
        }
    except (IndexError, RuntimeError, InputError):  # no target, or none that can be drawn
        return {}


def _targets_in(functional: object) -> list[Law]:
    match functional:
        case Sum(terms):
            return [law for term in terms for law in _targets_in(term)]
        case Scaled(inner):
            return _targets_in(inner)
    return [functional.target] if isinstance(functional, MMD | KSD) else []
