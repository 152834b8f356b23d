"""A network's answers as tables for a terminal."""

import math
from typing import Any

from stochflow.io.tables import table
from stochflow.transforms import Estimate
from stochflow_rbm.output import shown


def _shown(plain: dict[str, Any]) -> str:
    value, error = (math.inf if plain[key] is None else plain[key] for key in ("value", "error"))
    return shown(Estimate(value, error), 5)


def _level(q: float | None) -> str:
    return "mean" if q is None else f"p{100 * q:.12g}"


def tables(found: dict[str, Any]) -> str:
    """The stations, the latencies and the target, from what the JSON file holds."""
    unit = found["time_unit"] or "time units"
    per = f"per {found['time_unit'] or 'time unit'}"
    header = ["station", "servers", f"visits {per}", "load", "jobs waiting", "jobs present"]
    rows = [
        [
            name,
            row["servers"] or "delay",
            f"{row['visit_rate']:.4g}",
            f"{row['load']:.4g}" if row["servers"] else "",
            *(_shown(row[key]) for key in ("mean_waiting", "mean_present", "mean_wait")),
        ]
        for name, row in found["stations"].items()
    ]
    paragraphs = [table([*header, f"mean wait ({unit})"], rows)]
    if (name := found["bottleneck"]) is not None:
        paragraphs.append(
            f"The bottleneck is {name!r}, at load {found['stations'][name]['load']:.4g}."
        )

    first = found["latencies"][0]
    header = [f"latency ({unit})", "mean", *(_level(row["q"]) for row in first["quantiles"])]
    header += [f"P(> {row['t']:g})" for row in first["tails"]]
    rows = [
        [law["route"], *map(_shown, [law["mean"], *law["quantiles"], *law["tails"]]), law["method"]]
        for law in found["latencies"]
    ]
    paragraphs.append(table([*header, "method"], rows))
    if "target" in found:
        paragraphs.append(_verdict(found["target"], found["stations"], unit, per))
    return "\n\n".join(paragraphs)


def _verdict(target: dict[str, Any], stations: dict[str, Any], unit: str, per: str) -> str:
    level = _level(target["quantile"])
    plan, rate = target["fewest_servers"], target["highest_arrival_rate"]
    verdict = {True: "met", False: "missed", None: "too close to call"}[target["met"]]
    servers = plan.get("reason") or (
        ", ".join(f"{k} {n} (now {stations[k]['servers']})" for k, n in plan["servers"].items())
        + f", for a {level} of {_shown(plan['latency'])} {unit}"
    )
    highest = rate.get("reason") or f"{_shown(rate)} {per} (now {target['arrival_rate']:.4g})"
    return table(
        ["target", f"{level} of {target['route']} within {target['latency']:g} {unit}"],
        [
            ["now", f"{verdict}: {_shown(target['now'])} {unit}"],
            ["fewest servers", servers],
            ["highest arrival rate", highest],
        ],
    )
