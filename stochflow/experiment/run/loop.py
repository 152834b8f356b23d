"""One run of an experiment: the loop, and what it keeps."""

import sys
import time
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from stochflow import compiler
from stochflow.errors import RunError, WriteError
from stochflow.experiment.results.provenance import describe
from stochflow.experiment.results.result import Result
from stochflow.experiment.run import preflight
from stochflow.experiment.run.accuracy.guard import Guard
from stochflow.experiment.run.accuracy.planning import Method
from stochflow.experiment.run.assembly import assemble
from stochflow.experiment.run.auditing import Audit
from stochflow.experiment.run.blowup import remedy
from stochflow.experiment.run.chains import Chains, chain_count
from stochflow.experiment.run.course import Course
from stochflow.experiment.run.draws import draws_of
from stochflow.experiment.run.meters import Meter
from stochflow.experiment.run.observers import Observers
from stochflow.experiment.run.recomputation import economical
from stochflow.experiment.run.records import Records
from stochflow.experiment.run.selection.control import WeightedGuard
from stochflow.experiment.run.setting import Setting
from stochflow.experiment.run.timetable import EqualSteps
from stochflow.experiment.run.variants import Variants
from stochflow.integrators import Integrator, State
from stochflow.laws import Measure
from stochflow.metrics import Snapshot
from stochflow.metrics.base import MetricLike
from stochflow.numerics.inputs import all_finite
from stochflow.numerics.memory import require_memory

if TYPE_CHECKING:
    from stochflow.experiment.run.checkpoints import Checkpoint

_SLICE_SECONDS = 0.05


def progress_bar(total: int, unit: str, progress: bool | None, initial: int = 0) -> tqdm:
    """A bar on standard error. By default it appears after two seconds, and not in a log."""
    shown = progress if progress is not None else sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        total=total,
        initial=initial,
        unit=unit,
        disable=not shown,
        delay=0 if progress else 2,
        leave=False,
    )


