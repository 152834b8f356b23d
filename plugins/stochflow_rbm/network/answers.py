"""The answers to the questions of a file, as plain values that JSON can hold."""

import math
from collections.abc import Sequence
from typing import Any

from stochflow_rbm.network.latency import Latency
from stochflow_rbm.network.search import OutOfReach
from stochflow_rbm.network.settings import Study, Target
from stochflow_rbm.network.solution import NetworkSolution
from stochflow_rbm.output import plain


def everything(solution: NetworkSolution, asked: Study) -> dict[str, Any]:
    """The stations, the latency of each route, and the verdict on the target if there is one."""
    laws = [solution.latency(route) for route in asked.routes]
    found = {
        "time_unit": asked.unit or None,
        "bottleneck": solution.bottleneck,
        "stations": _stations(solution),
        "latencies": [_latency(law, asked.quantiles, asked.tails) for law in laws],
        "simulated_visits": solution.visits,
    }
    if asked.target:
        options = {key: value for key, value in asked.options.items() if key != "method"}
        found["target"] = _capacity(solution, asked.target, options)
    return found


def _stations(solution: NetworkSolution) -> dict[str, Any]:
    """By name: servers (`None` for a pure delay), load, and the mean numbers and wait."""
    network = solution.network
    means = {
        "mean_waiting": solution.mean_waiting(),
        "mean_present": solution.mean_present(),
        "mean_wait": solution.mean_wait(),
    }
    return {
        name: {
            "servers": int(servers) if math.isfinite(servers) else None,
            "visit_rate": float(network.flows.throughput[k]),
            "load": float(network.flows.load[k]),
            **{key: plain(mean[k]) for key, mean in means.items()},
        }
        for k, (name, servers) in enumerate(zip(network.names, network.servers, strict=True))
    }


def _latency(law: Latency, quantiles: Sequence[float], times: Sequence[float]) -> dict[str, Any]:
    """The mean, quantiles and tail probabilities of one route."""
    return {
        "route": law.journey.label,
        "method": law.method,
        "mean": plain(law.mean()),
        "quantiles": [{"q": q, **plain(law.quantile(q))} for q in quantiles],
        "tails": [{"t": t, **plain(law.tail(t))} for t in times],
    }


def _capacity(solution: NetworkSolution, target: Target, options: dict[str, Any]) -> dict[str, Any]:
    """Whether the target is met (`None`: too close to call), and the two ways to meet it."""
    network, law = solution.network, solution.latency(target.route)
    now = law.mean() if target.quantile is None else law.quantile(target.quantile)
    found: dict[str, Any] = {
        "route": law.journey.label,
        "quantile": target.quantile,
        "latency": target.latency,
        "now": plain(now),
        "met": None if now.covers(target.latency) else bool(now.value < target.latency),
        "arrival_rate": float(network.flows.arrival_rate.sum()),
    }
    question = target.latency, target.quantile, target.route
    try:
        plan = network.fewest_servers(*question, stations=target.stations, **options)
        found["fewest_servers"] = {
            "servers": {network.names[k]: int(plan.servers[k]) for k in network.flows.queues},
            "latency": plain(plan.latency),
            "certain": plan.certain,
        }
    except OutOfReach as reason:
        found["fewest_servers"] = {"reason": str(reason)}
    try:
        found["highest_arrival_rate"] = plain(network.highest_arrival_rate(*question, **options))
    except OutOfReach as reason:
        found["highest_arrival_rate"] = {"reason": str(reason)}
    return found
