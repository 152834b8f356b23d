"""What `stochflow rbm` prints and writes for a network."""

import contextlib
import functools
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from stochflow.errors import AccuracyWarning
from stochflow.io.files import atomic
from stochflow.io.output import note, output_folder
from stochflow.settings import locate
from stochflow.transforms import Estimate
from stochflow_rbm.network.answers import records, text
from stochflow_rbm.network.answers.inquiry import MissesTolerance
from stochflow_rbm.network.answers.solution import NetworkSolution
from stochflow_rbm.network.model.description import Overloaded
from stochflow_rbm.network.model.spans import route_span
from stochflow_rbm.network.network import Network
from stochflow_rbm.network.planning.review import review
from stochflow_rbm.network.planning.sweeps import sweep
from stochflow_rbm.network.solvers.stability import Unstable
from stochflow_rbm.network.study import Study

if TYPE_CHECKING:
    from stochflow.io.figures import Figure

FILES = "latency.png", "wait.png", "network.png", "periods.png", "sweep.png", "network.json"
FORMAT_VERSION = 1

Figures = dict[str, Callable[[], "Figure"]]


def report(
    settings: dict[str, Any],
    source: str,
    *,
    overrides: Sequence[str] = (),
    tails: Sequence[float] = (),
    quantiles: Sequence[float] = (),
    as_json: bool = False,
    out: Path | None = None,
    **given: Any,
) -> None:
    """Answer a file's questions. What was given on the command line overrides the file."""
    set_keys = [change.partition("=")[0].strip() for change in overrides]
    study = Study(
        settings,
        locate(source).parent,
        set_keys,
        tails=tails or None,
        quantiles=quantiles or None,
        **given,
    )
    if out is not None:
        output_folder(out, source, FILES)

    with _one_warning():
        answers, figures = _of_sweep(study) if study.axes else _of_network(study)
    found = {"format_version": FORMAT_VERSION, "time_unit": study.unit or None, **answers}
    document = json.dumps(found, indent=2, allow_nan=False)
    print(document if as_json else text.tables(found))

    if out is not None or not as_json:
        folder = output_folder(out, source, FILES)
        for name, draw in figures.items():
            with atomic(folder / name, overwrite=False) as draft:
                draw().savefig(draft, format="png")
        with atomic(folder / FILES[-1], overwrite=False) as draft:
            draft.write_text(document + "\n", encoding="utf-8")
        note(f"wrote {', '.join(str(folder / name) for name in (*figures, FILES[-1]))}")


def _of_sweep(study: Study) -> tuple[dict[str, Any], Figures]:
    route = study.target and study.target.route
    found = sweep(
        study.networks,
        route,
        keys=list(study.axes),
        quantiles=study.quantiles,
        tails=study.tails,
        target=study.target,
        unit=study.unit,
        **study.options,
    )
    return {"sweep": found.points, "assumptions": found.assumptions}, {"sweep.png": found.plot}


def _of_network(study: Study) -> tuple[dict[str, Any], Figures]:
    """With a target, a network that cannot cope gives way to the plan that can."""
    found: dict[str, Any] = {"assumptions": []}
    now: NetworkSolution | str
    try:
        now, answers = _solved(study, study.network)
        found |= answers
    except (Overloaded, Unstable) as error:
        if study.target is None:
            raise
        now = str(error).partition(";")[0].partition(". ")[0]
    shown = now
    if study.target:
        found["target"], plan = review(study.network, now, study.target, study.unit, study.options)
        if isinstance(now, str) and plan:
            shown, answers = _solved(study, plan.network)
            found |= {
                "note": "The network cannot cope as it is. The tables are for the fewest servers.",
                **answers,
            }
    return found, {"network.png": study.network.plot} if isinstance(shown, str) else _figures(
        study, shown, found
    )


def _solved(study: Study, network: Network) -> tuple[NetworkSolution, dict[str, Any]]:
    spans = [route_span(network, route) for route in study.routes]
    spans += [goal.span for goal in study.target.goals(network)] if study.target else []
    if network.periods:
        spans += [attrs.evolve(span, period=0) for span in (spans[0], *spans[len(study.routes) :])]
    solution = network.solve(routes=spans, **study.options)
    found = {
        "latencies": [
            records.latency(solution, route, study.quantiles, study.tails) for route in study.routes
        ],
        "stations": records.stations(solution),
        "bottleneck": solution.bottleneck,
        "closed": bool(network.users),
        "assumptions": solution.assumptions,
    }
    if network.periods and not (study.target and study.target.by_period):
        found["periods"] = records.periods(solution, study.quantiles)
    return solution, found | {"simulated_visits": solution.visits}


def _figures(study: Study, solution: NetworkSolution, found: dict[str, Any]) -> Figures:
    target, options = study.target, {"unit": study.unit, "quantiles": study.quantiles}
    bound = (target.latency, target.quantile) if target and target.latency else None
    first, *others = map(solution.latency, study.routes)
    figures: Figures = {
        "latency.png": functools.partial(first.plot, *others, target=bound, **options),
        "network.png": solution.plot,
    }
    if target and target.wait is not None:
        (span,) = (goal.span for goal in target.goals(solution.network) if goal.name == "wait")
        wait = attrs.evolve(first, span=span)
        figures["wait.png"] = functools.partial(
            wait.plot, target=(target.wait, target.quantile), **options
        )
    if solution.network.periods:
        figures["periods.png"] = functools.partial(_periods_figure, study, found)
    return figures


def _periods_figure(study: Study, found: dict[str, Any]) -> "Figure":
    from stochflow_rbm.network.answers.plots import periods

    flows, target = study.network.flows, found.get("target", {})
    assert flows.periods is not None
    every, count = flows.periods

    def curve(cells: Sequence[dict[str, Any] | None]) -> Estimate:
        known = [Estimate(np.nan) if cell is None else text.estimate(cell) for cell in cells]
        return Estimate([e.value for e in known], [e.error for e in known])

    arrivals = flows.period_rates[:, flows.open_rate > 0].sum(1)
    rows: list[Any] = [
        (f"arrivals per {study.unit or 'time unit'}", {"arrivals": Estimate(arrivals)}, None)
    ]
    if target.get("by_period"):
        planned = target["fewest_servers"].get("servers", {})
        if shifts := {name: Estimate(n) for name, n in planned.items() if isinstance(n, list)}:
            rows.append(("fewest servers", shifts, None))
        for goal in target["goals"]:
            curves = {
                key: curve(goal[f"{key}_by_period"]) for key in ("now", "planned") if key in goal
            }
            rows.append((goal["text"], curves, goal["bound"]))
    else:
        by_period = {row["period"]: row for row in found["periods"]}
        laws = [by_period.get(k) for k in range(count)]
        curves = {
            text.level_name(q): curve([law and law["quantiles"][n] for law in laws])
            for n, q in enumerate(study.quantiles)
        }
        rows.append((f"latency ({study.unit or 'time units'})", curves, None))
    return periods(every, study.unit, rows)


@contextlib.contextmanager
def _one_warning() -> Iterator[None]:
    """The tables show each error bar, so the answers that miss `rtol` share one warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MissesTolerance)
        yield
    for other in (warning for warning in caught if warning.category is not MissesTolerance):
        warnings.warn(other.message, stacklevel=1)
    if any(warning.category is MissesTolerance for warning in caught):
        warnings.warn(
            "some answers miss rtol, as their error bars show; simulating with a larger --budget "
            "may do better",
            AccuracyWarning,
            stacklevel=1,
        )