class Run:
    """`position` is the last step known to be finite, and the state there."""

    def __init__(self, setting: Setting, method: Method, cache: compiler.Cache) -> None:
        self.setting, self.method, self.cache = setting, method, cache
        self.experiment = e = setting.experiment
        self.timetable, integrator = method.timetable, method.integrator
        screened = (
            e.check_step and e.until is None and not (integrator.unbiased or integrator.weighs)
        )
        self.course = Course(
            setting,
            integrator,
            self.timetable,
            setting.start,
            substeps=e.substeps,
            screened=screened,
        )
        self.stepper, self.position = self.course.stepper, (0, self.course.start)
        if not self.course.stages:
            self.stepper.torch_step = economical(self.stepper.torch_step, self.course, cache)
        watching = WeightedGuard if integrator.weighs else Guard
        self.guard = watching(self.course, in_full=method.in_full)
        refreshes = type(integrator).refresh is not Integrator.refresh
        self._watch = compiler.Proof(e.dynamics, integrator, contents=True) if refreshes else None

        self._seen: tuple[State | None, Measure] = None, setting.start
        first = self.snapshot(*self.position)

        def new_meter(name: str, metric: MetricLike) -> Meter:
            seeded = setting.seeded(f"metric {name}")
            return Meter(name, metric, self.snapshot, first, self.stepper, seeded)

        self.meters = {name: new_meter(name, metric) for name, metric in e.metrics.items()}
        self.records = Records(self.meters, self.position[1], self.timetable.records + 1)
        require_memory(
            "this run", 2 * self.records.bytes, "raise record_every, or give fewer times"
        )
        self.records.allocate()
        in_blocks = self.timetable.records if self.timetable.every and not e.stop else 0
        self.observers = Observers(self.meters, new_meter, self.course.start, first, in_blocks)
        independent = bool(e.metrics) and not e.dynamics.interacts
        followed = independent * chain_count(e.particles, e.replicas or 1, e.dimension)
        self.chains = Chains(followed, setting.start.weights)
        self.draws = draws_of(self.course)
        self.parameters = describe(e)

    def first_step(self) -> State:
        """The state after one step from the start."""
        return self.stepper.advance(self.course.start, 0, 1)

    def routes(self) -> dict[str, str]:
        """How the step, each kernel sum and each metric have been computed."""
        metrics = {f"metric {name}": meter.route for name, meter in self.meters.items()}
        accuracy = self.method.summary or self.guard.summary
        return {"step": self.stepper.route} | self.cache.routes | metrics | {"dt": accuracy}

    def snapshot(self, step: int, state: State) -> Snapshot:
        """What metrics see of a state. They share one measure, and so its sorts."""
        if self._seen[0] is not state:
            self._seen = state, self.setting.visible(state)
        return self.setting.snapshot(state, self.timetable.time(step), self._seen[1])

    def finish(self, progress: bool | None, store: "Checkpoint | None") -> Result:
        """Resume if there is a checkpoint, and run to the end."""
        if store:
            store.resume(self)
        try:
            with progress_bar(self.timetable.steps, "step", progress, self.position[0]) as bar:
                result = assemble(self, self._loop(bar, store))
        except BaseException as error:
            vars(error)["result"] = partial = assemble(self, f"stopped by {type(error).__name__}")
            if store and not isinstance(error, WriteError):
                try:
                    store.write(self, partial)
                except WriteError as failure:
                    error.add_note(f"The checkpoint is not up to date: {failure}")
            raise
        if store:
            try:
                store.write(self, result)
            except BaseException as error:
                vars(error)["result"] = result
                raise
        return result

    def _loop(self, bar: tqdm, store: "Checkpoint | None") -> str:
        e, table, guard = self.experiment, self.timetable, self.guard
        (step, state), stride = self.position, 4
        seeded_rule = self.setting.seeded("stop")
        audit = Audit(self.stepper, self._other_variants(), self.position)
        while True:
            if not audit.passes(step, state):
                step, state = self.position = audit.trusted
                self.records.drop_after(step)
            at_record, saving = table.is_record(step), store is not None and store.due()
            if at_record or step >= guard.due or saving:
                if not all_finite(state.measure.points):
                    self._explain_blow_up(step)
                    raise RunError(f"particles became infinite or NaN by step {step}; lower dt")
                self.position = step, state
                if at_record:
                    self._record(step, state)
                is_stopped = (
                    e.stop
                    and self.records.has(step)
                    and seeded_rule(step, e.stop, self.records.so_far())
                )
                if is_stopped or step == table.steps:
                    guard.check(step, state, is_last=True)
                    return "stopped by rule" if is_stopped else "finished"
                if step >= guard.due:
                    guard.check(step, state)
                if at_record:
                    self.position = step, (state := self._after_users_code(step, state))
                if store and saving:
                    store.write(self, assemble(self, "running"))
            began = time.perf_counter()
            last, state = self._advance(step, state, min(step + stride, guard.due), bool(store))
            bar.update(last - step)
            pace = (time.perf_counter() - began) / (last - step)
            least = 8 if self.stepper.variants.programs else 1  # a block ends with a copy
            step, stride = last, min(8 * stride, max(least, int(_SLICE_SECONDS / (pace + 1e-9))))

    def _other_variants(self) -> list[Variants]:
        """All that is compiled beside the stepper's own function."""
        stages, meters = self.course.stages, self.observers.compiled
        return [*(stage.variants for stage in stages), *(meter.variants for meter in meters)]

    def _record(self, step: int, state: State) -> None:
        table = self.timetable
        if not self.records.has(step) and self.experiment.records_at(t := table.time(step)):
            self.records.add(step, t, state)
        if self.chains.is_due(record := table.record(step)) and table.step_of(record) == step:
            self.chains.add(record, self.snapshot(step, state).measure)

    def _after_users_code(self, step: int, state: State) -> State:
        """A metric or a stopping rule may have changed the model."""
        e, meters, integrator = self.experiment, self.meters.values(), self.method.integrator
        if e.stop or not all(meter.is_ours or meter.was_compiled for meter in meters):
            if packing := self.stepper.packing(state):
                packing.spoil()  # it may also have written to the extras
            for variants in (self.stepper.variants, *self._other_variants()):
                variants.forget_if_changed()
            if self._watch and not self._watch.is_current():
                refresh, t = self.setting.seeded("refresh"), self.timetable.time(step)
                fresh = refresh(step, integrator.refresh, self.setting.dynamics, state, t)
                state = State(fresh.measure, {**state.extras, **fresh.extras})
                self._watch = compiler.Proof(e.dynamics, integrator, contents=True)
        return state

    def _advance(self, step: int, state: State, last: int, keeps_draws: bool) -> tuple[int, State]:
        """Go towards step `last`, and stop at any record that needs Python."""
        table, observers = self.timetable, self.observers.programs()
        record = table.record(step)
        if observers and isinstance(table, EqualSteps) and not self.experiment.stop:
            final = 0 if keeps_draws else table.record(table.steps)
            end = min(last, table.step_of(self.chains.next_due(record, final)))
            if reached := self.stepper.advance_observed(state, step, end, observers, table.every):
                steps = np.arange(table.step_of(record + 1), reached[0] + 1, table.every)
                self.records.extend(
                    steps, times := table.times(steps), self.observers.values(times)
                )
                self.position = reached
                return reached
        last = min(last, table.step_of(record + 1))
        try:
            return last, self.stepper.advance(state, step, last)
        except Exception as error:
            self._explain_blow_up(last)  # a user's function may have met the infinities first
            if cause := preflight.left_support(error):
                raise RunError(f"at step {self.position[0] + 1}, {cause}") from error
            raise

    def _explain_blow_up(self, until: int) -> None:
        """Replay from the last finite state, to find the first step that is not finite."""
        first, state = self.position
        for step in range(first + 1, until + 1):
            before = state.measure.points
            try:
                state = self.stepper.advance(state, step - 1, step)
            except Exception:
                return
            if not all_finite(state.measure.points):
                advice = remedy(before, state.measure.points, self.setting.start.points)
                raise RunError(
                    f"particles became infinite or NaN at step {step} (t = "
                    f"{self.timetable.time(step):g}); {advice}"
                )
            self.position = step, state
