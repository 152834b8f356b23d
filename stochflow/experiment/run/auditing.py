"""Compares compiled code with torch now and then, on the particles of the run itself."""

import time

from stochflow.experiment.run.stepping import Stepper
from stochflow.experiment.run.variants import MISMATCH, Variants
from stochflow.integrators import State

_SHARE = 0.03  # of a run's time
_LEAST = 0.003  # seconds that a comparison is expected to take


class Audit:
    """`trusted` is the last step at which all compiled code agreed with torch, and its state."""

    def __init__(self, stepper: Stepper, others: list[Variants], start: tuple[int, State]) -> None:
        self.stepper, self.functions, self.trusted = stepper, [stepper.variants, *others], start
        self._last, self._cost = time.perf_counter(), 0.0

    def passes(self, step: int, state: State) -> bool:
        """Compare if it is time to. Code that disagrees is dropped, and the run must go back."""
        cost = self._cost or max(_LEAST, *(variants.check_seconds for variants in self.functions))
        if (began := time.perf_counter()) < self._last + cost / _SHARE or step == self.trusted[0]:
            return True
        packing = self.stepper.packing(state)
        for variants in self.functions:
            is_current = (
                packing and variants.programs and variants.programs[0].frame is packing.frame
            )
            if packing and is_current and not variants.matches_torch(packing, state, step):
                variants.abandon(MISMATCH)
                return False
        self.trusted, self._last = (step, state), time.perf_counter()
        self._cost = self._last - began
        return True
