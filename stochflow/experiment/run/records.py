"""The values of the metrics over a run."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.metrics.base import MetricLike, Snapshot
from stochflow.metrics.fusing import as_recorded
from stochflow.numerics.seeding import Seeded

RESERVED = re.compile(
    r"time|replica|coordinate|particle|(final|target|floor|state|axis|packed|chains|mixing)__.*"
)


def valid_name(what: str, name: Any) -> str:
    """A name that can label an array, in memory and in a netCDF file."""
    if (
        not isinstance(name, str)
        or not name.isprintable()
        or "/" in name
        or name.strip(" .") != name
        or not name
    ):
        raise InputError(
            f"the {what} name {name!r} cannot be stored in a netCDF file; use text with no '/', "
            "and no space or dot at either end"
        )
    if RESERVED.fullmatch(name):
        raise InputError(
            f"the {what} name {name!r} is taken by a part of the result; choose another"
        )
    return name


def valid_metrics(metrics: Any) -> dict[str, MetricLike]:
    """A copy of the metrics, by name."""
    if not isinstance(metrics, Mapping):
        raise InputError(
            f'metrics must be a dict, as in {{"mean": sf.metrics.Mean()}}; got {metrics!r:.80}'
        )
    for name, metric in metrics.items():
        if not callable(metric) or isinstance(metric, type):
            raise InputError(
                f"the metric {name!r} must be a function or an instance such as "
                f"sf.metrics.Mean(), got {metric!r:.80}"
            )
    return {valid_name("metric", name): metric for name, metric in metrics.items()}


def evaluate(name: str, metric: MetricLike, snapshot: Snapshot) -> Tensor:
    """A metric's value as a real tensor that starts with the replica axes."""
    points, batch = snapshot.measure.points, snapshot.measure.batch
    version, value = points._version, metric(snapshot)
    if points._version != version:
        raise InputError(f"the metric {name!r} changes the particles in place; work on a copy")
    if not isinstance(value, Tensor):
        if np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"the metric {name!r} must return real numbers, got {value!r:.80}")
        value = torch.tensor(np.asarray(value, float))
    if value.is_complex() or value.shape[: len(batch)] != batch:
        raise InputError(
            f"the metric {name!r} must return real values with a leading axis {list(batch)} for "
            f"the replicas, got {value.dtype} of shape {list(value.shape)}; reduce over the last "
            "axes only"
        )
    return value


class Records:
    """`values[name][:count]` holds a metric's records, and `steps[:count]` when they were taken."""

    def __init__(
        self,
        metrics: Mapping[str, MetricLike],
        first: Snapshot,
        capacity: int,
        seeded: Callable[[str], Seeded],
    ) -> None:
        metrics = {name: as_recorded(metric) for name, metric in metrics.items()}
        self.metrics, self.count = metrics, 0
        self._seeded = {name: seeded(f"metric {name}") for name in metrics}
        self.first = {name: self._value(name, 0, first) for name in metrics}
        self.capacity = capacity
        self.graphs: dict[str, list[Tensor]] = (
            {name: [] for name in metrics} if torch.is_grad_enabled() else {}
        )

    def _value(self, name: str, step: int, snapshot: Snapshot) -> Tensor:
        return self._seeded[name](step, evaluate, name, self.metrics[name], snapshot)

    @property
    def bytes(self) -> int:
        """The size of all the records of the run."""
        return 8 * self.capacity * (2 + sum(value.numel() for value in self.first.values()))

    def allocate(self) -> None:
        """Reserve the arrays. The system backs them with memory only as they fill."""
        self.steps, self.times = np.empty(self.capacity, np.int64), np.empty(self.capacity)
        self.values = {
            name: np.empty((self.capacity, *value.shape)) for name, value in self.first.items()
        }

    def add(self, step: int, snapshot: Snapshot) -> None:
        """Record every metric, or none if one of them fails."""
        for name in self.metrics:
            value = self._value(name, step, snapshot) if step else self.first[name]
            if value.shape != self.first[name].shape:
                raise InputError(
                    f"the metric {name!r} changed shape from {list(self.first[name].shape)} to "
                    f"{list(value.shape)} at step {step}"
                )
            self.values[name][self.count] = value.numpy(force=True) if value.ndim else value.item()
            if self.graphs:
                self.graphs[name].append(value)
        self.steps[self.count], self.times[self.count] = step, snapshot.time
        self.count += 1

    def restore(
        self, steps: np.ndarray, times: np.ndarray, values: Mapping[str, np.ndarray]
    ) -> None:
        """Take over earlier records."""
        self.count = n = len(steps)
        self.steps[:n], self.times[:n] = steps, times
        for name, array in self.values.items():
            array[:n] = values[name]

    def so_far(self) -> dict[str, np.ndarray]:
        """The records, and their times under "time"."""
        return {
            name: array[: self.count] for name, array in {**self.values, "time": self.times}.items()
        }
