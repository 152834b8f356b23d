"""The keys of a table, and advice on those that people try in their place."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from stochflow.errors import InputError
from stochflow.settings import known_keys, spelling
from stochflow_rbm.network.model import checks

_PERCENTILES = (
    'write service = { type = "lognormal", p50 = 20, p99 = 200 }, with any two percentiles'
)
_USERS = "a closed population is a table [users.NAME] with count, think and enter"

# The valid key with the nearest spelling is a trap for these. The first pattern that fits wins.
_ADVICE = {
    r"(^|_)(p\d+|median|percentiles?)$": _PERCENTILES,
    r"^(service_rates?|mu)$": "give the time of one service instead: service_mean = 1 / rate",
    r"inter_?arrival|^arrival_mean": (
        "give the mean gap or its distribution as arrival_gaps, or arrival_rate = 1 / mean gap"
    ),
    r"^(rps|qps|lambda|throughput)$": "give the jobs per unit of time as arrival_rate",
    r"^service_(min|max|low|high)$": 'write service = { type = "uniform", low = 3, high = 5 }',
    r"samples|csv|measure|^service_(file|times|data)$": (
        'write service = { samples = "times.csv", column = "ms" }, or { samples = [...] }'
    ),
    r"^(service_)?(dist|distribution|type|shape)$": (
        'write service = { type = "lognormal", mean = 14, scv = 4 }'
    ),
    r"priorit": (
        'set discipline = "priority" or "preemptive" on the station, and priority = 1, 2, ... on '
        "each [routes.NAME] or [users.NAME]"
    ),
    r"preempt|schedul|policy|^discipline": (
        'a station takes discipline = "fcfs", "priority", "preemptive" or "sharing"'
    ),
    r"buffer|capacit|queue_(size|limit|length)|max_queue|waiting_room|backlog": (
        "give a station's places as capacity, which counts those in service: servers + queue"
    ),
    r"^block": 'set capacity and when_full = "block" on the station that fills up',
    r"abandon|reneg|hang_?up|max_wait|^patience": (
        "give the time after which a waiting job leaves as the station's patience"
    ),
    r"timeout|retr(y|ies)|deadline": (
        'a caller sets these, as in calls = [{ station = "db", timeout = 250, retries = 2 }]; '
        "for jobs that leave a queue, set the station's patience"
    ),
    r"parallel|fan_?out|fork|join": 'give the caller calls = [{ parallel = ["cart", "price"] }]',
    r"^(threads|workers|agents|replicas|cores|machines|pool_size|concurrency)$": "write servers",
    r"^(mtbf|mttf|mttr|availability|breakdowns|failure_rate)$": (
        "give a station's time_to_failure and time_to_repair"
    ),
    r"^think_time$": f"the key is think: {_USERS}",
    r"closed|population|customers|conwip|^jobs$|^users$|^think$": _USERS,
    r"^(time_unit|method|rtol|budget|seed|report|tails)$": (
        "in a file it goes at the top, above the first [table]"
    ),
    r"^(trace|timestamps)$": 'write arrival_rate = { trace = "log.csv", column = "time" }',
}


def advise(key: str) -> None:
    """Refuse an unknown key if its meaning is clear, with the way to say that."""
    spelt = spelling(key)
    if checks.is_spread(spelt):
        raise InputError(
            f"there is no {key!r}; give the SCV instead, as service_scv or arrival_scv: "
            "(standard deviation / mean)²"
        )
    for pattern, advice in _ADVICE.items():
        if re.search(pattern, spelt):
            raise InputError(f"there is no {key!r}; {advice}")


def table(value: Any, keys: Collection[str], where: str) -> dict[str, Any]:
    """A table with its keys spelt as in `keys`. Any other is refused."""
    with checks.located(where):
        for key in value if isinstance(value, Mapping) else ():
            if spelling(key) not in keys:
                advise(key)
    return known_keys(value, keys, where)


def record(kind: Any, value: Any, where: str) -> Any:
    """The instance of an attrs class that a table describes."""
    fields = attrs.fields_dict(kind)
    given = table(value, fields, where)
    for name, field in fields.items():
        if field.default is attrs.NOTHING and name not in given:
            raise InputError(f"{where} lacks the key {name}")
    with checks.located(where):
        return kind(**given)
