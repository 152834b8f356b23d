"""An experiment: a dynamics, where it starts, how it is stepped and what is recorded."""

import contextlib
import functools
import math
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import torch

from stochflow import registry
from stochflow.dynamics import Dynamics, Populations
from stochflow.errors import InputError, unknown
from stochflow.experiment.coordinates import require_one_order
from stochflow.experiment.populations import joined, metrics_of
from stochflow.experiment.results.result import Result
from stochflow.experiment.run import checkpoints
from stochflow.experiment.run.accuracy.bias import BiasMeter
from stochflow.experiment.run.accuracy.guard import Strained
from stochflow.experiment.run.accuracy.planning import chosen
from stochflow.experiment.run.loop import Run
from stochflow.experiment.run.methods import method_for
from stochflow.experiment.run.records import valid_metrics
from stochflow.experiment.run.selection.bias import WeightedBiasMeter
from stochflow.experiment.run.setting import Setting, running
from stochflow.experiment.run.timetable import EqualSteps
from stochflow.experiment.spans import Span, time_span
from stochflow.experiment.starts import start_of
from stochflow.experiment.stopping import Rule, StoppingRule
from stochflow.integrators import Integrator, Resampling
from stochflow.io.files import PathLike
from stochflow.laws import Law, as_law
from stochflow.laws.convert import LawLike
from stochflow.metrics.base import MetricLike
from stochflow.numerics.noise import MAX_STEPS, valid_seed
from stochflow.validation import function, of_type, positive, whole

DTYPES = {"float64": torch.float64, "float32": torch.float32}


