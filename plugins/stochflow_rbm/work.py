"""How solvers divide their effort: by counted work, on two cores.

Work is counted in nominal seconds, from the sizes of a step's arrays. Each solver's formula was
fitted to its times on one core of an AMD EPYC (Zen 5). Since no plan reads the clock, an answer
follows from the model, the options and the seed. The clock can only cut a run short.
"""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType
from typing import TypeVar

from stochflow.errors import StochflowError

Result = TypeVar("Result")

PLANNED = 0.7
"""The share of a budget that is planned. The rest lets a slower machine finish the same plan."""
WORK, CUT_SHORT = "work", "cut short by"
"""The keys of `Budget.evidence`."""

_abandoned: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("abandoned")
_lent_deadline = contextvars.ContextVar("lent deadline", default=0.0)


class NotConverged(StochflowError):
    """A solver's refusal after it has tried. `evidence` says how much work that took."""

    evidence: Mapping[str, float | str] = MappingProxyType({})


class Budget:
    """`seconds` of processor time for each of two threads, and the work that is planned in them."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.spent, self.cut_short = seconds, 0.0, False
        self._disturbed = False
        deadline = max(time.thread_time() + seconds, _lent_deadline.get())
        self._deadlines = {threading.get_ident(): deadline}

    @property
    def left(self) -> float:
        """The work that may still be planned."""
        return PLANNED * self.seconds - self.spent

    def spend(self, work: float) -> None:
        """Count `work`. Of two jobs that ran side by side, only the longer one counts."""
        self.spent += work

    def charge(self, evidence: Mapping[str, float | str], seconds: float) -> None:
        """Count the turn of a solver that had `seconds`. If its evidence is silent, it took all."""
        self.spend(float(evidence.get(WORK, PLANNED * seconds)))
        self._disturbed |= CUT_SHORT in evidence

    @contextlib.contextmanager
    def lending_time(self) -> Iterator[None]:
        """Solvers in this block plan for their own budgets, but only this one's clock cuts them."""
        token = _lent_deadline.set(self._deadlines[threading.get_ident()])
        try:
            yield
        finally:
            _lent_deadline.reset(token)

    def is_overdue(self) -> bool:
        """Whether the clock has run out. The caller must then wind up, and the law says so."""
        if (event := _abandoned.get(None)) and event.is_set():
            raise InterruptedError("the job beside this one has failed")
        self.cut_short |= time.thread_time() > self._deadlines[threading.get_ident()]
        return self.cut_short

    def side_by_side(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """As the function of that name, for jobs that ask this budget for the time."""
        time_left = self._deadlines[threading.get_ident()] - time.thread_time()
        caller = threading.get_ident()

        def timed(job: Callable[[], Result]) -> Callable[[], Result]:
            def run() -> Result:
                if threading.get_ident() != caller:  # a new thread's clock starts at zero
                    self._deadlines[threading.get_ident()] = time_left
                return job()

            return run

        return side_by_side([timed(job) for job in jobs])

    def evidence(self) -> dict[str, float | str]:
        """The counted work, and whether the answer depends on the machine's speed."""
        evidence: dict[str, float | str] = {WORK: float(self.spent)}
        if self.cut_short or self._disturbed:
            evidence[CUT_SHORT] = "the clock"
        return evidence

    def refusal(self, message: str) -> NotConverged:
        """The error to raise when the work has led to no law."""
        error = NotConverged(message)
        error.evidence = self.evidence()
        return error


def side_by_side(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """The results of independent jobs. The caller runs every other one, and a thread the rest.

    If the caller's job fails or is interrupted, the other ends at its next look at a budget.
    """
    abandoned = threading.Event()

    def helper() -> list[Result]:
        _abandoned.set(abandoned)
        return [job() for job in jobs[1::2]]

    with ThreadPoolExecutor(1, "stochflow-rbm") as pool:
        try:
            theirs = pool.submit(helper) if len(jobs) > 1 else None
            halves = [job() for job in jobs[::2]], theirs.result() if theirs else []
        finally:
            abandoned.set()
    return [halves[n % 2][n // 2] for n in range(len(jobs))]
