"""A result as a table of text."""

import numpy as np

from stochflow.experiment.results.contents import Contents
from stochflow.io.tables import table

_SHOWN = 4


def summary(result: Contents, limit: int | None = 30) -> str:
    """The last value of each metric, in one row for each run."""
    rows = []
    for k, (point, run) in enumerate(result.points()):
        if k == limit:
            break
        times = run.variables["time"][1] if "time" in run.variables else np.empty(0)
        note = run.provenance.get("error", run.status)
        cells = [_last(run, name) if name in run and times.size else "" for name in result]
        rows.append(
            [
                *point.values(),
                f"{times[-1]:g}" if times.size else "",
                *cells,
                run.seed,
                note,
            ]
        )
    text = table([*result.axes, "time", *result, "seed", "status"], rows)
    hidden = len(result.provenance.get("runs", rows)) - len(rows)
    notes = [f"... and {hidden} more runs"] if hidden else []
    if "replica" in result.variables:
        notes.append("Values are means over the replicas, ± one standard error.")
    return "\n".join([text, *notes])


def _last(run: Contents, name: str) -> str:
    axes, values = run.variables[name]
    last = values[:, -1] if axes[0] == "replica" else values[None, -1]
    if last[0].size > _SHOWN:
        return "[" + " × ".join(map(str, last[0].shape)) + " values]"
    with np.errstate(invalid="ignore"):
        return ", ".join(
            f"{column.mean():.5g}"
            + (f" ± {column.std(ddof=1) / len(last) ** 0.5:.2g}" if len(last) > 1 else "")
            for column in last.reshape(len(last), -1).T
        )
