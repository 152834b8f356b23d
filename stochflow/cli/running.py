"""`stochflow run`."""

import concurrent.futures
import contextlib
import multiprocessing
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stochflow.cli.options import Out, Overrides, Source
from stochflow.errors import InputError, RunError, StochflowError, WriteError
from stochflow.io.files import unused
from stochflow.io.output import note, output_folder

if TYPE_CHECKING:
    from stochflow.experiment.results.result import Result

FIGURES = ("metrics.png", "metrics.pdf", "final.png", "final.pdf")
CHECKPOINTS = "stochflow-checkpoints"


def run(
    source: Source,
    overrides: Overrides = None,
    out: Out = None,
    jobs: Annotated[int, typer.Option(min=1, help="Worker processes for a sweep or replicas.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
) -> None:
    """Run an experiment. Prints a summary, and writes result.nc and figures.

    An interrupted run goes on when the command is repeated with the same --out.
    """
    from stochflow.cli.study import Study
    from stochflow.experiment.results.labels import grid
    from stochflow.experiment.run.sigterm import Terminable
    from stochflow.experiment.sweeps.sweep import labelled_axes, sweep_axes

    study = Study(source, overrides or [])
    axes = labelled_axes(study.axes)
    experiments = [
        study.build(**{name: axes[name][label] for name, label in point.items()})
        for point in grid(axes)
    ]
    folder = output_folder(out, source, ["result.nc", *FIGURES])
    resuming = (folder / CHECKPOINTS).exists()
    first, share = experiments[0], None
    if len(experiments) < jobs and first.replicas and not first.stop:
        share = -(-first.replicas * len(experiments) // jobs)
    try:
        with Terminable(), _executor(jobs, scheduler) as executor:
            result = sweep_axes(study.build, axes, executor, folder / CHECKPOINTS, share, None)
    except BaseException as error:
        _salvage(getattr(error, "result", None), folder, error)
        if isinstance(error, StochflowError) and not (resuming or isinstance(error, WriteError)):
            # It would fail again, and its checkpoints would only block the mended file.
            shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
            with contextlib.suppress(OSError):  # only if empty
                folder.rmdir()
        raise
    _report(result, folder)


@contextlib.contextmanager
def _executor(jobs: int, scheduler: str | None) -> Iterator[Any]:
    if scheduler is not None:
        try:
            from distributed import Client

            client = Client(scheduler, timeout=10)
        except ImportError as error:
            raise InputError(
                "--scheduler needs Dask; install stochflow with its [cluster] extra"
            ) from error
        except (OSError, ValueError) as error:
            raise InputError(
                f"--scheduler: cannot reach a Dask scheduler at {scheduler} ({error})"
            ) from error
        with client:
            yield client
    elif jobs > 1:
        with concurrent.futures.ProcessPoolExecutor(jobs) as pool:
            try:
                yield pool
            except BaseException:
                for worker in multiprocessing.active_children():
                    worker.terminate()  # each saves its checkpoint
                raise
    else:
        yield None


def _salvage(partial: "Result | None", folder: Path, error: BaseException) -> None:
    if partial is not None and len(partial.variables.get("time", ((), ()))[1]):
        try:
            partial.save(path := unused(folder / "partial", ".nc"))
        except WriteError as failure:
            print(partial)
            note(f"the records so far could not be saved: {failure}")
            return
        note(f"the records so far are in {path}")
        if not isinstance(error, Exception):
            note(f"to go on, repeat the command with --out {folder}")


def _report(result: "Result", folder: Path) -> None:
    from stochflow.experiment.results.summary import summary

    try:
        result.save(folder / "result.nc")
    except WriteError:
        note(f"the checkpoints are kept; to finish, repeat the command with --out {folder}")
        raise
    finally:
        print(summary(result, limit=None))
    if not result.failures:
        shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
    for name, draw in (("metrics", result.plot), ("final", result.plot_final)):
        try:
            figure = draw()
        except InputError as error:
            note(f"no {name} figure: {error}")
            continue
        for suffix in ("png", "pdf"):
            figure.savefig(folder / f"{name}.{suffix}")
    note(f"wrote result.nc and figures to {folder}")
    if result.failures:
        raise RunError(f"{result.status}; the table gives the reasons")
