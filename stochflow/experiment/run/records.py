"""The values of the metrics over a run."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stochflow.errors import InputError
from stochflow.experiment.run.absorption import EXITS
from stochflow.experiment.run.meters import Meter
from stochflow.integrators import State
from stochflow.metrics.base import MetricLike

RESERVED = re.compile(
    r"time|replica|coordinate|particle|(final|bias|target|floor|state|axis|packed|chains|mixing)__.*"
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


class Records:
    """`values[name][:count]` holds a metric's records, and `steps[:count]` when they were taken."""

    def __init__(self, meters: Mapping[str, Meter], start: State, capacity: int) -> None:
        self.meters, self.capacity, self.count = meters, capacity, 0
        self.first = {name: meter.read(start, 0) for name, meter in meters.items()}
        self.graphs: dict[str, list[Tensor]] = (
            {name: [] for name in meters} if torch.is_grad_enabled() else {}
        )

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

    def add(self, step: int, time: float, state: State) -> None:
        """Record every metric, or none if one of them fails."""
        for name in self.meters:
            value = self._read(name, state, step) if step else self.first[name]
            if value.shape != self.first[name].shape:
                raise InputError(
                    f"the metric {name!r} changed shape from {list(self.first[name].shape)} to "
                    f"{list(value.shape)} at step {step}"
                )
            self.values[name][self.count] = value.numpy(force=True) if value.ndim else value.item()
            if self.graphs:
                self.graphs[name].append(value)
        self.steps[self.count], self.times[self.count] = step, time
        self.count += 1

    def _read(self, name: str, state: State, step: int) -> Tensor:
        try:
            return self.meters[name].read(state, step)
        except InputError:
            if EXITS not in state.extras or state.extras[EXITS].isinf().all():
                raise
            return torch.full_like(self.first[name], torch.nan)  # it needs more survivors

    def extend(
        self,
        steps: ArrayLike,
        times: Sequence[float] | np.ndarray,
        values: Mapping[str, np.ndarray],
    ) -> None:
        """Add records that were taken elsewhere."""
        rows = slice(self.count, self.count + len(times))
        self.steps[rows], self.times[rows] = steps, times
        for name, array in self.values.items():
            array[rows] = values[name]
        self.count = rows.stop

    def has(self, step: int) -> bool:
        """Whether the latest record is of this step."""
        return self.count > 0 and self.steps[self.count - 1] == step

    def drop_after(self, step: int) -> None:
        """Forget the records of later steps."""
        self.count = int(np.searchsorted(self.steps[: self.count], step, "right"))

    def so_far(self) -> dict[str, np.ndarray]:
        """The records, and their times under "time"."""
        return {
            name: array[: self.count] for name, array in {**self.values, "time": self.times}.items()
        }
