"""Generated networks that mix the features which Ciw has, as the tables of a network file."""

import math

import numpy as np

SEED, COUNT = 2028, 40


def time_table(rng, mean):
    """A distribution of this mean. Half of them have heavy tails."""
    scv = float(rng.choice([1.5, 2, 4]))
    tables = [
        {"type": "lognormal", "mean": mean, "scv": scv},
        {"type": "lognormal", "mean": mean, "scv": 0.5},
        {"type": "weibull", "mean": mean, "scv": scv},
        {"type": "pareto", "mean": mean, "scv": float(rng.choice([0.15, 0.4]))},
        {"type": "gamma", "mean": mean, "scv": 0.3},
        {"type": "hyperexponential", "mean": mean, "scv": scv},
        {"type": "uniform", "low": 0.4 * mean, "high": 1.6 * mean},
        {"samples": [0.5 * mean] * 6 + [mean] * 3 + [4 * mean]},
    ]
    return tables[rng.integers(len(tables))]


def _routing(rng, size, loops):
    routing = np.zeros((size, size))
    for k in range(size - 1):
        routing[k, k + 1] = rng.uniform(0.5, 1)
        routing[k, rng.integers(k + 1, size)] += rng.uniform(0, 1 - routing[k, k + 1])
    if loops:
        routing[-1, rng.integers(size - 1)] = rng.uniform(0.1, 0.3)
    return routing


def _arrivals(rng, rate):
    kind = rng.integers(4)
    if kind == 0:
        return {"arrival_rate": {"every": 15, "values": [0.6 * rate, 1.3 * rate, 1.1 * rate]}}
    if kind == 1:
        return {"arrival_gaps": time_table(rng, 1 / rate)}
    return {"arrival_rate": rate}


def network(number):
    """2 to 6 stations. In turn: plain, priorities, sharing, blocking, and abandonment."""
    rng = np.random.default_rng([SEED, number])
    theme, size = number % 5, int(rng.integers(2, 7))
    routing = _routing(rng, size, loops=theme < 3 and rng.random() < 0.6)
    visits = np.linalg.solve(np.eye(size) - routing.T, np.eye(size)[0])
    ranked = theme == 1 or (theme == 4 and rng.random() < 0.5)
    stations = {}
    for k in range(size):
        servers = int(rng.choice([1, 1, 2, 4]))
        load = rng.uniform(0.35, {3: 0.6, 4: 1.1}.get(theme, 0.8))
        station = {"servers": servers, "service": time_table(rng, load * servers / visits[k])}
        station["routing"] = {f"s{j}": float(routing[k, j]) for j in np.flatnonzero(routing[k])}
        if ranked:
            station["discipline"] = "preemptive" if theme == 1 and k % 2 else "priority"
        if theme == 2 and k % 2 == 0:
            station["discipline"] = "sharing"
        if theme == 3:
            station["capacity"] = servers + int(rng.integers(1, 6))
            station["when_full"] = "block" if k else "reject"
        if theme == 4 and (load > 0.7 or k == 0):
            station["patience"] = time_table(rng, 4 * load * servers / visits[k])
        stations[f"s{k}"] = station
    rates = {"a": 0.4, "b": 0.6} if ranked else {"a": 1.0}
    routes = {
        name: {"enter": "s0", "priority": n, **_arrivals(rng, rate)}
        for n, (name, rate) in enumerate(rates.items(), 1)
    }
    return {"stations": stations, "routes": routes}, math.fsum(visits)
