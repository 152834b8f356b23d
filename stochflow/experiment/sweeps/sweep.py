"""One experiment for every combination of some parameters, here or on workers."""

import collections
import hashlib
import itertools
import math
import numbers
import re
import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stochflow.errors import InputError, RunError
from stochflow.experiment.definition import Experiment
from stochflow.experiment.results.labels import grid, label_of
from stochflow.experiment.results.result import Result, load
from stochflow.experiment.results.stacking import Part, join_replicas, stack
from stochflow.experiment.run.accuracy.bias import BiasMeter
from stochflow.experiment.run.loop import progress_bar
from stochflow.experiment.run.records import valid_name
from stochflow.experiment.sweeps.workers import Task, execute, message
from stochflow.io.files import PathLike, require_writable
from stochflow.validation import of_type, whole

MAX_POINTS = 100_000


class SweepWarning(UserWarning):
    """Some points of a sweep failed. `result.failures` lists them."""


def sweep(
    build: Callable[..., Experiment],
    executor: Any = None,
    *,
    checkpoint: PathLike | None = None,
    replicas_per_task: int | None = None,
    progress: bool | None = None,
    **axes: Iterable[Any],
) -> Result:
    """Run `build(**point)` at every point of the product of the axes, into one labelled result.

    A point that fails is reported in a warning and in `result.failures`, and costs no other.

    Args:
        build: Makes the `Experiment` for one point.
        executor: A `concurrent.futures` executor or a Dask client. Each task gets one thread.
        checkpoint: A folder. A sweep that is started again skips or resumes what is in it.
        replicas_per_task: Splits each point's replicas into tasks, with the same result.
        progress: Show a bar. By default a long sweep shows one on a terminal.
        axes: The values of each parameter: a list, or a dict from labels to values.
    """
    return sweep_axes(build, labelled_axes(axes), executor, checkpoint, replicas_per_task, progress)


def labelled_axes(axes: Mapping[str, Any]) -> dict[str, dict[Any, Any]]:
    """Each axis as a dict from labels to values."""
    values = {valid_name("axis", name): _labelled(name, given) for name, given in axes.items()}
    if (count := math.prod(map(len, values.values()))) > MAX_POINTS:
        raise InputError(f"a sweep of {count} points is over the limit of {MAX_POINTS}")
    return values


def sweep_axes(
    build: Callable[..., Experiment],
    axes: dict[str, dict[Any, Any]],
    executor: Any,
    checkpoint: PathLike | None,
    replicas_per_task: int | None,
    progress: bool | None,
) -> Result:
    """`sweep` over `labelled_axes`, which may have any names."""
    labels = {name: list(labelled) for name, labelled in axes.items()}
    size = None if replicas_per_task is None else whole("replicas_per_task", replicas_per_task)
    if checkpoint is not None:
        require_writable(Path(checkpoint, "point.nc"))

    points, tasks = list(grid(labels)), list[Task]()
    outcomes: list[list[Result | BaseException]] = [[] for _ in points]

    def planned() -> Iterator[Task]:
        """One point at a time, since `build` may change objects that the points share."""
        for k, point in enumerate(points):
            try:
                experiment = build(**{name: axes[name][label] for name, label in point.items()})
                of_type("what build returns", experiment, base=Experiment)
                if clash := axes.keys() & experiment.metrics.keys():
                    raise InputError(f"{clash.pop()!r} names both an axis and a metric; rename one")
                new = _tasks(k, point, experiment, size, checkpoint)
            except Exception as error:
                outcomes[k].append(error)
                new = []
            bar.total += len(new) - 1
            tasks.extend(new)
            yield from new

    finished: dict[int, Result | BaseException] = {}
    try:
        with progress_bar(
            len(points), "run", progress if len(points) > 1 or size else False
        ) as bar:
            for k, outcome in execute(planned(), executor, progress):
                finished[k] = outcome
                bar.update()
    except BaseException as error:
        vars(error)["result"] = _gather(labels, outcomes, tasks, finished, error)
        raise
    result = _gather(labels, outcomes, tasks, finished, None)
    errors = [next((o for o in parts if isinstance(o, BaseException)), None) for parts in outcomes]
    if errors[0] is not None and all(errors):
        vars(errors[0])["result"] = result
        raise errors[0]
    if any(errors):
        lines = (f"\n  {point}: {message}" for point, message in result.failures[:10])
        warnings.warn(f"{result.status}:{''.join(lines)}", SweepWarning, stacklevel=3)
    return result


