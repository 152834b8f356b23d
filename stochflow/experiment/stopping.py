"""Rules that end a run early. Any function of the records so far will do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from stochflow.errors import unknown
from stochflow.validation import checked, finite, of_type, positive, whole

Rule = Callable[[Mapping[str, np.ndarray]], bool]


class StoppingRule(ABC):
    """Decides at each record whether the run is over."""

    @abstractmethod
    def __call__(self, records: Mapping[str, np.ndarray]) -> bool:
        """True ends the run. `records` has each metric and "time", with time as the first axis."""


def _history(records: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    if name not in records:
        raise unknown("metric in the stopping rule", name, records)
    return records[name]


@attrs.frozen
class Below(StoppingRule):
    """Stops once a metric is below the threshold in every replica and coordinate."""

    metric: str = checked(of_type, base=str)
    threshold: float = checked(finite)

    def __call__(self, records: Mapping[str, np.ndarray]) -> bool:
        return bool((_history(records, self.metric)[-1] < self.threshold).all())


@attrs.frozen
class Plateau(StoppingRule):
    """Stops once a metric's mean over `window` records is within `rtol` of the window before."""

    metric: str = checked(of_type, base=str)
    window: int = checked(whole, 50)
    rtol: float = checked(positive, 1e-3)

    def __call__(self, records: Mapping[str, np.ndarray]) -> bool:
        values = _history(records, self.metric)[-2 * self.window :]
        if len(values) < 2 * self.window:
            return False
        before, after = values[: self.window].mean(0), values[self.window :].mean(0)
        return bool((abs(after - before) <= self.rtol * abs(before)).all())
