"""Sequential Monte Carlo along the temperatures of a `Tempering`."""

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics, Tempering
from stochflow.dynamics.tempering import Annealed
from stochflow.errors import InputError
from stochflow.integrators import gibbs, trajectories, weights
from stochflow.integrators.base import Integrator, Staged, State
from stochflow.integrators.rehearsal import Moves, rehearse
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, positive


def _annealed(dynamics: Dynamics) -> Annealed:
    if not isinstance(dynamics, Tempering):
        raise InputError(f"SMC needs a Tempering, not {type(dynamics).__name__}")
    return dynamics.motion


@attrs.frozen(eq=False)
class SMC(Staged):
    """Each step weighs by exp(−dt f), resamples, and moves by one Hamiltonian trajectory.

    A rehearsal on particles of its own tunes the moves. With `until` it also picks the
    temperatures, so that a step keeps the share `ess` of the effective size. The run itself adapts
    nothing, and so its estimate of Z is unbiased. A larger `ess` takes more, shorter steps.
    """

    ess: float = checked(positive, 0.85)
    _moves: Moves = attrs.field(factory=Moves.untuned, repr=False, kw_only=True)

    minibatches, unbiased, follows_time, weighs, rehearses = False, True, False, True, True

    def __attrs_post_init__(self) -> None:
        if self.ess >= 1:
            raise InputError(f"ess must lie between 0 and 1, got {self.ess}")

    def require(self, dynamics: Dynamics) -> None:
        trajectories.require_mirrors(_annealed(dynamics).space, "SMC")

    def rehearsed(
        self, dynamics: Dynamics, noise: Noise, until: float
    ) -> tuple[Integrator, list[float]]:
        # Always as far as t = 1, so that a run that is extended keeps its moves.
        moves = rehearse(_annealed(dynamics), noise, max(until, 1.0), self.ess)
        earlier = [t for t in moves.temperatures.tolist() if t < until]
        return attrs.evolve(self, moves=moves), [0.0, *earlier, until]

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        extras = trajectories.at_rest(_annealed(dynamics), measure)
        return weights.founded(
            measure, extras | {"acceptance": measure.points.new_ones(measure.batch)}
        )

    def refresh(self, dynamics: Dynamics, state: State, t: float) -> State:
        return state.updated(**gibbs.terms(_annealed(dynamics), state.measure))

    def begin(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu, growth = state.measure, -state.extras["energy"].to(state.measure.points)
        gibbs.refuse_gradients(mu, state.extras, "SMC")
        weights.require_rate(growth, mu, t, "the energy f")
        state = weights.grown(state, growth * dt, t + dt)
        # Just above the planned share, so that each planned step resamples.
        state = weights.resampled(state, (1 + 3 * self.ess) / 4, noise)
        coldness = torch.ones_like(state.extras["coldness"]) * (t + dt)
        stride, leaps, scale = self._moves.at(coldness)
        state = state.updated(coldness=coldness, scale=scale.expand(state.extras["scale"].shape))
        return trajectories.launched(state, stride.expand(mu.weights.shape), leaps, noise)

    def repeat(self, dynamics: Dynamics, state: State) -> State:
        return trajectories.leapt(_annealed(dynamics), state)

    def end(self, dynamics: Dynamics, state: State) -> State:
        after = trajectories.landed(_annealed(dynamics), state)
        return after.updated(acceptance=trajectories.chance(after.extras["excess"]).mean(-1))

    def summary(self, dynamics: Dynamics, state: State) -> dict[str, Tensor]:
        return weights.summary(state, has_normaliser=True)

    def breakdown(self, dynamics: Dynamics, state: State) -> str | None:
        remedy = (
            "take a narrower prior, write a parameter that spans many orders of magnitude by its "
            "logarithm"
        )
        return weights.collapse(state, has_normaliser=True, remedy=remedy)
