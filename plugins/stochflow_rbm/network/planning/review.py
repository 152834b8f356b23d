"""A network against its target: how it does now, and the two ways to meet it, as plain values."""

from typing import Any

import numpy as np

from stochflow_rbm.network.answers import records
from stochflow_rbm.network.answers.solution import NetworkSolution
from stochflow_rbm.network.model.description import Description
from stochflow_rbm.network.model.spans import route_span
from stochflow_rbm.network.planning.search import OutOfReach, Search, Verdict, judge
from stochflow_rbm.network.planning.staffing import Staffing, fewest_servers
from stochflow_rbm.network.planning.target import Target
from stochflow_rbm.network.planning.throughput import highest_arrival_rate
from stochflow_rbm.output import plain


def review(
    network: Description,
    now: NetworkSolution | str,
    target: Target,
    unit: str,
    options: dict[str, Any],
) -> tuple[dict[str, Any], Staffing | None]:
    """`now` is the network's solution, or the reason why it has none. Also returns the plan."""

    def search() -> Search:
        return Search(
            network,
            target,
            options.get("rtol", 0.02),
            options.get("budget", 20),
            options.get("seed", 0),
        )

    sizing, plan = search(), None
    found: dict[str, Any] = {
        "route": route_span(network, target.route).label,
        "quantile": target.quantile,
        "latency": target.latency,
        "by_period": bool(sizing.periods),
        "servers": _servers(network, network.flows.queues),
        "arrival_rate": float(network.flows.open_rate.sum()),
    }
    try:
        plan = fewest_servers(sizing)
        found["fewest_servers"] = {
            "servers": _servers(plan.network, network.flows.queues),
            "latency": plan.latency and plain(plan.latency),
            "certain": plan.certain,
        }
    except OutOfReach as reason:
        found["fewest_servers"] = {"reason": str(reason)}
    try:
        found["highest_arrival_rate"] = (
            plain(highest_arrival_rate(search())) if network.flows.sources else None
        )
    except OutOfReach as reason:
        found["highest_arrival_rate"] = {"reason": str(reason)}

    spaced = f" {unit}" if unit else ""
    goals = found["goals"] = [
        {
            "key": goal.name,
            "text": goal.text(spaced),
            "measure": goal.measure,
            "unit": spaced * (goal.question.what in ("mean", "quantile")),
            "bound": 1 - goal.bound if goal.question.what == "late" else goal.bound,
        }
        for goal in sizing.goals
    ]
    if plan:
        _add(goals, "planned", plan.verdict, network)
    if isinstance(now, str):
        return found | {"problem": now, "now": None, "met": False}, plan
    verdict = judge(now.inquiry, sizing.goals, sizing.periods, now.rtol, in_full=True)
    _add(goals, "now", verdict, network)
    return found | {"now": goals[0]["now"], "met": verdict.met}, plan


def _servers(network: Description, stations: np.ndarray) -> dict[str, Any]:
    return {network.names[k]: records.servers(network.flows.stations[k].servers) for k in stations}


def _add(rows: list[dict[str, Any]], key: str, verdict: Verdict, network: Description) -> None:
    for n, (row, goal) in enumerate(zip(rows, verdict.goals, strict=True)):
        row[key], shown = plain(verdict.worst(n)), goal.shown(verdict.found[n])
        if len(shown.value) == network.periods:
            busy = goal.span.busy_periods(network.flows)
            row[f"{key}_by_period"] = [
                plain(shown[k]) if k in busy else None for k in range(network.periods)
            ]
