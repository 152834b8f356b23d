"""What `stochflow rbm` prints and writes for a network."""

import contextlib
import json
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stochflow.cli.output import note, output_folder
from stochflow.errors import AccuracyWarning
from stochflow.io.files import atomic
from stochflow_rbm.network import answers
from stochflow_rbm.network.latency import Shortfall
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
    asked = study(settings, **given)
    if out is not None:
        output_folder(out, source, FILES)

    with _one_warning():
        solution = asked.network.solve(routes=asked.routes, **asked.options)
        found = {"format_version": FORMAT_VERSION, **answers.everything(solution, asked)}
    text = json.dumps(found, indent=2, allow_nan=False)
    print(text if as_json else tables(found))

    if out is not None or not as_json:
        folder = output_folder(out, source, FILES)
        first, *others = map(solution.latency, asked.routes)
        figure = first.plot(*others, unit=asked.unit)
        with atomic(folder / FILES[0], overwrite=False) as draft:
            figure.savefig(draft, format="png")
        with atomic(folder / FILES[1], overwrite=False) as draft:
            draft.write_text(text + "\n", encoding="utf-8")
        note(f"wrote {' and '.join(str(folder / name) for name in FILES)}")


@contextlib.contextmanager
def _one_warning() -> Iterator[None]:
    """The tables show each error bar, so the answers that miss `rtol` share one warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Shortfall)
        yield
    for other in (warning for warning in caught if warning.category is not Shortfall):
        warnings.warn(other.message, stacklevel=1)
    if any(warning.category is Shortfall for warning in caught):
        warnings.warn(
            "some answers miss rtol, as their error bars show; simulating with a larger --budget "
            "may do better",
            AccuracyWarning,
            stacklevel=1,
        )
