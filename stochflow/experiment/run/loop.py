"""One run of an experiment: the loop, and what it keeps."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from tqdm import tqdm

from stochflow import compiler
from stochflow.errors import InputError, RunError, WriteError
from stochflow.experiment.results.provenance import describe
from stochflow.experiment.results.result import Result
from stochflow.experiment.run import preflight
from stochflow.experiment.run.assembly import assemble
from stochflow.experiment.run.auditing import Audit
from stochflow.experiment.run.chains import Chains, chain_count
from stochflow.experiment.run.meters import Meter
from stochflow.experiment.run.records import Records
from stochflow.experiment.run.stability import Guard
from stochflow.experiment.run.stepping import Stepper
from stochflow.integrators import Integrator, State
from stochflow.laws import Atoms, Measure
from stochflow.metrics import Snapshot
from stochflow.numerics.inputs import all_finite
from stochflow.numerics.memory import require_memory
from stochflow.numerics.noise import Noise
from stochflow.numerics.seeding import Seeded, borrowed_generators

if TYPE_CHECKING:
    from stochflow.experiment.definition import Experiment
    from stochflow.experiment.run.checkpoints import Checkpoint

_SLICE_SECONDS = 0.05
_FAR = 30  # times the size of the start: from there on, an exponential may have overflowed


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


@contextlib.contextmanager
def running(experiment: "Experiment", differentiable: bool) -> Iterator[compiler.Cache]:
    """torch's modes and generators as a run needs them, whatever the caller has set."""
    device, is_usual = experiment.device, torch.get_default_device().type == "cpu"
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(differentiable),
        contextlib.nullcontext() if is_usual else torch.device(device),
        borrowed_generators(device),
        compiler.Cache(compiled=experiment.compiled).opened() as cache,
    ):
        yield cache


