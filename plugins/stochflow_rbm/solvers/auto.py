"""A portfolio of solvers within one budget."""

import contextlib
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs
import numpy as np

from stochflow.errors import InputError, PluginError, StochflowError
from stochflow.registry import components, instance
from stochflow_rbm import structure
from stochflow_rbm.evidence import defect
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.laws.combined import CombinedLaw, exact_parts
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.laws.independent import independent
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.exact import Exact
from stochflow_rbm.solvers.simulation import Simulation

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 300
CREDIBLE = 100
"""A law whose BAR defect is this many times its claimed accuracy is not believed."""

Evidence = dict[str, float | str]


@attrs.frozen
class Auto(Solver):
    """Takes the product form where it holds, splits independent blocks, and tries solvers in turn.

    Every installed solver with a positive `share` takes part, or else those in `methods`. The
    first law that meets `rtol` ends the search. Otherwise all of them run, the simulation among
    them, and check each other.
    """

    methods: Sequence[str | Solver] | None = None

    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> StationaryLaw:
        if rbm.is_product_form:
            return Exact().solve(rbm, rtol=rtol, budget=budget, seed=seed)
        if rbm.dimension > MAX_DIMENSION:
            raise InputError(
                f"a model without a product form may have at most {MAX_DIMENSION} coordinates, "
                f"got {rbm.dimension}; solve a part of it, or merge stations"
            )
        end, blocks = time.thread_time() + budget, structure.blocks(rbm)
        if len(blocks) == 1:
            laws, evidence = self._search(rbm, rtol, budget, seed)
            supports = blocks * len(laws)
            return CombinedLaw(rbm, laws[0].method, laws[0].evidence | evidence, laws, supports)

        models = [structure.restricted(rbm, block) for block in blocks]
        work = [model.dimension * (not model.is_product_form) for model in models]
        laws, supports, evidence = [], [], {}
        best: list[StationaryLaw] = []
        for n, (block, model) in enumerate(zip(blocks, models, strict=True)):
            seconds = 0.8 * (end - time.thread_time()) * work[n] / max(sum(work[n:]), 1)
            found, notes = self._search(model, rtol / 2, max(seconds, 0.01), seed)
            laws, supports, best = laws + found, supports + [block] * len(found), [*best, found[0]]
            if work[n]:
                notes = found[0].evidence | notes
                evidence |= {f"block {n}, {key}": value for key, value in notes.items()}
        fitted = [law for law in best if isinstance(law, FittedLaw)]
        if len(fitted) == len(blocks):
            whole: StationaryLaw = independent(rbm, blocks, fitted)
        else:
            seconds = max(end - time.thread_time(), 0.1 * budget)
            whole = Simulation().solve(rbm, rtol=rtol, budget=seconds, seed=seed)
        supports = [np.arange(rbm.dimension), *supports]
        return CombinedLaw(rbm, whole.method, whole.evidence | evidence, [whole, *laws], supports)

    def _search(
        self, rbm: "RBM", rtol: float, budget: float, seed: int
    ) -> tuple[list[StationaryLaw], Evidence]:
        """The laws of one block, the most accurate first, and what became of the other solvers."""
        if rbm.is_product_form:
            return [Exact().solve(rbm, rtol=rtol, budget=budget, seed=seed)], {}
        if sum(len(closed) == 1 for closed, _ in exact_parts(rbm)) == rbm.dimension:
            budget /= 5  # every marginal is known, and only their dependence is left to find
        end, runs = time.thread_time() + budget, []
        for share, solver in self._entrants(rbm):
            seconds = min(share * budget, max(end - time.thread_time(), 0.02 * budget))
            runs.append(_run(solver, rbm, rtol, seconds, seed))
            if runs[-1].accuracy <= rtol:
                break
        # With a singular Σ the process can run along an edge, where the BAR takes another form.
        singular = np.linalg.matrix_rank(structure.correlations(rbm), 1e-9) < rbm.dimension
        if singular and not isinstance(runs[-1].solver, Simulation) and runs[-1].accuracy <= rtol:
            runs.append(_run(Simulation(), rbm, max(rtol, 0.02), 0.02 * budget, seed))

        # Spend the rest on a solver that its share cut short, if that promises a clear gain.
        left, best = 0.97 * (end - time.thread_time()), min(run.accuracy for run in runs)
        hope = min(runs, key=lambda run: run.promise(left))
        if best > rtol and left > hope.seconds and hope.promise(left) < best / 1.5:
            again = _run(hope.solver, rbm, rtol, left, seed + 1)
            runs[runs.index(hope)] = min(again, hope, key=lambda run: (run.accuracy, not run.law))

        runs.sort(key=lambda run: run.accuracy)
        laws = [run.law for run in runs if run.law]
        if not laws:
            reasons = "; ".join(run.refusal for run in runs)
            raise StochflowError(f"no solver found the stationary law: {reasons}")
        return laws, {run.name: run.outcome(laws[0]) for run in runs if run.law is not laws[0]}

    def _entrants(self, rbm: "RBM") -> list[tuple[float, Solver]]:
        """The solvers and their shares, the largest first."""
        if self.methods is not None:
            if isinstance(self.methods, str) or not self.methods:
                raise InputError(
                    f"methods must be a list of solvers or names, got {self.methods!r}"
                )
            solvers = [instance("rbm-solver", method) for method in self.methods]
            return [(1 / len(solvers), solver) for solver in solvers]
        solvers = []
        for name in components("rbm-solver"):
            # One that is broken, or needs arguments, must not stop the others.
            with contextlib.suppress(PluginError, TypeError):
                solvers.append(instance("rbm-solver", name))
        shares = [(solver.share(rbm), solver) for solver in solvers]
        return sorted((pair for pair in shares if pair[0] > 0), key=lambda pair: -pair[0])


