"""Stops particles at the absorbing walls of a box, and keeps the times at which they got there.

Any integrator takes the step as if there were no walls. A path may touch one and be back inside by
the step's end, so that is drawn from the Brownian bridge between the two ends (Gobet, 2000), and so
is the time of the touch.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import few_particles, heat, require_weighted
from stochflow.errors import InputError
from stochflow.integrators import Integrator, State
from stochflow.laws import Box, Measure
from stochflow.metrics import Snapshot
from stochflow.numerics.inputs import Number
from stochflow.numerics.noise import Noise

EXITS = "exit_times"
"""The extra that holds them, `[..., N]`. It is infinite for the particles that are inside."""


def survivors(mu: Measure, exits: Tensor) -> Measure:
    """All the weight on the particles inside. With none, it stays a measure for others to mask."""
    kept = mu.weights * exits.isinf()
    mass = kept.sum(-1, keepdim=True)
    return Measure.unchecked(mu.points, torch.where(mass > 0, kept / mass, mu.weights), mu.space)


def is_extinct(snapshot: Snapshot) -> Tensor | None:
    """Which replicas have no particle left inside, if any can leave."""
    return ~snapshot.extras[EXITS].isinf().any(-1) if EXITS in snapshot.extras else None


def stopped(snapshot: Snapshot) -> Measure:
    """The cloud on which two runs are compared. Between absorbing walls, that is every particle
    where and when it has stopped, since the survivors may be too few to judge by.
    """
    if not (mu := snapshot.measure).space.absorbs:
        return mu
    exits = snapshot.extras.get(EXITS, torch.full_like(mu.weights, math.inf))
    # While exits are rare, the time inside has no spread to judge by. Fixed factors give it one.
    factors = 0.5 + torch.arange(mu.size).to(exits) * 0.618034 % 1
    points = torch.cat([mu.points, (exits.clamp(max=snapshot.time) * factors)[..., None]], -1)
    return Measure.unchecked(points, torch.full_like(exits, 1 / mu.size), mu.space, True)


def require_absorbable(dynamics: Dynamics, integrator: Integrator | None, mu: Measure) -> None:
    """Refuse what would give wrong exits or a wrong law of the survivors."""
    if dynamics.weighted:
        raise InputError(
            "a weighted dynamics cannot have absorbing walls; drop them, kill by a rate of −inf "
            "beyond them, and give until= in place of dt. That misses exits between steps, so read "
            "log Z with its error bar, which covers them"
        )
    if integrator and (integrator.unbiased or not integrator.follows_time):
        raise InputError(
            f"{type(integrator).__name__} does not follow paths in time, so it cannot meet "
            "absorbing walls; leave the integrator out"
        )
    if torch.is_grad_enabled():
        raise InputError(
            "whether a particle is absorbed has no derivative, so a gradient through this run "
            "would be wrong; take differences of runs with one seed"
        )
    if dynamics.interacts:
        require_weighted(dynamics, few_particles(dynamics, mu, 64))


class Absorption:
    """The walls of the `box` for a dynamics whose first coordinates are the positions."""

    def __init__(self, dynamics: Dynamics, box: Box, positions: int) -> None:
        self.dynamics, self.box, self.positions = dynamics, box, positions

    def armed(self, state: State) -> State:
        """The state before any particle has left."""
        return state.updated(**{EXITS: torch.full_like(state.measure.weights, math.inf)})

    def step(self, free: Callable[[State], State], state: State, t: Any, noise: Noise) -> State:
        """The state after the `free` step, in which interacting particles feel only survivors."""
        mu, exits, dt = state.measure, state.extras[EXITS], noise.dt
        felt = survivors(mu, exits) if self.dynamics.interacts else mu
        after = free(State(felt, {k: x for k, x in state.extras.items() if k != EXITS}))
        sigma = self.dynamics.diffusion(t + dt / 2, felt)
        points, share = self._first_touch(mu.points, after.measure.points, sigma, noise)
        is_inside = exits.isinf()

        def frozen(old: Tensor | None, new: Tensor) -> Tensor:
            if old is None or new.shape[: exits.ndim] != exits.shape:
                return new
            return torch.where(
                is_inside.view(*exits.shape, *[1] * (new.ndim - exits.ndim)), new, old
            )

        extras = {name: frozen(state.extras.get(name), x) for name, x in after.extras.items()}
        extras[EXITS] = frozen(exits, t + dt * share)
        drift = None if after.drift is None else frozen(torch.zeros_like(points), after.drift)
        return State(mu.with_points(frozen(mu.points, points)), extras, drift)

    def _first_touch(
        self, start: Tensor, end: Tensor, sigma: Number, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        """Where each path stops, and after what share of the step: infinite if it goes on."""
        hidden = (0, start.shape[-1] - self.positions)
        low, high = self.box.walls(start[..., : self.positions])
        low, high = pad(low, hidden, value=-math.inf), pad(high, hidden, value=math.inf)
        variance = heat(self.dynamics, sigma, start) * noise.dt
        u, z, choice = self._draws(start, sigma, noise)

        def touches(wall: Tensor, u: Tensor, is_beyond: Tensor) -> Tensor:
            return is_beyond | (u < torch.exp(-2 * (start - wall) * (end - wall) / variance))

        at_low, at_high = touches(low, u, end <= low), touches(high, 1 - u, end >= high)
        is_lower = at_low & ~(at_high & (high - start < start - low))
        wall = torch.where(is_lower, low, high)
        shares = _passage((start - wall).abs(), (end - wall).abs(), variance * z**2, choice)
        shares = torch.where((at_low | at_high) & end.isfinite(), shares, math.inf)
        share = shares.amin(-1, keepdim=True)
        there = torch.where(shares == share, wall, torch.lerp(start, end, share).clamp(low, high))
        return torch.where(share < math.inf, there, end), share[..., 0]

    def _draws(self, x: Tensor, sigma: Number, noise: Noise) -> tuple[Tensor, Tensor, Tensor]:
        """A uniform number for each coordinate's touch, and a normal and a uniform for its time.

        They are correlated as the noise is, so that paths with one Brownian motion touch together.
        """
        dynamics = self.dynamics
        if dynamics.noise == "diagonal":
            z, choice = noise.normal("passage", x.shape[-2:-1]), noise.uniform("passage")
            return noise.uniform("wall", x.shape[-2:]), z[..., None], choice[..., None]
        shape, size = noise.unit_increment().shape[-2:], heat(dynamics, sigma, x).sqrt()
        wall, z, choice = (
            dynamics.diffuse(torch.zeros_like(x), sigma, noise.normal(stream, shape))
            / size.masked_fill(size == 0, 1)
            for stream in ("wall", "passage", "choice")
        )
        return torch.erfc(wall / math.sqrt(2)) / 2, z, torch.erfc(choice / math.sqrt(2)) / 2


def _passage(a: Tensor, b: Tensor, square: Tensor, u: Tensor) -> Tensor:
    """The share of a step after which a bridge first touches a wall, given that it does.

    Its ends are a and b from the wall. The odds of the share are inverse Gaussian, and are drawn by
    the method of Michael, Schucany and Haas (1976), from the `square` of a fresh step of the noise
    and a uniform u. With no noise, the path is a straight line.
    """
    h = square / (2 * a)
    c = b + h + (h * (h + 2 * b)).sqrt()
    share = torch.where(u * (c + b) <= c, a / (a + c), a * c / (a * c + b * b))
    return torch.where(a > 0, share, 0)