class Run:
    """`position` is the last step known to be finite, and the state there."""

    def __init__(
        self, experiment: "Experiment", seed: int, part: range | None, cache: compiler.Cache
    ) -> None:
        self.experiment = e = experiment
        self.cache = cache
        self.seed, self.part = seed, range(e.replicas) if part is None and e.replicas else part
        shape = (*([len(self.part)] if self.part else []), e.particles, e.dimension)
        needed = preflight.WORKING_COPIES * math.prod(shape) * e.dtype.itemsize
        require_memory("this run", needed, "use fewer particles or replicas, or float32", e.device)

        # Points are drawn in float64, which the device of a float32 run may not have.
        home = e.device if e.dtype == torch.float64 else "cpu"
        like = torch.empty((), dtype=torch.float64, device=home).expand(shape)
        mu = self.seeded("initial")(0, self._initial, self._noise(like))
        mu = self.seeded("lift")(0, e.dynamics.lift, mu, self._noise(mu.points))
        probe = self.seeded("preflight")
        probe(0, preflight.check_dynamics, e.dynamics, mu, e.time(int(e.steps > 1)))
        self.noise = self._noise(mu.points, probe(0, e.dynamics.brownian_motions, 0.0, mu))
        self.position = 0, self.seeded("start")(0, e.integrator.start, e.dynamics, mu, self.noise)
        self._initial_size = mu.points.detach().abs().max().item()
        model = (e.dynamics, e.integrator)
        self.stepper = Stepper(self._step, model, self.noise, self.seeded("step"), self._obstacle())
        refreshes = type(e.integrator).refresh is not Integrator.refresh
        self._watch = compiler.Proof(*model, contents=True) if refreshes else None
        self.guard = Guard(e.dynamics, e.integrator, e.dt, e.steps, e.check_step, self.position[1])

        self.every = e.record_every if e.metrics or e.stop else max(e.record_every, e.steps)
        self._seen: tuple[State | None, Measure] = None, mu
        first = self.snapshot(*self.position)
        self.meters = {
            name: Meter(
                name, metric, self.snapshot, first, self.stepper, self.seeded(f"metric {name}")
            )
            for name, metric in e.metrics.items()
        }
        self.records = Records(self.meters, self.position[1], e.steps // self.every + 2)
        require_memory("this run", 2 * self.records.bytes, "raise record_every")
        self.records.allocate()
        independent = bool(e.metrics) and not e.dynamics.interacts
        followed = independent * chain_count(e.particles, e.replicas or 1, e.dimension)
        self.chains = Chains(followed, mu.weights)
        self.parameters = describe(e)

    def seeded(self, stream: str) -> Seeded:
        """A caller for users' code, which may draw from torch's own generator."""
        return Seeded(
            stream, self.seed, self.part.start if self.part else 0, self.experiment.device
        )

    def _obstacle(self) -> str | None:
        e = self.experiment
        if not e.compiled:
            return "compiled=False"
        if torch.is_grad_enabled():
            return "differentiable=True"
        return None if e.device.type == "cpu" else f"it is on {e.device}"

    def _step(self, state: State, step: Any, noise: Noise) -> State:
        e = self.experiment
        seen = e.dynamics.minibatch(noise) if e.integrator.minibatches else e.dynamics
        return e.integrator.step(seen, state, e.time(step), e.dt, noise)

    def routes(self) -> dict[str, str]:
        """How the step, each kernel sum and each metric have been computed."""
        metrics = {f"metric {name}": meter.route for name, meter in self.meters.items()}
        return {"step": self.stepper.route} | self.cache.routes | metrics

    def _noise(self, like: torch.Tensor, width: int | None = None) -> Noise:
        e, first = self.experiment, self.part.start if self.part else 0
        return Noise(self.seed, like, e.dt, width=width, substeps=e.substeps, first_replica=first)

    def _initial(self, noise: Noise) -> Measure:
        e, law = self.experiment, self.experiment.initial
        if isinstance(law, Atoms) and law.measure.batch and self.part:
            law = Atoms(law.measure[self.part.start : self.part.stop])
        given = law.measure if isinstance(law, Atoms) and law.measure.size == e.particles else None
        points = law.draw(noise, e.particles, "initial") if given is None else given.points
        points = points.to(noise.like.device, e.dtype).expand(*noise.batch, -1, -1).contiguous()
        try:
            mu = Measure(
                points,
                None if given is None or given.equal_weights else given.weights,
                e.dynamics.space,
            )
        except InputError as error:
            raise InputError(f"initial: {error}") from None
        # Rounding to float32 can land a point on the period.
        mu = mu.like(points.new_empty(0, device=e.device))
        return mu.moved(mu.points)

    def snapshot(self, step: int, state: State) -> Snapshot:
        """What metrics see of a state. They share one measure, and so its sorts."""
        if self._seen[0] is not state:
            self._seen = state, self.experiment.dynamics.observe(state.measure)
        e = self.experiment
        return Snapshot(self._seen[1], e.time(step), e.dynamics, state.extras, e.initial)

    def finish(self, progress: bool | None, store: "Checkpoint | None") -> Result:
        """Resume if there is a checkpoint, and run to the end."""
        if store:
            store.resume(self)
        try:
            with progress_bar(self.experiment.steps, "step", progress, self.position[0]) as bar:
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
        e, records, guard = self.experiment, self.records, self.guard
        (step, state), stride = self.position, 1
        seeded_probe, seeded_rule = self.seeded("probe"), self.seeded("stop")
        audit = Audit(self.stepper, [m.variants for m in self.meters.values()], self.position)
        while True:
            if not audit.passes(step, state):
                step, state = self.position = audit.trusted
                records.drop_after(step)
            at_record = step % self.every == 0 or step == e.steps
            # Looking at the particles stalls a GPU, so there it waits for a record.
            probing = 0 < step >= guard.due and (at_record or e.device.type == "cpu")
            saving = store is not None and store.due()
            if at_record or probing or saving:
                if not all_finite(state.measure.points):
                    self._explain_blow_up(step)
                    raise RunError(f"particles became infinite or NaN by step {step}; lower dt")
                self.position = step, state
                if at_record:
                    self._record(step, state)
                if probing:
                    seeded_probe(step, guard.probe, state, step, e.time(step))
                if at_record and e.stop and seeded_rule(step, e.stop, records.so_far()):
                    return "stopped by rule"
                if step == e.steps:
                    return "finished"
                if at_record:
                    self.position = step, (state := self._after_users_code(step, state))
                if store and saving:
                    store.write(self, assemble(self, "running"))
            last = min(step + stride, e.steps)
            last = min(last, guard.due) if guard.due > step else last
            began = time.perf_counter()
            last, state = self._advance(step, state, last, keeps_draws=store is not None)
            bar.update(last - step)
            pace = (time.perf_counter() - began) / (last - step)
            least = 8 if self.stepper.variants.programs else 1  # a block ends with a copy
            step, stride = last, min(4 * stride, max(least, int(_SLICE_SECONDS / (pace + 1e-9))))

    def _record(self, step: int, state: State) -> None:
        if not self.records.has(step):
            self.records.add(step, self.experiment.time(step), state)
        if step % self.every == 0 and self.chains.is_due(step // self.every):
            self.chains.add(step // self.every, self.snapshot(step, state).measure)

    def _after_users_code(self, step: int, state: State) -> State:
        """A metric or a stopping rule may have changed the model."""
        e, meters = self.experiment, self.meters.values()
        if e.stop or not all(meter.is_ours or meter.was_compiled for meter in meters):
            if packing := self.stepper.packing(state):
                packing.spoil()  # it may also have written to the extras
            for variants in (self.stepper.variants, *(meter.variants for meter in meters)):
                variants.forget_if_changed()
            if self._watch and not self._watch.is_current():
                state = self.seeded("refresh")(
                    step, e.integrator.refresh, e.dynamics, state, e.time(step)
                )
                self._watch = compiler.Proof(e.dynamics, e.integrator, contents=True)
        return state

    def _advance(self, step: int, state: State, last: int, keeps_draws: bool) -> tuple[int, State]:
        """Go towards step `last`, and stop at any record that needs Python."""
        e, every, meters = self.experiment, self.every, self.meters.values()
        record = step // every
        if meters and not e.stop and all(m.was_compiled and m.variants.programs for m in meters):
            observers = [meter.variants.programs[0] for meter in meters]
            end = min(
                last, every * self.chains.next_due(record, 0 if keeps_draws else e.steps // every)
            )
            if reached := self.stepper.advance_observed(state, step, end, observers, every):
                steps = range((record + 1) * every, reached[0] + 1, every)
                values = {
                    n: p.kept(len(steps))[0] for n, p in zip(self.meters, observers, strict=True)
                }
                self.records.extend(steps, [*map(e.time, steps)], values)
                self.position = reached
                return reached
        last = min(last, (record + 1) * every)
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
                remedy = _remedy(before, state.measure.points, self._initial_size)
                raise RunError(
                    f"particles became infinite or NaN at step {step} (t = "
                    f"{self.experiment.time(step):g}); {remedy}"
                )
            self.position = step, state


def _remedy(before: torch.Tensor, after: torch.Tensor, initial_size: float) -> str:
    """A NaN at points of ordinary size is no overflow: a coefficient has no value there."""
    if after.isinf().any() or before.abs().max() > torch.finfo(before.dtype).max ** 0.1:
        return "lower dt or use integrators.Tamed()"
    lost = before[after.isnan().any(-1)]
    point = lost[lost.amin(-1).argmin()].tolist()
    if max(map(abs, point)) > _FAR * (1 + initial_size):
        return (
            f"the drift or diffusion overflows or has no value at {point!s:.80}, far from the "
            "start. If no particle should get there, lower dt or use integrators.Tamed(); "
            "otherwise keep the argument of a root, logarithm or exponential in range"
        )
    return (
        f"the drift or diffusion has no value at or near the point {point!s:.80}. Keep the "
        "argument of a root or logarithm in range, as in x.clamp(min=0).sqrt(), or confine the "
        "particles with space=sf.Box(low, high)"
    )
