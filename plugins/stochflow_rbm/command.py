"""`stochflow rbm`."""

import functools
from collections.abc import Callable
from typing import Annotated

import typer

from stochflow.cli.options import Out, Overrides, Source
from stochflow.errors import InputError
from stochflow.settings import read, spelling


def rbm(
    source: Source,
    overrides: Overrides = None,
    tails: Annotated[
        list[float] | None,
        typer.Option("--tail", metavar="T", help="The probability of exceeding T. Repeatable."),
    ] = None,
    quantiles: Annotated[
        list[float] | None,
        typer.Option("--quantile", metavar="Q", help="A quantile, such as 0.99. Repeatable."),
    ] = None,
    sensitivity: Annotated[
        bool,
        typer.Option("--sensitivity", help="Also the answers' derivatives in mu, Sigma and R."),
    ] = False,
    method: Annotated[
        str | None, typer.Option(metavar="M", help="A method's name. Default: auto.")
    ] = None,
    rtol: Annotated[float | None, typer.Option(help="The relative error to aim for.")] = None,
    budget: Annotated[float | None, typer.Option(help="The seconds to spend at most.")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of all random choices.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, and write files only with --out.")
    ] = False,
    out: Out = None,
) -> None:
    """Find the stationary law of a reflected Brownian motion, or of a queueing network.

    The file has mu, Sigma and R, or one [stations.NAME] table per station. Prints means, tails
    and quantiles with their errors, and draws the tail. `stochflow examples harrison` prints a
    file to start from.
    """
    settings = read(source, overrides or [])
    if any(spelling(key) in ("stations", "station", "routes", "users") for key in settings):
        from stochflow_rbm.network.report import report as network_report

        report: Callable[..., None] = functools.partial(network_report, overrides=overrides or [])
    else:
        from stochflow_rbm.report import report as rbm_report

        report = rbm_report
    if sensitivity and not any(spelling(key) == "mu" for key in settings):
        raise InputError("--sensitivity needs a model that is given by mu, Sigma and R")
    report(
        settings,
        source,
        tails=tails or [],
        quantiles=quantiles or [],
        method=method,
        as_json=as_json,
        out=out,
        rtol=rtol,
        budget=budget,
        seed=seed,
        **({"sensitivity": True} if sensitivity else {}),
    )