class Run(NamedTuple):
    """One solver's turn, of `seconds` at most. It gave a law or a refusal."""

    solver: Solver
    seconds: float
    cut_short: bool
    law: StationaryLaw | None
    refusal: str = ""

    @property
    def name(self) -> str:
        return self.law.method if self.law else type(self.solver).__name__.lower()

    @property
    def accuracy(self) -> float:
        return self.law.accuracy if self.law else np.inf

    def promise(self, seconds: float) -> float:
        """The accuracy to hope for from a new turn. A simulation gains steadily, and fits stall."""
        if not self.cut_short:
            return np.inf
        # One that ran out of time before it had bounded its errors may do so yet.
        start = min(self.accuracy, 1.0)
        power = 0.45 if isinstance(self.solver, Simulation) else 0.3
        return start * (self.seconds / max(seconds, 1e-9)) ** power

    def outcome(self, best: StationaryLaw) -> str:
        if self.law is None:
            return f"no answer ({self.refusal.split(';')[0]})"
        pairs = [(law.mean(), law.quantile(0.99)) for law in (self.law, best)]
        agrees = all(
            (abs(one.value - other.value) <= one.error + other.error).all()
            for one, other in zip(*pairs, strict=True)
        )
        if not agrees:
            return "disagrees, so the error bars cover both"
        return f"agrees to {self.accuracy:.2g}" if self.accuracy < 1 else "too rough to tell"


def _run(solver: Solver, rbm: "RBM", rtol: float, seconds: float, seed: int) -> Run:
    began = time.thread_time()
    try:
        law = solver.solve(rbm, rtol=rtol, budget=seconds, seed=seed)
        cut_short, claim = time.thread_time() - began > 0.3 * seconds, law.accuracy
        # A sample meets the BAR only to within its noise, and no fitting can bias it.
        if isinstance(solver, Simulation):
            return Run(solver, seconds, True, law)
        found = defect(rbm, law.mean().value, law.laplace, law.boundary_laplace)
    except StochflowError as error:
        return Run(solver, seconds, time.thread_time() - began > 0.3 * seconds, None, str(error))
    except Exception as error:  # a plugin's fault must not cost the other solvers' answer
        return Run(solver, seconds, False, None, f"{type(error).__name__}: {error}")
    if not found <= CREDIBLE * claim + 1e-8:
        refusal = f"'{law.method}' claims {claim:.2g}, but misses the BAR by {found:.2g}"
        return Run(solver, seconds, False, None, refusal)
    return Run(solver, seconds, cut_short, law)
