"""A network's answers as tables for a terminal."""

import math
import textwrap
from typing import Any

from stochflow.io.tables import table
from stochflow.transforms import Estimate
from stochflow_rbm.output import shown


def level_name(q: float | None) -> str:
    """p99 for 0.99, and the mean for `None`."""
    return "mean" if q is None else f"p{100 * q:.12g}"


def estimate(plain: dict[str, Any]) -> Estimate:
    """A value and its error from JSON, where `None` is infinite."""
    return Estimate(*(math.inf if plain[key] is None else plain[key] for key in ("value", "error")))


def cell(plain: dict[str, Any] | None, digits: int = 5) -> str:
    """A value from JSON, with its error unless that is below the last digit."""
    return "" if plain is None else shown(estimate(plain), digits)


def _is_nil(plain: dict[str, Any] | None) -> bool:
    return plain is None or plain["value"] == plain["error"] == 0


def _servers(count: int | list[int] | None) -> str:
    if isinstance(count, list):
        return f"{min(count)} to {max(count)}"
    return str(count or "delay")


def _columns(columns: dict[str, list[Any]]) -> str:
    return table(list(columns), zip(*columns.values(), strict=True))


def tables(found: dict[str, Any]) -> str:
    """The stations, the latencies and the target, from what the JSON file holds."""
    unit, per = found["time_unit"] or "time units", f"per {found['time_unit'] or 'time unit'}"
    paragraphs = [found["note"]] if "note" in found else []
    if "stations" in found:
        paragraphs.append(_stations(found["stations"], unit, per))
        if (name := found["bottleneck"]) is not None:
            paragraphs.append(
                f"The bottleneck is {name!r}, at load {_own(found['stations'][name], 'load')}."
            )
        paragraphs.append(_latencies(found["latencies"], found["closed"], unit, per))
    if "periods" in found:
        paragraphs.append(_periods(found["periods"], unit))
    if "sweep" in found:
        paragraphs.append(sweep_table(found["sweep"], found["time_unit"] or ""))
    if "target" in found:
        paragraphs += _verdict(found["target"], per)
    return "\n\n".join(paragraphs + [textwrap.fill(note, 100) for note in found["assumptions"]])


def _own(row: dict[str, Any], key: str) -> str:
    return cell({"value": row[key], "error": row[f"{key}_error"]}, 4)


def _stations(stations: dict[str, Any], unit: str, per: str) -> str:
    rows = stations.values()
    columns = {
        "station": list(stations),
        "servers": [_servers(row["servers"]) for row in rows],
        f"visits {per}": [_own(row, "visit_rate") for row in rows],
        "load": [_own(row, "load") if row["servers"] else "" for row in rows],
        "jobs waiting": [cell(row["mean_waiting"]) for row in rows],
        "jobs present": [cell(row["mean_present"]) for row in rows],
        f"mean wait ({unit})": [cell(row["mean_wait"]) for row in rows],
    }
    if not all(_is_nil(row["shed"]) for row in rows):
        columns["share shed"] = [cell(row["shed"]) for row in rows]
    return _columns(columns)


def _law_columns(laws: list[dict[str, Any]]) -> dict[str, list[str]]:
    """The mean, the quantiles, any tails, and the loss if there is one. A law may be missing."""
    first = next((law for law in laws if "mean" in law), {})
    columns = {"mean": [cell(law.get("mean")) for law in laws]}
    for key, name in (
        ("quantiles", lambda row: level_name(row["q"])),
        ("tails", lambda row: f"P(> {row['t']:g})"),
    ):
        for n, row in enumerate(first.get(key, [])):
            columns[name(row)] = [cell(law[key][n]) if key in law else "" for law in laws]
    if not all(_is_nil(law.get("lost")) for law in laws):
        columns["share lost"] = [cell(law.get("lost")) for law in laws]
    return columns


def _latencies(laws: list[dict[str, Any]], closed: bool, unit: str, per: str) -> str:
    columns = {f"latency ({unit})": [law["route"] for law in laws], **_law_columns(laws)}
    if closed or "share lost" in columns:
        columns[f"finished {per}"] = [cell(law["throughput"]) for law in laws]
    return _columns(columns | {"method": [law["method"] for law in laws]})


def _periods(rows: list[dict[str, Any]], unit: str) -> str:
    columns = {
        "period": [row["period"] for row in rows],
        f"from ({unit})": [f"{row['start']:g}" for row in rows],
    }
    laws = _law_columns(rows)
    return _columns(columns | {"mean latency": laws.pop("mean")} | laws)


def sweep_table(points: list[dict[str, Any]], unit: str) -> str:
    """One row for each point of a sweep."""
    keys = {
        f"{key} ": [point["settings"][key] for point in points] for key in points[0]["settings"]
    }
    laws = _law_columns(points)
    columns = keys | {
        f"finished per {unit or 'time unit'}": [cell(p.get("throughput")) for p in points]
    }
    columns |= {f"mean ({unit or 'time units'})": laws.pop("mean")} | laws
    columns["bottleneck"] = [
        p.get("problem") or (f"{p['bottleneck']} at {p['load']:.3g}" if p["bottleneck"] else "")
        for p in points
    ]
    if any("met" in point for point in points):
        columns["target"] = [_VERDICTS[point.get("met", False)] for point in points]
    return _columns(columns)


_VERDICTS = {True: "met", False: "missed", None: "too close to call"}


def _verdict(target: dict[str, Any], per: str) -> list[str]:
    plan, rate, goals = target["fewest_servers"], target["highest_arrival_rate"], target["goals"]

    def results(key: str) -> str:
        return "; ".join(f"{goal['measure']} {cell(goal[key])}{goal['unit']}" for goal in goals)

    worst = " in the worst period" * target["by_period"]
    now = target.get("problem") or f"{_VERDICTS[target['met']]}: {results('now')}{worst}"
    if not (servers := plan.get("reason")):
        counts = (
            f"{name} {_servers(n)} (now {_servers(target['servers'][name])})"
            for name, n in plan["servers"].items()
        )
        servers = f"{', '.join(counts)}, for {results('planned')}{worst}" + " (not certain)" * (
            not plan["certain"]
        )
    rows = [["now", now], ["fewest servers", servers]]
    if rate is not None:
        rows.append(
            [
                "highest arrival rate",
                rate.get("reason") or f"{cell(rate)} {per} (now {target['arrival_rate']:.4g})",
            ]
        )
    wish = "; ".join(goal["text"] for goal in goals) + ", in every period" * target["by_period"]
    paragraphs = [table(["target", wish], rows)]
    if target["by_period"] and "servers" in plan:
        shifts = {name: n for name, n in plan["servers"].items() if isinstance(n, list)}
        columns: dict[str, list[Any]] = {"period": list(range(len(goals[0]["planned_by_period"])))}
        columns |= {f"servers at {name}": n for name, n in shifts.items()}
        for goal in goals:
            for key in ("now", "planned")["problem" in target :]:
                columns[f"{goal['measure']} {key}"] = [cell(x) for x in goal[f"{key}_by_period"]]
        paragraphs.append(_columns(columns))
    return paragraphs
