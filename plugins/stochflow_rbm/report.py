"""What `stochflow rbm` prints and writes for a model given by mu, Sigma and R."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stochflow.cli.building import build
from stochflow.errors import InputError
from stochflow.io.files import atomic
from stochflow.io.output import note, output_folder
from stochflow.io.tables import table
from stochflow.settings import known_keys
from stochflow.transforms import Estimate
from stochflow_rbm import checks
from stochflow_rbm.adjoint.sensitivity import require_differentiable
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.model import RBM
from stochflow_rbm.output import number, plain, shown
from stochflow_rbm.report_sensitivity import Sensitivities
from stochflow_rbm.solvers.base import Solver

MODEL = "mu", "Sigma", "R"
OPTIONS = "rtol", "budget", "seed", "assume_stable"
KEYS = *MODEL, "weights", "tails", "quantiles", "sensitivity", "method", "compare", *OPTIONS
FILES = "law.nc", "tail.png", "rbm.json"
FORMAT_VERSION = 1


def report(
    settings: dict[str, Any],
    source: str,
    *,
    tails: Sequence[float] = (),
    quantiles: Sequence[float] = (),
    method: str | None = None,
    as_json: bool = False,
    out: Path | None = None,
    **given: Any,
) -> None:
    """Answer a file's questions. What was given on the command line overrides the file."""
    given |= {"tails": tails or None, "quantiles": quantiles or None, "method": method}
    settings = known_keys(settings, KEYS, source)
    settings |= {key: value for key, value in given.items() if value is not None}
    for key in MODEL:
        if key not in settings:
            raise InputError(
                f"{source} has no {key}; give mu, Sigma and R, or one [stations.NAME] table for "
                "each station of a network"
            )
    rbm = RBM(*(settings[key] for key in MODEL))
    weights = checks.weight_vector(settings.get("weights"), rbm.dimension)
    t = checks.thresholds(checks.real_array("tails", settings.get("tails", []))).ravel()
    q = checks.real_array("quantiles", settings.get("quantiles", [0.5, 0.95, 0.99]))
    q = checks.levels(q).ravel()
    if sensitive := checks.switch("sensitivity", settings.get("sensitivity", False)):
        require_differentiable(rbm)
    options = {key: settings[key] for key in OPTIONS if key in settings}
    settings.setdefault("method", "auto")
    solvers = [
        build(settings[key], Solver, key) for key in ("compare", "method") if key in settings
    ]
    if out is not None:
        output_folder(out, source, FILES)

    law, *beside = [rbm.stationary(solver, **options) for solver in solvers][::-1]
    if "tails" not in settings:
        t = np.unique([float(f"{x:.2g}") for x in law.quantile([0.5, 0.9, 0.99], weights).value])
    answers = [_answers(each, t, q, weights) for each in (law, *beside)]
    found = {"format_version": FORMAT_VERSION, "weights": weights.tolist()}
    found |= _plain(law, answers[0], t, q)
    if beside:
        found["compare"] = _plain(beside[0], answers[1], t, q)
    total = "sum" if (weights == 1).all() else "weighted sum"
    tables = _tables([law, *beside], answers, t, q, total)
    if sensitive:
        slopes = Sensitivities.of(law, q, weights)
        found["sensitivity"] = slopes.plain()
        tables += "\n\n" + slopes.tables(rbm.R, weights, total)
    text = json.dumps(found, indent=2, allow_nan=False)
    print(text if as_json else tables)

    if out is not None or not as_json:
        from stochflow_rbm.laws.plot import plot

        folder = output_folder(out, source, FILES)
        with atomic(folder / "rbm.json", overwrite=False) as draft:
            draft.write_text(text + "\n", encoding="utf-8")
        with atomic(folder / "tail.png", overwrite=False) as draft:
            plot(law, None if (weights == 1).all() else weights, *beside).savefig(
                draft, format="png"
            )
        law.save(folder / "law.nc")
        note(f"wrote {', '.join(FILES)} to {folder}")


def _answers(law: StationaryLaw, t: np.ndarray, q: np.ndarray, w: np.ndarray) -> list[Estimate]:
    tails = law.tail(t, w) if len(t) else Estimate([])
    return [law.mean(), tails, law.quantile(q, w) if len(q) else Estimate([])]


def _plain(
    law: StationaryLaw, answers: list[Estimate], t: np.ndarray, q: np.ndarray
) -> dict[str, Any]:
    """The answers as JSON values. An infinite error becomes null."""

    def rows(key: str, at: np.ndarray, found: Estimate) -> list[dict[str, Any]]:
        return [{key: x, **plain(found[n])} for n, x in enumerate(at.tolist())]

    means, tails, quantiles = answers
    return {
        "method": law.method,
        "accuracy": number(law.accuracy),
        "evidence": {
            key: value if isinstance(value, str | int) else number(value)
            for key, value in law.evidence.items()
        },
        "means": rows("coordinate", np.arange(law.rbm.dimension), means),
        "tails": rows("t", t, tails),
        "quantiles": rows("q", q, quantiles),
    }


def _tables(
    laws: list[StationaryLaw],
    answers: list[list[Estimate]],
    t: np.ndarray,
    q: np.ndarray,
    total: str,
) -> str:
    law = laws[0]
    titles = [
        ("coordinate", "mean", np.arange(law.rbm.dimension)),
        ("t", f"P({total} > t)", t),
        ("q", f"quantile of the {total}", q),
    ]
    paragraphs = [law.summary()]
    for (key, title, at), (found, *others) in zip(titles, zip(*answers, strict=True), strict=True):
        header = [key, title]
        rows = [[f"{x:.12g}", shown(found[n], 7)] for n, x in enumerate(at)]
        for other in others:
            header += [laws[1].method, "relative difference"]
            gaps = abs(found.value - other.value) / np.maximum(other.value, 1e-300)
            for n, row in enumerate(rows):
                row += [shown(other[n], 7), f"{gaps[n]:.1e}"]
        paragraphs += [table(header, rows)] * bool(rows)
    return "\n\n".join(paragraphs)
