"""Hamiltonian Monte Carlo, tuned across the chains."""

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.errors import InputError
from stochflow.integrators import gibbs, mass, trajectories
from stochflow.integrators.base import Staged, State
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, of_type, positive, whole

# Fitted to the three models of tests/benchmarks/hamiltonian.py, with 4 to 1,024 chains.
_LENGTH_GAIN, _LENGTH_COST = 0.3, 0.02
_REACH = 2.0  # the longest length, in standard deviations of the widest direction
_STRETCH = 1.25  # after the warm-up: ChEES is best for variances, and means want a longer way
_DIVERGENCE_COST = 50.0  # rejections that one divergence counts as
_SEARCH, _SCALING = 0.4, 0.75  # shares of the warm-up: with full gains; in which scales change
_MOST_LEAPS = 512
_STUCK = 0.02


@attrs.frozen
class HMC(Staged):
    """Leapfrog trajectories from fresh momenta, accepted so that the Gibbs law is stationary.

    Each particle is a chain, and each step of the run is one trajectory. In the first `warmup`
    steps the chains of a replica tune together: the leapfrog `step`, from dt towards the
    `acceptance` rate; a `scale` for each coordinate, which is the diagonal mass to the power −½;
    and the mean duration `length`, by the change in the estimator of the expected square (ChEES).
    The extras hold them under those names. Particles that interact are one chain.

    A `dense` mass also removes correlations, for 4 d² more operations in each leapfrog step.
    """

    warmup: int = checked(whole, 300, least=0)
    acceptance: float = checked(positive, 0.85)
    length: float = checked(positive, 1.0)
    dense: bool = checked(of_type, False, base=bool)

    minibatches, unbiased, follows_time = False, True, False

    def __attrs_post_init__(self) -> None:
        if self.acceptance >= 1:
            raise InputError(f"acceptance must lie between 0 and 1, got {self.acceptance}")

    def require(self, dynamics: Dynamics) -> None:
        trajectories.require_mirrors(space := gibbs.langevin(dynamics, "HMC").space, "HMC")
        if self.dense and (space.bounded or space.period):
            raise InputError(f"a dense mass needs all of R^d, not {space}; leave dense out")

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        model, x = gibbs.langevin(dynamics, "HMC"), measure.points.detach()
        gibbs.require_gibbs_law(model, measure, "HMC")
        extras, ones = trajectories.at_rest(model, measure), x.new_ones(measure.batch)
        chains = extras["excess"]
        tuning = {
            "steps": x.new_zeros(()),
            "step": noise.dt * ones,
            "length": self.length * ones,
            "acceptance": ones,
            "caution": torch.ones_like(chains),
            "benefit": chains,
            "divergences": chains,
        }
        return State(measure, extras | tuning | mass.unlearnt(x, self.dense))

    def refresh(self, dynamics: Dynamics, state: State, t: float) -> State:
        return state.updated(**gibbs.terms(gibbs.langevin(dynamics, "HMC"), state.measure))

    def begin(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        tau = gibbs.positive_temperature(gibbs.langevin(dynamics, "HMC"), t, "HMC")
        gibbs.refuse_gradients(state.measure, state.extras, "HMC")
        state = state.updated(coldness=torch.ones_like(state.extras["coldness"]) / tau)
        if state.extras["steps"] < self.warmup:
            state = self._tuned(state)
        step, length = state.extras["step"][..., None], state.extras["length"][..., None]
        # A duration that varies cannot stay in resonance with the target.
        duration = length * (0.5 + noise.uniform("duration", (1,)))
        leaps = (duration / step + 0.5).floor().clamp(1, 2 * _MOST_LEAPS)
        return trajectories.launched(state, step * state.extras["caution"], leaps, noise)

    def repeat(self, dynamics: Dynamics, state: State) -> State:
        return trajectories.leapt(gibbs.langevin(dynamics, "HMC"), state)

    def end(self, dynamics: Dynamics, state: State) -> State:
        after = trajectories.landed(gibbs.langevin(dynamics, "HMC"), state)
        new, steps = after.extras, state.extras["steps"] + 1
        chance, is_drawing = trajectories.chance(new["excess"]), steps > self.warmup
        counted = torch.where(is_drawing, steps - self.warmup, steps)
        return after.updated(
            steps=steps,
            acceptance=torch.lerp(new["acceptance"], chance.mean(-1), 1 / counted),
            benefit=torch.where(chance > 1e-9, chance * _benefit(state.measure, after), 0),
            divergences=new["divergences"]
            + ((new["excess"] > trajectories.DIVERGENT) & is_drawing),
        )

    def _tuned(self, state: State) -> State:
        """The settings after what the last trajectories showed."""
        old, steps = state.extras, state.extras["steps"]
        is_searching = steps < _SEARCH * self.warmup
        # A full gain finds the scale from afar, and a falling one then settles on it.
        gain = (steps - _SEARCH * self.warmup).clamp(min=1) ** -0.6 * (steps > 0)
        chance = trajectories.chance(old["excess"])
        diverged = (old["excess"] > trajectories.DIVERGENT) & ~is_searching
        success = (chance - _DIVERGENCE_COST * diverged).mean(-1).clamp(min=0)
        step = old["step"] * (gain * (success - self.acceptance)).exp()

        benefit = old["benefit"]
        trend = (benefit.mean(-1) / benefit.abs().mean(-1)).nan_to_num(0) - _LENGTH_COST
        length = old["length"] * (_LENGTH_GAIN * gain * trend).exp()
        force = trajectories.force(old, old["coldness"])
        scales = mass.learnt(state.measure, force, old, steps < _SCALING * self.warmup)
        # Past its first peak the criterion is nearly flat, and would let the length wander off.
        longest = _REACH * scales["widest"].square().sum((-2, -1)) ** 0.25
        longest = torch.minimum(longest, step * (2 + steps).clamp(max=_MOST_LEAPS))
        length = torch.maximum(torch.minimum(length, longest), step)

        # A chain that starts where the target is steep would be left behind by the common step.
        caution = (old["caution"] * torch.where(chance < 0.01, 0.5, 2)).clamp(1e-9, 1)
        caution = torch.where(is_searching, caution, 1)
        length = torch.where(steps == self.warmup - 1, _STRETCH * length, length)
        return state.updated(step=step, length=length, caution=caution, **scales)

    def summary(self, dynamics: Dynamics, state: State) -> dict[str, Tensor]:
        return {name: state.extras[name] for name in ("step", "length", "acceptance")}

    def symptom(self, state: State) -> str | None:
        """HMC cannot blow up, but chains that do not move are as wrong."""
        old = state.extras
        tries, rate = (
            (old["steps"] - self.warmup) * old["excess"].shape[-1],
            old["acceptance"].min(),
        )
        if tries >= 20 and rate < _STUCK:
            return f"almost no move was accepted ({rate:.1%} since the warm-up)"
        return None


def _benefit(before: Measure, after: State) -> Tensor:
    """The derivative in the duration of (‖x′ − centre‖² − ‖x − centre‖²)² / 4, for each chain."""
    new, space = after.extras, before.space
    first, last = (
        mass.rounded(new, space.difference(x, new["centre"])) for x in (before.points, new["trial"])
    )
    change, speed = (last.square() - first.square()).sum(-1), (last * new["momentum"]).sum(-1)
    if change.shape != new["excess"].shape:
        return (change * speed).sum(-1, keepdim=True)
    return change * speed
