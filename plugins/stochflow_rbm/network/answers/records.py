"""A solution's answers as plain values that JSON can hold."""

import math
from collections.abc import Sequence
from typing import Any

import attrs

from stochflow_rbm.network.answers.latency import Latency
from stochflow_rbm.network.answers.solution import NetworkSolution
from stochflow_rbm.network.model.spans import route_span
from stochflow_rbm.network.model.traffic import Cycle
from stochflow_rbm.network.solvers.base import Question
from stochflow_rbm.output import number, plain


def stations(solution: NetworkSolution) -> dict[str, Any]:
    """By name: servers (`None` for a pure delay), load, loss, and the mean numbers and wait."""
    means = {
        "mean_waiting": solution.mean_waiting(),
        "mean_present": solution.mean_present(),
        "mean_wait": solution.mean_wait(),
        "shed": solution.shed(),
    }
    rate, load = solution.visit_rate(), solution.mean_load()
    return {
        name: {
            "servers": servers(station.servers),
            "visit_rate": float(rate[k]),
            "visit_rate_error": number(rate.error[k]),
            "load": float(load[k]),
            "load_error": number(load.error[k]),
            **{key: plain(mean[k]) for key, mean in means.items()},
        }
        for k, (name, station) in enumerate(solution.network.stations.items())
    }


def servers(count: float | Cycle) -> int | list[int] | None:
    """A number of servers, a list of them for shifts, or `None` for no bound."""
    if isinstance(count, Cycle):
        return [int(value) for value in count.values]
    return int(count) if math.isfinite(count) else None


def latency(
    solution: NetworkSolution, route: Any, quantiles: Sequence[float], times: Sequence[float]
) -> dict[str, Any]:
    """The mean, quantiles and tail probabilities of one route; its throughput and its loss."""
    law = solution.latency(route)
    return {
        "route": law.label,
        "method": law.method,
        "rests_on_moments": law.rests_on_moments,
        **_law(law, quantiles),
        "tails": [{"t": t, **plain(law.tail(t))} for t in times],
        "throughput": plain(solution.throughput(route)),
        "lost": plain(solution.lost(route)) if len(law.span.stations) < 2 else None,
    }


def _law(law: Latency, quantiles: Sequence[float]) -> dict[str, Any]:
    points = [{"q": q, **plain(law.quantile(q))} for q in quantiles]
    return {"mean": plain(law.mean()), "quantiles": points}


def periods(solution: NetworkSolution, quantiles: Sequence[float]) -> list[dict[str, Any]]:
    """All jobs' latency and loss by period, from the run as it stands."""
    flows, everyone, rows = solution.network.flows, route_span(solution.network), []
    assert flows.periods is not None
    for k in everyone.busy_periods(flows):
        span = attrs.evolve(everyone, period=k)
        lost = solution.inquiry.ask(Question("lost", span), math.inf).estimate
        rows.append(
            {
                "period": k,
                "start": k * flows.periods[0],
                **_law(Latency(span, solution.inquiry, math.inf), quantiles),
                "lost": plain(lost),
            }
        )
    return rows
