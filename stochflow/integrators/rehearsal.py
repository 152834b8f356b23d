"""Finds the temperatures and the moves of sequential Monte Carlo, on a small cloud of its own."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from stochflow.dynamics.tempering import Annealed
from stochflow.errors import RunError
from stochflow.integrators import trajectories, weights
from stochflow.integrators.base import State
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise

# Fitted to the models of tests/benchmarks/evidence.py.
_ACCEPTANCE, _TOO_FEW_ACCEPTED, _TRIES = 0.8, 0.4, 24
_QUARTER_TURN = 1.7
"""The squared distance grows as the time to this power shortly before a quarter of a period."""
_MOST_LEAPS, _MOST_OUTSIDE = 128, 0.25
_FEWEST_TEMPERATURES, _MOST_TEMPERATURES = 8, 20_000


class Moves(NamedTuple):
    """Row k holds the stride, the number of leaps and the scales, up to `temperatures[k]`."""

    temperatures: Tensor
    rows: Tensor

    @staticmethod
    def untuned() -> "Moves":
        """Moves for a target of unit width."""
        return Moves(torch.ones(1), torch.tensor([[0.5, 3.0, 1.0]]))

    def at(self, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The stride, the leaps and the scales for this inverse temperature."""
        passed = (self.temperatures.to(t) * (1 + 1e-6) < t).sum(-1, keepdim=True)
        row = self.rows.to(t)[passed.clamp(max=len(self.rows) - 1)][0]
        return row[0], row[1], row[2:]


def rehearse(model: Annealed, noise: Noise, until: float, ess: float) -> Moves:
    """Temper a sample of the prior, shaped as the noise, with steps that keep this share of it."""
    like = noise.like.new_zeros(noise.shape)
    blank = Measure.unchecked(like, torch.full_like(like[:, 0], 1 / len(like)), model.space)
    mu = blank.moved(model.prior_for(blank).draw(noise, len(like), "rehearsal").to(like))
    state, t, stride = State(mu, trajectories.at_rest(model, mu)), 0.0, mu.dimension**-0.25
    temperatures, rows = list[float](), list[list[float]]()
    while t < until:
        if len(rows) == _MOST_TEMPERATURES:
            raise RunError(
                f"{len(rows):,} temperatures have reached only t = {t:.3g}; check that f is "
                "bounded below, so that exp(−f) × prior has a finite mass"
            )
        energy = state.extras["energy"]
        weights.require_rate(-energy, state.measure, t, "the energy f")
        dt = _longest_step(energy, ess, until / _FEWEST_TEMPERATURES)
        t = until if t + 1.1 * dt >= until else t + dt
        shares = weights.tilted(state.measure, -dt * energy)[0].weights
        ancestors = weights.systematic(shares, noise.uniform("resampling", (1,)))
        state = _rescaled(weights.descendants(state, ancestors, mu.weights), t)
        state, stride, leaps = _moved(model, state, stride, noise)
        temperatures.append(t)
        rows.append([stride, leaps, *state.extras["scale"][0].tolist()])
    return Moves(*(like.new_tensor(x, dtype=torch.float64) for x in (temperatures, rows)))


def _longest_step(energy: Tensor, ess: float, most: float) -> float:
    """The step that leaves this effective share of the particles whose energy is finite."""
    if not len(finite := energy[energy < math.inf].double()):
        raise RunError(
            f"the weights collapsed: the energy f is infinite at all of {len(energy)} points of "
            "the prior; confine the prior to where the likelihood is positive"
        )
    gaps, dt = finite - finite.min(), most
    counts = torch.arange(32).to(gaps)
    for ratio in (2.0**32, 2.0, 2 ** (1 / 32)):  # each grid fills one gap of the last
        steps = dt * ratio**-counts
        shares = (-steps[:, None] * gaps).clamp(min=-100).exp()
        too_long = shares.mean(-1) ** 2 < ess * shares.square().mean(-1)
        dt = steps[max(int(too_long.sum()) - 1, 0)].item()
    return dt


def _rescaled(state: State, t: float) -> State:
    old = state.extras
    coldness, x = torch.full_like(old["coldness"], t), state.measure.points
    information = trajectories.force(old, coldness).square().mean(0, keepdim=True)
    scale = trajectories.natural_scale(x.var(0, keepdim=True), information, old["scale"])
    return state.updated(coldness=coldness, scale=scale)


def _moved(model: Annealed, state: State, stride: float, noise: Noise) -> tuple[State, float, int]:
    """One move that is mostly accepted, the stride that it suggests, and its number of leaps."""
    for _ in range(_TRIES):
        noise.step += 1
        state, leaps = _explored(model, state, stride, noise)
        # To leave the support is no fault of the stride, unless one leap does it.
        excess = state.extras["excess"]
        counted = excess[excess.isfinite() | (leaps == 1) | (excess.isinf().float().mean() > 0.5)]
        rate = trajectories.chance(counted).mean().item()
        stride *= math.exp(rate - _ACCEPTANCE)
        if rate > _TOO_FEW_ACCEPTED:
            break
    return state, stride, leaps


def _explored(model: Annealed, state: State, stride: float, noise: Noise) -> tuple[State, int]:
    """A move for a quarter of a period, both of the whole cloud and of its widest direction."""
    mu, scale = state.measure, state.extras["scale"]
    widest, one = _widest((mu.points - mu.points.mean(0)) / scale), mu.points.new_ones(1)
    state = trajectories.launched(state, stride * one, _MOST_LEAPS * one, noise)
    prior, earlier = model.prior_for(mu), torch.zeros(2).to(one)
    for leaps in range(1, _MOST_LEAPS + 1):
        further = trajectories.leapt(model, state)
        trial = further.extras["trial"]
        # Medians, since a few particles may have diverged.
        jumps = (mu.space.difference(trial, mu.points) / scale).nan_to_num(0)
        sizes = torch.stack([jumps.square().sum(-1), (jumps @ widest).square()])
        sizes = torch.minimum(sizes, 10 * sizes.median(-1, keepdim=True).values).mean(-1)
        has_turned = leaps > 1 and (sizes < earlier * (leaps / (leaps - 1)) ** _QUARTER_TURN).all()
        outside = 1 - prior.log_density(trial).isfinite().float().mean()
        if has_turned or outside > _MOST_OUTSIDE:
            break
        state, earlier = further, sizes
    return trajectories.landed(model, state), leaps


def _widest(z: Tensor) -> Tensor:
    """The first principal axis of centred points, by power iteration."""
    axis = z[z.square().sum(-1).argmax()]
    for _ in range(8):
        axis = torch.nn.functional.normalize(z @ axis @ z, dim=0)
    return axis
