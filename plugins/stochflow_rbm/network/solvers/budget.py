"""CPU time that several solvers draw on."""

import contextlib
import time
from collections.abc import Iterator


class Budget:
    """So many CPU `seconds`. What a part spends is also gone from the whole."""

    def __init__(self, seconds: float, whole: "Budget | None" = None) -> None:
        self.seconds, self.spent = seconds, 0.0
        self._whole, self._parts = whole, list[Budget]()

    @property
    def left(self) -> float:
        """The seconds that may still be spent."""
        own = self.seconds - self.spent
        return own if self._whole is None else min(own, self._whole.left)

    def part(self, share: float) -> "Budget":
        """A budget of at most this share of the seconds."""
        self._parts.append(Budget(share * self.seconds, self))
        return self._parts[-1]

    def renew(self) -> None:
        """Forget what was spent, also by the parts."""
        self.spent = 0.0
        for part in self._parts:
            part.renew()

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        """Charge the CPU time of a block. Blocks must not be nested."""
        start = time.thread_time()
        try:
            yield
        finally:
            self._charge(time.thread_time() - start)

    def _charge(self, seconds: float) -> None:
        self.spent += seconds
        if self._whole is not None:
            self._whole._charge(seconds)
