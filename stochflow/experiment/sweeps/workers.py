"""Runs the tasks of a sweep, here or on an executor."""

import concurrent.futures as futures
import contextlib
import os
import queue
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import threadpoolctl
import torch

from stochflow.errors import InputError, RunError, WriteError
from stochflow.experiment.definition import Experiment
from stochflow.experiment.results.result import Result
from stochflow.validation import of_type


class Task(NamedTuple):
    """One point of a sweep, or some of its replicas."""

    point: int
    experiment: Experiment
    replicas: range | None
    checkpoint: Path | None
    bias_meter: Any = None


def _attempt(task: Task, progress: bool | None = False) -> Result | BaseException:
    try:
        return task.experiment.run_replicas(task.replicas, progress, task.checkpoint)
    except Exception as error:
        return error


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpoolctl.threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


def _process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _work(payload: bytes, sender: tuple[str, int]) -> Result | BaseException:
    """A task on a worker. An error goes back as text, since not every exception can travel."""
    with contextlib.nullcontext() if _process() == sender else _one_thread():
        outcome = _attempt(cloudpickle.loads(payload))
    if isinstance(outcome, Result):
        return outcome
    error = (WriteError if isinstance(outcome, WriteError) else RunError)(message(outcome))
    error.result = getattr(outcome, "result", None)
    return error


def execute(
    tasks: Iterable[Task], executor: Any, progress: bool | None
) -> Iterator[tuple[int, Result | BaseException]]:
    """Each task's position with its result or its error, as they finish."""
    if executor is None:
        yield from ((k, _attempt(task, progress)) for k, task in enumerate(tasks))
        return
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    of_type("executor", executor, base=futures.Executor)
    orphans, pending, payloads = [], {}, {}
    with _one_thread():
        try:
            for k, task in enumerate(tasks):
                try:
                    payloads[k] = cloudpickle.dumps(task._replace(bias_meter=None))
                    pending[executor.submit(_work, payloads[k], _process())] = k
                except futures.BrokenExecutor:
                    orphans.append(k)
                except Exception as error:
                    yield k, error
            # Unlike `as_completed`, a callback also hears of a task cancelled in the queue.
            done = queue.SimpleQueue[futures.Future[Any]]()
            for future in pending:
                future.add_done_callback(done.put)
            for future in (done.get() for _ in pending):
                if future.cancelled():
                    yield pending[future], RunError("the task was cancelled; run the sweep again")
                elif isinstance(future.exception(), futures.BrokenExecutor):
                    orphans.append(pending[future])
                else:
                    yield pending[future], future.exception() or future.result()
        finally:
            for future in pending:
                future.cancel()
        # One dead process breaks a whole pool. Alone, each task shows whether it was the cause.
        for k in sorted(orphans):
            with futures.ProcessPoolExecutor(1, getattr(executor, "_mp_context", None)) as pool:
                future = pool.submit(_work, payloads[k], _process())
                yield k, future.exception() or future.result()


def message(error: BaseException) -> str:
    """An error as a line of a table."""
    return (
        str(error)
        if isinstance(error, InputError | RunError)
        else f"{type(error).__name__}: {error}"
    )
