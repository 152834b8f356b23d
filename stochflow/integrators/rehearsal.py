"""Finds the temperatures and the moves of sequential Monte Carlo, on a small cloud of its own."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from stochflow.dynamics.tempering import Annealed
from stochflow.errors import RunError
from stochflow.integrators import mass, trajectories, weights
from stochflow.integrators.base import State
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise

# Fitted to the models of tests/benchmarks/evidence.py. The acceptance is high because the
# particles that gain most weight lie low in the well, where moves are rejected most often.
_ACCEPTANCE, _TOO_FEW_ACCEPTED, _TRIES = 0.93, 0.5, 32
_MOST_LEAPS, _MOST_OUTSIDE = 128, 0.25
_ELONGATED = 1.5  # from this ratio of periods on, the widest axis needs moves of its own
_SURVEY = 6  # temperatures from one measurement of the periods to the next
_MOST_TEMPERATURES = 20_000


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
    state, t, mover = State(mu, trajectories.at_rest(model, mu)), 0.0, _Mover(model, noise)
    temperatures, rows = list[float](), list[list[float]]()
    while t < until:
        if len(rows) == _MOST_TEMPERATURES:
            raise RunError(
                f"{len(rows):,} temperatures have reached only t = {t:.3g}; check that f is "
                "bounded below, so that exp(−f) × prior has a finite mass"
            )
        energy = state.extras["energy"]
        weights.require_rate(-energy, state.measure, t, "the energy f")
        dt = _longest_step(energy, ess, until - t)
        t = until if t + 1.1 * dt >= until else t + dt
        shares = weights.tilted(state.measure, -dt * energy)[0].weights
        ancestors = weights.systematic(shares, noise.uniform("resampling", (1,)))
        state = _rescaled(weights.descendants(state, ancestors, mu.weights), t)
        state, stride, leaps = mover.moved(state, len(rows))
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
    scale = mass.natural_scale(x.var(0, keepdim=True), information, old["scale"])
    return state.updated(coldness=coldness, scale=scale)


class _Mover:
    """Keeps the longest `stride` that is mostly accepted, and the durations of moves."""

    def __init__(self, model: Annealed, noise: Noise) -> None:
        self.model, self.noise, self.stride = model, noise, 0.8 * noise.shape[-1] ** -0.25
        self._durations = (1.0, 1.0)

    def moved(self, state: State, number: int) -> tuple[State, float, int]:
        """The state after the move at this temperature, and the stride and leaps that it took.

        The moves take turns to suit the whole cloud and its widest direction. One that was long
        enough for that direction could always take the others round by half a period.
        """
        for attempt in range(_TRIES):
            if attempt or number % _SURVEY == 0:
                probe = self._launched(state, self.stride)
                self._durations = _quarter_periods(self.model, probe, self.noise.normal("momentum"))
            duration = self._durations[number % 2]
            leaps = min(math.ceil(duration / self.stride), _MOST_LEAPS)
            state = self._launched(state, stride := min(duration / leaps, self.stride))
            for _ in range(leaps - 1):
                state = trajectories.leapt(self.model, state)
            state = trajectories.landed(self.model, state)
            rate = _acceptance(state.extras["excess"], leaps)
            self.stride = min(self.stride, 2 * stride) * math.exp(rate - _ACCEPTANCE)
            if rate > _TOO_FEW_ACCEPTED:
                break
        return state, stride, leaps

    def _launched(self, state: State, stride: float) -> State:
        self.noise.step += 1
        one = state.measure.points.new_ones(1)
        return trajectories.launched(state, stride * one, (_MOST_LEAPS + 1) * one, self.noise)


def _acceptance(excess: Tensor, leaps: int) -> float:
    """To leave the prior's support is no fault of the stride, unless one leap or most do it."""
    is_lost = excess.isinf()
    counted = excess if leaps == 1 or is_lost.float().mean() > 0.5 else excess[~is_lost]
    return trajectories.chance(counted).mean().item()


def _quarter_periods(model: Annealed, state: State, first: Tensor) -> tuple[float, float]:
    """When the momenta have forgotten the `first`: all, and those along the widest axis.

    In a harmonic well a trajectory then ends at an independent point.
    """
    mu = state.measure
    axis, prior = (
        _widest((mu.points - mu.points.mean(0)) / state.extras["scale"]),
        model.prior_for(mu),
    )
    stride, bound = state.extras["stride"].mean().item(), 3 * first.abs().max()
    units = torch.stack([first.square().sum(), (first @ axis).square().sum()])
    found, before = [math.inf, math.inf], [1.0, 1.0]
    for leaps in range(1, _MOST_LEAPS + 1):
        state = trajectories.leapt(model, state)
        now = state.extras["momentum"]
        now = torch.where(now.abs().amax(-1, keepdim=True) < bound, now, 0)  # unless it diverged
        after = (torch.stack([(now * first).sum(), (now @ axis) @ (first @ axis)]) / units).tolist()
        for k in range(2):
            if after[k] <= 0 and found[k] == math.inf:
                # Momenta are half a leap ahead of the positions.
                found[k] = stride * (leaps - 0.5 + before[k] / (before[k] - after[k]))
        outside = prior.log_density(state.extras["trial"]) == -math.inf
        if max(found) < math.inf or outside.float().mean() > _MOST_OUTSIDE:
            break
        before = after
    whole, widest = (min(time, stride * leaps) for time in found)
    return whole, widest if widest > _ELONGATED * whole else whole


def _widest(z: Tensor) -> Tensor:
    """The first principal axis of centred points, by power iteration."""
    axis = z[z.square().sum(-1).argmax()]
    for _ in range(8):
        axis = torch.nn.functional.normalize(z @ axis @ z, dim=0)
    return axis
