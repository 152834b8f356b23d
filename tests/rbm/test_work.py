"""Answers follow from the seed, whatever the speed of the machine."""

import threading

import numpy as np
import pytest

from stochflow_rbm import work
from stochflow_rbm.solvers import Auto, Holomorphic, Simulation, Tensor
from tests.rbm.families import harrison

SOLVERS = [Tensor(), Holomorphic(), Simulation(), Auto()]


def solve(solver, monkeypatch, tick):
    """On a machine where each look at the clock finds it `tick` seconds later."""
    clock = threading.local()

    def now():
        clock.now = getattr(clock, "now", 0.0) + tick
        return clock.now

    monkeypatch.setattr(work.time, "thread_time", now)
    return solver.solve(harrison().rbm, rtol=1e-12, budget=0.25, seed=0)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: type(solver).__name__)
def test_a_budget_that_binds_gives_the_same_answer_on_a_slower_machine(solver, monkeypatch):
    fast, slow = (solve(solver, monkeypatch, tick) for tick in (0, 1e-4))
    assert (fast.mean().value == slow.mean().value).all()
    assert fast.evidence == slow.evidence and work.CUT_SHORT not in slow.evidence


@pytest.mark.parametrize("solver", SOLVERS[1:3], ids=["holomorphic", "simulation"])
def test_a_run_that_the_clock_cuts_short_says_so_and_still_covers_the_truth(solver, monkeypatch):
    law = solve(solver, monkeypatch, 2e-3 if isinstance(solver, Holomorphic) else 0.02)
    assert law.evidence[work.CUT_SHORT] == "the clock"
    assert law.mean().covers(harrison().means).all()


def test_jobs_side_by_side_use_two_threads_and_keep_their_order():
    found = work.side_by_side([lambda n=n: (n, threading.get_ident()) for n in range(5)])
    assert [n for n, _ in found] == [0, 1, 2, 3, 4]
    assert len({thread for _, thread in found}) == 2


def test_an_interrupt_ends_the_job_on_the_other_core():
    budget, started = work.Budget(np.inf), threading.Event()

    def interrupted():
        started.wait()
        raise KeyboardInterrupt

    def endless():
        started.set()
        while not budget.is_overdue():
            pass

    with pytest.raises(KeyboardInterrupt):
        budget.side_by_side([interrupted, endless])
    assert not any(thread.name.startswith("stochflow-rbm") for thread in threading.enumerate())