def _labelled(name: str, given: Any) -> dict[Any, Any]:
    """An axis as labels and values. Numbers label themselves, and anything else gets text."""
    if isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        raise InputError(f"the axis {name!r} must be a list of values, got {given!r}")
    if hasattr(given, "__array__") and not isinstance(given, torch.Tensor):
        given = np.asarray(given)
    if isinstance(given, np.ndarray | torch.Tensor):
        given = given[: MAX_POINTS + 1].tolist()
    keys = list(itertools.islice(given, MAX_POINTS + 1))
    if len(keys) > MAX_POINTS:
        raise InputError(f"the axis {name!r} is over the limit of {MAX_POINTS} points; use fewer")
    values = list(given.values()) if isinstance(given, Mapping) else keys
    if not keys:
        raise InputError(f"the axis {name!r} has no values")
    if all(
        isinstance(key, numbers.Real) and not isinstance(key, bool) and abs(float(key)) < 2**63
        for key in keys
    ):
        if len(set(keys)) < len(keys):
            raise InputError(f"the axis {name!r} repeats a value: {keys}")
        return dict(zip(np.array(keys).tolist(), values, strict=True))
    texts = [label_of(key) for key in keys]
    if bad := next((text for text in texts if re.search("[\0\ud800-\udfff]", text)), None):
        raise InputError(f"the label {bad!r} on the axis {name!r} cannot be stored; use plain text")
    counts = collections.Counter(texts)
    unique = [f"{text} #{k + 1}" if counts[text] > 1 else text for k, text in enumerate(texts)]
    return dict(zip(unique, values, strict=True))


def _tasks(
    k: int, point: dict[str, Any], e: Experiment, size: int | None, folder: PathLike | None
) -> list[Task]:
    parts: list[range | None] = [None]
    if size and e.replicas and size < e.replicas:
        if e.stop:
            raise InputError(
                "a stopping rule looks at all replicas, so they cannot be split into tasks"
            )
        parts = [
            range(first, min(first + size, e.replicas)) for first in range(0, e.replicas, size)
        ]
    key = sorted(
        (name, label if isinstance(label, str) else float(label)) for name, label in point.items()
    )
    digests = (hashlib.sha256(repr((key, part)).encode()).hexdigest()[:20] for part in parts)
    paths = [
        None if folder is None else Path(folder, f"{digest}.nc").expanduser().absolute()
        for digest in digests
    ]
    if e.seed is None and len(parts) > 1:  # the parts of one run share its seed
        stored = (load(path).seed for path in paths if path and path.exists())
        e = e.replace(seed=next(stored, secrets.randbits(48)))
    meter = BiasMeter(e) if e.metrics else None
    return [Task(k, e, part, path, meter) for part, path in zip(parts, paths, strict=True)]


def _gather(
    labels: dict[str, list[Any]],
    outcomes: list[list[Result | BaseException]],
    tasks: list[Task],
    finished: dict[int, Result | BaseException],
    interruption: BaseException | None,
) -> Result:
    for k, task in enumerate(tasks):
        # The run that was interrupted has records; the ones after it never began.
        outcomes[task.point].append(finished.get(k) or interruption or RunError("not run"))
        interruption = interruption if k in finished else None
    points = [_one_point(parts or [RunError("not run")]) for parts in outcomes]
    result = Result(*stack(labels, points))
    meters = {task.point: task.bias_meter for task in tasks}
    result.bias_meters = [meters.get(k) for k in range(len(points))]
    return result


def _one_point(parts: list[Result | BaseException]) -> Part:
    error = next((part for part in parts if isinstance(part, BaseException)), None)
    if error is None:
        return join_replicas(
            [Part(p.variables, p.provenance) for p in parts if isinstance(p, Result)]
        )
    partial = getattr(error, "result", None) if len(parts) == 1 else None
    if not isinstance(partial, Result):
        partial = Result({}, {"metrics": [], "status": "failed"})
    # The particles where a run broke off must not pass for its final ones.
    ended = partial.status in ("finished", "stopped by rule")
    kept = {n: v for n, v in partial.variables.items() if ended or not n.startswith("final__")}
    return Part(kept, partial.provenance | {"status": "failed", "error": message(error)})
