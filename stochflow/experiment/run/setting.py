"""What all runs of one experiment share: the real one, and the pilots that measure its error."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch

from stochflow import compiler
from stochflow.dynamics.calculus import few_particles
from stochflow.dynamics.truncation import truncated
from stochflow.errors import InputError
from stochflow.experiment.run import preflight
from stochflow.experiment.run.absorption import EXITS, require_absorbable, survivors
from stochflow.experiment.run.accuracy.screen import without_screen
from stochflow.experiment.run.placement import Placement
from stochflow.integrators import State
from stochflow.laws import Atoms, Measure
from stochflow.metrics import Snapshot
from stochflow.numerics.memory import require_memory
from stochflow.numerics.noise import Noise
from stochflow.numerics.seeding import Seeded, borrowed_generators

if TYPE_CHECKING:
    from stochflow.experiment.definition import Experiment


@contextlib.contextmanager
def running(experiment: "Experiment", differentiable: bool) -> Iterator[compiler.Cache]:
    """torch's modes and generators as a run needs them, whatever the caller has set."""
    device, is_usual = experiment.device, torch.get_default_device().type == "cpu"
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(differentiable),
        torch.autograd.set_multithreading_enabled(False),  # or a GPU's thread would have no cache
        contextlib.nullcontext() if is_usual else torch.device(device),
        contextlib.nullcontext() if device.type == "cpu" else Placement(device),
        borrowed_generators(device),
        compiler.Cache(compiled=experiment.compiled).opened() as cache,
    ):
        yield cache


class Setting:
    """`start` holds the particles of the replicas in `part`, and `dynamics` is what moves them."""

    def __init__(self, experiment: "Experiment", seed: int, part: range | None) -> None:
        self.experiment = e = experiment
        self.seed, self.part = seed, range(e.replicas) if part is None and e.replicas else part
        self.first_replica, self._is_frozen = self.part.start if self.part else 0, False
        shape = (*([len(self.part)] if self.part else []), e.particles, e.dimension)
        needed = preflight.WORKING_COPIES * math.prod(shape) * e.dtype.itemsize
        require_memory("this run", needed, "use fewer particles or replicas, or float32", e.device)

        home = "cpu" if e.device.type == "mps" else e.device  # points are drawn in float64
        like = torch.empty((), dtype=torch.float64, device=home).expand(shape)
        mu = self.seeded("initial")(0, self._drawn, self.noise(like))
        mu = self.seeded("lift")(0, e.dynamics.lift, mu, self.noise(mu.points))
        probe = self.seeded("preflight")
        soon = e.until / 64 if e.until else e.time(int(e.steps > 1))  # type: ignore[operator]
        probe(0, preflight.check_dynamics, e.dynamics, mu, soon)
        if e.dynamics.space.absorbs:
            probe(0, require_absorbable, e.dynamics, e.integrator, mu)
        self.width = probe(0, e.dynamics.brownian_motions, 0.0, mu)
        self.dynamics = probe(0, truncated, e.dynamics, mu)
        space = mu.space if self.dynamics is e.dynamics else self.dynamics.space
        self.initial = mu  # in the model's own space
        self.start = Measure.unchecked(mu.points, mu.weights, space, mu.equal_weights)

    def seeded(self, stream: str) -> Seeded:
        """A caller for users' code, which may draw from torch's own generator."""
        return Seeded(
            stream, self.seed, self.first_replica, self.experiment.device, self._is_frozen
        )

    def model_draws(self, horizon: float) -> bool:
        """Whether a coefficient takes numbers from torch's generator, as for its own minibatch."""
        probe, mu = self.seeded("draws"), few_particles(self.dynamics, self.start, 16)

        def coefficients() -> None:
            for t in (0.0, horizon / 2, horizon * (1 - 1e-9)):
                self.dynamics.drift(t, mu)
                self.dynamics.diffusion(t, mu)

        probe(0, coefficients)
        return bool(probe.draws)

    def frozen(self) -> "Setting":
        """The same, but such a coefficient takes the same numbers at every step."""
        twin = copy.copy(self)
        twin._is_frozen = True
        return twin

    def noise(self, like: torch.Tensor, width: int | None = None, substeps: int = 1) -> Noise:
        """The noise of particles like these."""
        options = {"width": width, "substeps": substeps, "first_replica": self.first_replica}
        return Noise(self.seed, like, self.experiment.dt or 1.0, **options)  # type: ignore[arg-type]

    @property
    def obstacle(self) -> str | None:
        """Why nothing can be compiled now."""
        e = self.experiment
        if not e.compiled:
            return "compiled=False"
        if torch.is_grad_enabled():
            return "differentiable=True"
        return compiler.obstacle_on(e.device)

    def visible(self, state: State) -> Measure:
        """The particles that metrics see."""
        return self.dynamics.observe(self._counted(state))

    def _counted(self, state: State) -> Measure:
        exits = state.extras.get(EXITS)
        return state.measure if exits is None else survivors(state.measure, exits)

    def snapshot(self, state: State, t: float, seen: Measure | None = None) -> Snapshot:
        """What metrics see of a state, of whose particles they may have `seen` the visible part."""
        e, mu = self.experiment, seen or self.visible(state)
        whole = self._counted(state) if state.measure.dimension > mu.dimension else None
        return Snapshot(mu, t, e.dynamics, without_screen(state).extras, e.initial, whole)

    def _drawn(self, noise: Noise) -> Measure:
        e, law = self.experiment, self.experiment.initial
        if isinstance(law, Atoms) and law.measure.batch and self.part:
            law = Atoms(law.measure[self.part.start : self.part.stop])
        given = law.measure if isinstance(law, Atoms) and law.measure.size == e.particles else None
        points = law.draw(noise, e.particles, "initial") if given is None else given.points
        points = points.to(noise.like.device, e.dtype).expand(*noise.batch, -1, -1).contiguous()
        weights = None if given is None or given.equal_weights else given.weights
        try:
            mu = Measure(points, weights, e.dynamics.space)
        except InputError as error:
            raise InputError(f"initial: {error}") from None
        # Rounding to float32 can land a point on the period.
        mu = mu.like(points.new_empty(0, device=e.device))
        return mu.moved(mu.points)
