"""What `stochflow rbm` prints and writes for a network."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stochflow.cli.output import note, output_folder, table
from stochflow.errors import InputError, finite
from stochflow.files import atomic
from stochflow.transforms import Estimate
from stochflow_rbm.network import answers, checks
from stochflow_rbm.network.settings import study

FILES = "latency.png", "network.json"
FORMAT_VERSION = 1


def report(
    settings: dict[str, Any],
    source: str,
    *,
    tails: Sequence[float] = (),
    quantiles: Sequence[float] = (),
    as_json: bool = False,
    out: Path | None = None,
    **given: Any,
) -> None:
    """Answer a file's questions. `method`, `rtol`, `budget` and `seed` override the file's."""
    network, routes, target, unit, options = study(settings)
    options |= {key: value for key, value in given.items() if value is not None}
    times = [finite("--tail", t) for t in tails]
    levels = [checks.probability("--quantile", q) for q in quantiles] or [0.5, 0.95, 0.99]
    if not isinstance(options.get("method", ""), str):
        raise InputError(f"method must be a name, got {options['method']!r}")
    if out is not None:
        output_folder(out, source, FILES)

    solution = network.solve(routes=routes, **options)
    laws = [solution.latency(route) for route in routes]
    found = {
        "format_version": FORMAT_VERSION,
        "time_unit": unit or None,
        "bottleneck": network.bottleneck,
        "stations": answers.stations(solution),
        "latencies": [answers.latency(law, levels, times) for law in laws],
        "simulated_visits": solution.visits,
    }
    if target:
        options.pop("method", None)
        found["target"] = answers.capacity(solution, target, options)
    text = json.dumps(found, indent=2, allow_nan=False)
    print(text if as_json else "\n\n".join(_paragraphs(found)))

    if out is not None or not as_json:
        folder = output_folder(out, source, FILES)
        figure = laws[0].plot(*laws[1:], unit=unit)
        with atomic(folder / FILES[0], overwrite=False) as draft:
            figure.savefig(draft, format="png")
        with atomic(folder / FILES[1], overwrite=False) as draft:
            draft.write_text(text + "\n", encoding="utf-8")
        note(f"wrote {' and '.join(str(folder / name) for name in FILES)}")


def _shown(plain: dict[str, Any]) -> str:
    """Five digits for a value that is good to more, and else the value with its error."""
    value, error = (math.inf if plain[key] is None else plain[key] for key in ("value", "error"))
    return f"{value:.5g}" if error <= 2e-6 * value else str(Estimate(value, error))


def _level(q: float | None) -> str:
    return "mean" if q is None else f"p{100 * q:.12g}"


def _paragraphs(found: dict[str, Any]) -> list[str]:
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
    return paragraphs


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
