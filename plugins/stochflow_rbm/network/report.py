"""What `stochflow rbm` prints and writes for a network."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stochflow.cli.output import note, output_folder
from stochflow.files import atomic
from stochflow_rbm.network import answers
from stochflow_rbm.network.settings import study
from stochflow_rbm.network.text import tables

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
    """Answer a file's questions. What was given on the command line overrides the file."""
    given |= {"tails": tails or None, "quantiles": quantiles or None}
    network, routes, times, levels, target, unit, options = study(settings, **given)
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
    print(text if as_json else tables(found))

    if out is not None or not as_json:
        folder = output_folder(out, source, FILES)
        figure = laws[0].plot(*laws[1:], unit=unit)
        with atomic(folder / FILES[0], overwrite=False) as draft:
            figure.savefig(draft, format="png")
        with atomic(folder / FILES[1], overwrite=False) as draft:
            draft.write_text(text + "\n", encoding="utf-8")
        note(f"wrote {' and '.join(str(folder / name) for name in FILES)}")
