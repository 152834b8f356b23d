"""What the tests of networks share."""

import ast
import math
import re
from pathlib import Path

import numpy as np
from scipy import optimize

from stochflow_rbm.network import Network
from stochflow_rbm.network.model.file import network_of, top_level

AMPLE = {"budget": 6}  # so that no result depends on the speed of the machine


def from_tables(file):
    return network_of(Network, top_level(file), Path())


def series(rate, means, **options):
    return Network(np.eye(len(means))[0] * rate, means, np.eye(len(means), k=1), **options)


def single(**keys):
    """A network of one station, 's'."""
    return from_tables({"stations": {"s": keys}})


def gamma(mean, scv):
    return (
        {"type": "gamma", "mean": mean, "scv": scv} if scv else {"type": "constant", "value": mean}
    )


def gm1(load, scv):
    return single(arrival_gaps=gamma(1 / load, scv), service=1)


def gm1_decay(load, scv):
    """The latency of GI/M/1 is exponential, with rate 1 − σ for the root of σ = A*(1 − σ)."""

    def excess(s):
        return 1 - s - ((1 + s * scv / load) ** (-1 / scv) if scv else math.exp(-s / load))

    return optimize.brentq(excess, 1e-6, 1)


def erlang_b(servers, busy):
    blocked = 1.0
    for n in range(1, servers + 1):
        blocked = busy * blocked / (n + busy * blocked)
    return blocked


def erlang_c(servers, busy):
    blocked = erlang_b(servers, busy)
    return blocked / (1 - busy / servers * (1 - blocked))


def answer(solution, call):
    """The result of a call such as `latency('a').mean()` or `mean_present()[1]`."""
    found = solution
    for name, arguments, index in re.findall(r"(\w+)\((.*?)\)(?:\[(\d+)\])?", call):
        found = getattr(found, name)(*ast.literal_eval(f"[{arguments}]"))
        found = found[int(index)] if index else found
    return found
