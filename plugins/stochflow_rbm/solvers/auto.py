"""A portfolio of solvers within one budget."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs
import numpy as np

from stochflow.errors import InputError, PluginError, StochflowError
from stochflow.registry import components, instance
from stochflow_rbm import structure
from stochflow_rbm.evidence import defect
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.laws.combined import CombinedLaw, exact_parts
from stochflow_rbm.laws.corrected import CorrectedLaw
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.laws.independent import independent
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.exact import Exact
from stochflow_rbm.solvers.simulation import Simulation
from stochflow_rbm.work import PLANNED, WORK, Budget, NotConverged

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 300
CREDIBLE = 100
"""A law whose BAR defect is this many times its claimed accuracy is not believed."""
NEAR_MISS = 5
"""A leading solver that ends within this many `rtol` has the last word. Its error bars shrink at
best like the square root of the work, and the other solvers are slower still."""
LEAST_SHARE = 0.02  # of the budget, for a solver whose turn comes late
CLEAR_GAIN = 1.5  # of the accuracy, for which a solver gets a second turn
ORDER = 0.45  # error bars are hoped to shrink like this power of the work

Evidence = dict[str, float | str]


@attrs.frozen
class Auto(Solver):
    """Takes the product form where it holds, splits independent blocks, and tries solvers in turn.

    Every installed solver with a positive `share` takes part, or else those in `methods`. The
    first law that meets `rtol` ends the search, as does a near miss of the leading solver.
    Otherwise all of them run, the simulation among them, and check each other.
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
        work, blocks = Budget(budget), structure.blocks(rbm)
        if len(blocks) == 1:
            laws, evidence = self._search(rbm, rtol, budget, seed, work)
            evidence = laws[0].evidence | evidence | work.evidence()
            return CombinedLaw(rbm, laws[0].method, evidence, laws, blocks * len(laws))

        models = [structure.restricted(rbm, block) for block in blocks]
        sizes = [model.dimension * (not model.is_product_form) for model in models]
        laws, evidence = [], {}
        supports: list[np.ndarray] = []
        best: list[StationaryLaw] = []
        for n, (block, model) in enumerate(zip(blocks, models, strict=True)):
            seconds = 0.8 * work.left / PLANNED * sizes[n] / max(sum(sizes[n:]), 1)
            found, notes = self._search(model, rtol / 2, max(seconds, 0.01), seed, work)
            laws, supports, best = laws + found, supports + [block] * len(found), [*best, found[0]]
            if sizes[n]:
                notes = found[0].evidence | notes
                evidence |= {f"block {n}, {key}": value for key, value in notes.items()}
        best = [law.fit if isinstance(law, CorrectedLaw) else law for law in best]
        fitted = [law for law in best if isinstance(law, FittedLaw)]
        if len(fitted) == len(blocks):
            whole: StationaryLaw = independent(rbm, blocks, fitted)
        else:
            seconds = max(work.left / PLANNED, 0.1 * budget)
            whole = Simulation().solve(rbm, rtol=rtol, budget=seconds, seed=seed)
            work.charge(whole.evidence, seconds)
        supports = [np.arange(rbm.dimension), *supports]
        evidence = whole.evidence | evidence | work.evidence()
        return CombinedLaw(rbm, whole.method, evidence, [whole, *laws], supports)

    def _search(
        self, rbm: "RBM", rtol: float, budget: float, seed: int, work: Budget
    ) -> tuple[list[StationaryLaw], Evidence]:
        """The laws of one block, the most accurate first, and what became of the other solvers.

        The block has `budget` seconds, and what it takes of them is counted in `work`.
        """
        if rbm.is_product_form:
            return [Exact().solve(rbm, rtol=rtol, budget=budget, seed=seed)], {}
        if sum(len(closed) == 1 for closed, _ in exact_parts(rbm)) == rbm.dimension:
            budget /= 5  # every marginal is known, and only their dependence is left to find
        reserved, runs = work.left - PLANNED * budget, []

        def seconds_left() -> float:
            return (work.left - reserved) / PLANNED

        def turn(solver: Solver, rtol: float, seconds: float, seed: int) -> Run:
            with work.lending_time():
                run = _run(solver, rbm, rtol, seconds, seed)
            work.charge(run.evidence, seconds)
            return run

        settled = False
        for share, solver in self._entrants(rbm):
            seconds = min(share * budget, max(seconds_left(), LEAST_SHARE * budget))
            runs.append(run := turn(solver, rtol, seconds, seed))
            leads = self.methods is None and len(runs) == 1 and run.wants_more
            settled = run.accuracy <= (NEAR_MISS if leads else 1) * rtol
            if settled or (any(run.law for run in runs) and work.is_overdue()):
                break
        # With a singular Σ the process can run along an edge, where the BAR takes another form.
        singular = np.linalg.matrix_rank(structure.correlations(rbm), 1e-9) < rbm.dimension
        if singular and settled and not isinstance(runs[-1].solver, Simulation):
            runs.append(turn(Simulation(), max(rtol, 0.02), LEAST_SHARE * budget, seed))

        # Spend the rest on a solver that its share cut short, if that promises a clear gain.
        left, best = seconds_left(), min(run.accuracy for run in runs)
        hope = min(runs, key=lambda run: run.promise(left))
        gains = left > hope.seconds and hope.promise(left) < best / CLEAR_GAIN
        if gains and not settled and not work.is_overdue():
            again = turn(hope.solver, rtol, left, seed + 1)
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
    evidence: Mapping[str, float | str]
    law: StationaryLaw | None
    refusal: str = ""

    @property
    def name(self) -> str:
        return self.law.method if self.law else type(self.solver).__name__.lower()

    @property
    def accuracy(self) -> float:
        return self.law.accuracy if self.law else np.inf

    @property
    def wants_more(self) -> bool:
        """Whether it used much of its turn, and did not stop of its own accord."""
        if WORK not in self.evidence:  # a solver that counts no work is judged by its answer
            return self.law is not None
        return float(self.evidence[WORK]) > 0.3 * PLANNED * self.seconds

    def promise(self, seconds: float) -> float:
        """The accuracy to hope for from a new turn."""
        if not self.wants_more:
            return np.inf
        # One that ran out of time before it had bounded its errors may do so yet.
        return min(self.accuracy, 1.0) * (self.seconds / max(seconds, 1e-9)) ** ORDER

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
    untried = {WORK: 0.0}
    try:
        law = solver.solve(rbm, rtol=rtol, budget=seconds, seed=seed)
        claim = law.accuracy
        # A sample meets the BAR only to within its noise, and no fitting can bias it.
        if not law.is_smooth:
            return Run(solver, seconds, law.evidence, law)
        found = defect(rbm, law.mean().value, law.laplace, law.boundary_laplace)
    except NotConverged as error:
        return Run(solver, seconds, error.evidence, None, str(error))
    except StochflowError as error:
        return Run(solver, seconds, untried, None, str(error))
    except Exception as error:  # a plugin's fault must not cost the other solvers' answer
        return Run(solver, seconds, untried, None, f"{type(error).__name__}: {error}")
    if not found <= CREDIBLE * claim + 1e-8:
        refusal = f"'{law.method}' claims {claim:.2g}, but misses the BAR by {found:.2g}"
        return Run(solver, seconds, law.evidence, None, refusal)
    return Run(solver, seconds, law.evidence, law)
