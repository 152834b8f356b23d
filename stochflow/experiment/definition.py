"""An experiment: a dynamics, where it starts, how it is stepped and what is recorded."""

import contextlib
import fractions
import functools
import math
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import torch

from stochflow import registry
from stochflow.dynamics import Dynamics
from stochflow.errors import InputError, unknown
from stochflow.experiment.coordinates import require_one_order
from stochflow.experiment.results.result import Result
from stochflow.experiment.run import checkpoints
from stochflow.experiment.run.loop import Run, running
from stochflow.experiment.run.records import valid_metrics
from stochflow.experiment.stopping import Rule, StoppingRule
from stochflow.integrators import Integrator
from stochflow.io.files import PathLike
from stochflow.laws import Atoms, Law, Measure, as_law
from stochflow.laws.convert import LawLike, in_dimension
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
        dt: The time step.
        steps: The number of steps.
        particles: Their number. It may be left out when `initial` is an array or a `Measure`.
        metrics: What to record, by name: each a `Metric` or a function of a `Snapshot`.
        record_every: Steps between records. The first and last states are always recorded.
        seed: Fixes all randomness. With none, each run draws one and records it.
        integrator: An `Integrator` or a registered name. The dynamics has a default.
        replicas: The number of independent copies, which become a leading axis.
        dimension: Repeats a law on the line over this many coordinates.
        dtype: float64 or float32.
        device: A torch device, such as "cuda".
        check_step: False lets dt stay at the stability limit, to study the discrete algorithm.
        brownian_dt: Runs with the same seed and `brownian_dt` share one Brownian path.
        stop: A rule that can end the run at a record. See `stochflow.stopping`.
        compiled: False keeps to plain torch throughout, as for a debugger.
    """

    dynamics: Dynamics
    initial: Law
    dt: float
    steps: int
    particles: int
    metrics: Mapping[str, MetricLike]
    record_every: int
    seed: int | None
    integrator: Integrator
    replicas: int | None
    dimension: int
    dtype: torch.dtype
    device: torch.device
    check_step: bool
    brownian_dt: float
    stop: Rule | None
    compiled: bool
    _given: dict[str, Any]  # the arguments whose meaning depends on the others

    def __init__(
        self,
        dynamics: Dynamics,
        initial: Law | LawLike,
        *,
        dt: float,
        steps: int,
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
        law = as_law(initial, "initial")
        given = {
            "initial": law,
            "particles": particles,
            "integrator": integrator,
            "replicas": replicas,
            "dimension": dimension,
            "brownian_dt": brownian_dt,
        }
        dimension = (
            whole("dimension", dimension)
            if dimension is not None
            else dynamics.dimension or law.dimension
        )
        if dynamics.dimension not in (None, dimension):
            raise InputError(
                f"the dynamics has {dynamics.dimension} coordinates, but dimension={dimension}"
            )
        try:
            law = in_dimension(law, dimension)
        except InputError as error:
            raise InputError(f"initial does not fit dimension={dimension}: {error}") from None
        resample = isinstance(initial, Measure | Law) or hasattr(initial, "pmf")
        particles, replicas = _counts(law, resample, particles, replicas)
        self.__attrs_init__(
            dynamics,
            law,
            dt := positive("dt", dt),
            whole("steps", steps, least=0),
            particles,
            valid_metrics({} if metrics is None else metrics),
            whole("record_every", record_every),
            None if seed is None else valid_seed(seed),
            registry.instance(
                "integrator", dynamics.default_integrator if integrator is None else integrator
            ),
            replicas,
            dimension,
            _dtype(dtype),
            _device(device),
            of_type("check_step", check_step, base=bool),
            dt if brownian_dt is None else positive("brownian_dt", brownian_dt),
            None if stop is None else function("stop", stop),
            of_type("compiled", compiled, base=bool),
            given,
        )
        if not math.isclose(self.substeps * self.brownian_dt, dt):
            raise InputError(f"dt = {dt} must be a whole multiple of brownian_dt = {brownian_dt}")
        if self.steps * self.substeps > MAX_STEPS:
            raise InputError(
                f"{self.steps * self.substeps:.3g} steps are over the limit of {MAX_STEPS:.3g}"
            )
        self.integrator.require(dynamics)
        require_one_order(law, dynamics, self.metrics)

    @property
    def substeps(self) -> int:
        """The pieces of the Brownian path in one step."""
        return round(self.dt / self.brownian_dt)

    @functools.cached_property
    def _fraction(self) -> tuple[int, int]:
        simple = fractions.Fraction(self.dt).limit_denominator(10**12)
        return (
            simple if float(simple) == self.dt else fractions.Fraction(repr(self.dt))
        ).as_integer_ratio()

    def time(self, step: int) -> float:
        """step × dt, rounded once, so that three steps of 0.1 end at exactly 0.3."""
        numerator, denominator = self._fraction
        return step * numerator / denominator

    def replace(self, **changes: Any) -> "Experiment":
        """A copy with some arguments changed."""
        arguments = attrs.asdict(self, recurse=False)
        given = arguments.pop("_given")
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
                differentiated. Memory then grows with the steps.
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
            run = Run(self, secrets.randbits(48) if seed is None else seed, part, cache)
            return run.finish(progress, store)

    def explain(self) -> str:
        """The route of the step, of each kernel sum and of each metric, and why any is slow."""
        with running(self, differentiable=False) as cache:
            run = Run(self, self.seed or 0, None, cache)
            run.stepper.advance(run.position[1], 0, 1)
            return "\n".join(f"{subject}: {route}" for subject, route in run.routes().items())

    def __repr__(self) -> str:
        replicas = f"{self.replicas} replicas of " if self.replicas else ""
        return (
            f"Experiment({replicas}{self.particles} particles, d={self.dimension}, {self.steps} "
            f"steps of {self.dt:g}\n  dynamics: {self.dynamics!r:.300}\n  integrator: "
            f"{self.integrator!r}\n  metrics: {', '.join(self.metrics) or 'none'})"
        )


def _counts(
    law: Law, resample: bool, particles: int | None, replicas: int | None
) -> tuple[int, int | None]:
    particles = None if particles is None else whole("particles", particles)
    replicas = None if replicas is None else whole("replicas", replicas)
    if not isinstance(law, Atoms):
        if particles is None:
            raise InputError("particles is missing; say how many to draw from the initial law")
        return particles, replicas
    mu = law.measure
    if particles not in (None, mu.size) and mu.size > 1 and not resample:
        raise InputError(
            f"initial has {mu.size} points but particles={particles}; leave particles out, pass "
            "sf.Measure(points) to draw from them, or write one point in R^d as [[x1, ..., xd]]"
        )
    if len(mu.batch) > 1 or (mu.batch and replicas not in (None, *mu.batch)):
        raise InputError(
            f"initial has replica axes {list(mu.batch)}, which do not fit replicas={replicas}"
        )
    return particles or mu.size, mu.batch[0] if mu.batch else replicas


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