@attrs.frozen(eq=False, init=False, repr=False)
class Experiment:
    """A recipe for a run. It is checked when it is made, and can be run any number of times.

    Args:
        dynamics: The equation that the particles follow.
        initial: Their law at t = 0. An array or a `Measure` of the right size is used as it is.
            For `Populations` it is a dict, and so may be `particles` and `dimension`.
        until: The time to run to. The steps are then chosen to keep the law right.
        rtol: With `until`, the bias that means, variances and metrics may have, over their spread.
        times: With `until`, when to record. The default is 64 equal intervals.
        dt: A fixed time step. With `until`, it is the longest step.
        steps: The number of fixed steps.
        particles: Their number. It may be left out when `initial` is an array or a `Measure`.
        metrics: What to record, by name: each a `Metric` or a function of a `Snapshot`.
        record_every: Fixed steps between records. The first and last states are always recorded.
        seed: Fixes all randomness. With none, each run draws one and records it.
        integrator: An `Integrator` or a registered name. The dynamics has a default.
        replicas: The number of independent copies, which become a leading axis.
        dimension: Repeats a law on the line over this many coordinates.
        dtype: float64 or float32.
        device: A torch device, such as "cuda".
        check_step: False lets a fixed dt be grossly wrong, to study the discrete algorithm.
        brownian_dt: Runs with the same seed and `brownian_dt` share one Brownian path.
        stop: A rule that can end the run at a record. See `stochflow.stopping`.
        compiled: False keeps to plain torch throughout, as for a debugger.
    """

    dynamics: Dynamics
    initial: Law
    dt: float | None
    steps: int | None
    until: float | None
    rtol: Any
    times: tuple[float, ...] | None
    particles: int
    metrics: Mapping[str, MetricLike]
    record_every: int
    seed: int | None
    integrator: Integrator | None
    replicas: int | None
    dimension: int
    dtype: torch.dtype
    device: torch.device
    check_step: bool
    brownian_dt: float | None
    stop: Rule | None
    compiled: bool
    _given: dict[str, Any]  # the arguments whose meaning depends on the others

    def __init__(
        self,
        dynamics: Dynamics,
        initial: Law | LawLike,
        *,
        until: float | None = None,
        rtol: float | None = None,
        times: Sequence[float] | None = None,
        dt: float | None = None,
        steps: int | None = None,
        particles: int | None = None,
        metrics: Mapping[str, MetricLike] | None = None,
        record_every: int = 1,
        seed: int | None = None,
        integrator: Integrator | str | None = None,
        replicas: int | None = None,
        dimension: int | None = None,
        dtype: torch.dtype | str = torch.float64,
        device: torch.device | str = "cpu",
        check_step: bool = True,
        brownian_dt: float | None = None,
        stop: StoppingRule | Rule | None = None,
        compiled: bool = True,
    ) -> None:
        of_type("dynamics", dynamics, base=Dynamics)
        given: dict[str, Any] = {
            "particles": particles,
            "integrator": integrator,
            "replicas": replicas,
            "dimension": dimension,
            "brownian_dt": brownian_dt,
            "until": until,
            "rtol": rtol,
            "times": times,
        }
        metrics = valid_metrics({} if metrics is None else metrics)
        if isinstance(dynamics, Populations):
            dynamics, start = joined(dynamics, initial, particles, replicas, dimension)
            given["initial"], metrics = initial, metrics_of(metrics)
        else:
            start = start_of(initial, particles, replicas, dimension, dynamics.dimension)
            given["initial"] = as_law(initial, "initial")
        law, particles, replicas, dimension = start
        dynamics.validate_initial(law)
        span = time_span(until, rtol, times, dt, steps)
        if span.until and (record_every != 1 or brownian_dt is not None):
            raise InputError(
                "record_every and brownian_dt count fixed steps; with until, give times=[...]"
            )
        self.__attrs_init__(
            dynamics,
            law,
            *span,
            particles,
            metrics,
            whole("record_every", record_every),
            None if seed is None else valid_seed(seed),
            _integrator(dynamics, integrator, span),
            replicas,
            dimension,
            _dtype(dtype),
            _device(device),
            of_type("check_step", check_step, base=bool),
            span.dt
            if brownian_dt is None and span.until is None
            else brownian_dt
            if brownian_dt is None
            else positive("brownian_dt", brownian_dt),
            None if stop is None else function("stop", stop),
            of_type("compiled", compiled, base=bool),
            given,
        )
        if self.brownian_dt and not math.isclose(self.substeps * self.brownian_dt, self.dt or 0):
            raise InputError(f"dt = {dt} must be a whole multiple of brownian_dt = {brownian_dt}")
        if (pieces := (self.steps or 0) * self.substeps) > MAX_STEPS:
            raise InputError(f"{pieces:.3g} steps are over the limit of {MAX_STEPS:.3g}")
        require_one_order(law, dynamics, self.metrics)

    @property
    def substeps(self) -> int:
        """The pieces of the Brownian path in one step."""
        return round(self.dt / self.brownian_dt) if self.dt and self.brownian_dt else 1

    @functools.cached_property
    def edges(self) -> list[float]:
        """With `until`, the times at which a step must end, from 0 on."""
        return sorted({0.0, *(self.times or ()), self.until or 0.0})

    @property
    def has_times(self) -> bool:
        """Whether `times` was given, and is not the default."""
        return self._given["times"] is not None

    def records_at(self, t: float) -> bool:
        """Whether metrics are wanted at a time for records. `times` may leave out either end."""
        return self.times is None or self.times[0] <= t <= self.times[-1]

    def time(self, step: int) -> float:
        """step × dt, rounded once, so that three steps of 0.1 end at exactly 0.3."""
        if self.until or not self.dt:
            raise InputError("with until, steps have no fixed times; see result[name].time")
        return EqualSteps(self.dt, step, 1).time(step)

    def replace(self, **changes: Any) -> "Experiment":
        """A copy with some arguments changed."""
        arguments = attrs.asdict(self, recurse=False)
        given = dict(arguments.pop("_given"))
        # A change from one way of giving the time span to the other drops the first.
        if changes.get("until") and not self.until:
            given |= {"dt": None, "steps": None, "record_every": 1, "brownian_dt": None}
        elif changes.get("steps") is not None and self.until:
            given |= {"until": None, "rtol": None, "times": None}
        return type(self)(**arguments | given | changes)

    def run(
        self,
        *,
        progress: bool | None = None,
        checkpoint: PathLike | None = None,
        checkpoint_every: float = 60.0,
        differentiable: bool = False,
    ) -> Result:
        """Run to the last step. An exception that ends the run early has the records in `.result`.

        Args:
            progress: Show a bar. By default a long run shows one on a terminal.
            checkpoint: A file to resume from if it exists, and to keep up to date.
            checkpoint_every: Seconds between checkpoints.
            differentiable: Keep the graph, so that `result.final` and `result.tensor(name)` can be
                differentiated. Memory then grows with the root of the steps, and with the records.
        """
        return self.run_replicas(None, progress, checkpoint, checkpoint_every, differentiable)

    def run_replicas(
        self,
        part: range | None,
        progress: bool | None = False,
        checkpoint: PathLike | None = None,
        checkpoint_every: float = 60.0,
        differentiable: bool = False,
    ) -> Result:
        """`run` for some of the replicas, which behave as they do in the whole."""
        if differentiable and checkpoint is not None:
            raise InputError(
                "a checkpoint cannot hold a graph; drop checkpoint= or differentiable="
            )
        every = positive("checkpoint_every", checkpoint_every, or_zero=True)
        store = (
            None
            if checkpoint is None
            else checkpoints.Checkpoint(Path(checkpoint).expanduser(), every)
        )
        seed = self.seed if self.seed is not None or store is None else store.seed
        with running(self, differentiable) as cache, store or contextlib.nullcontext():
            setting = Setting(self, secrets.randbits(48) if seed is None else seed, part)
            try:
                result = Run(setting, method_for(setting, store), cache).finish(progress, store)
            except Strained:  # the pilot missed a rare kind of particle
                if store:
                    store.start_again()
                result = Run(setting, chosen(setting, in_full=True), cache).finish(progress, store)
        meter = WeightedBiasMeter if self.dynamics.weighted else BiasMeter
        result.bias_meters = [meter(self) if self.metrics and part is None else None]
        return result

    def explain(self) -> str:
        """The route of the step, of each kernel sum and of each metric, and why any is slow."""
        with running(self, differentiable=False) as cache:
            setting = Setting(self, self.seed or 0, None)
            run = Run(setting, method_for(setting), cache)
            run.first_step()
            return "\n".join(f"{subject}: {route}" for subject, route in run.routes().items())

    def __repr__(self) -> str:
        replicas = f"{self.replicas} replicas of " if self.replicas else ""
        span = f"until t = {self.until:g}" if self.until else f"{self.steps} steps of {self.dt:g}"
        return (
            f"Experiment({replicas}{self.particles} particles, d={self.dimension}, {span}\n"
            f"  dynamics: {self.dynamics!r:.300}\n  integrator: {self.integrator or 'adaptive'}\n"
            f"  metrics: {', '.join(self.metrics) or 'none'})"
        )


def _integrator(
    dynamics: Dynamics, given: Integrator | str | None, span: Span
) -> Integrator | None:
    """`None` leaves the method to the planner, whose own is better than Euler's."""
    if given is None and span.until and dynamics.default_integrator == Dynamics.default_integrator:
        return None
    integrator = registry.instance(
        "integrator", dynamics.default_integrator if given is None else given
    )
    if dynamics.weighted and not integrator.weighs:
        integrator = Resampling(integrator)
    if span.until and integrator.unbiased and not integrator.rehearses and span.dt is None:
        raise InputError(f"{type(integrator).__name__} is exact at any step, so give it a dt")
    integrator.require(dynamics)
    return integrator


def _dtype(given: torch.dtype | str) -> torch.dtype:
    name = getattr(given, "__name__", str(given)).lower().removeprefix("torch.")
    if name not in DTYPES:
        raise unknown("dtype", name, DTYPES)
    return DTYPES[name]


def _device(given: torch.device | str) -> torch.device:
    try:
        return torch.empty(0, device=str(given).lower()).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f'device {given!r} is not available ({error!s:.100}); use device="cpu"'
        ) from error
