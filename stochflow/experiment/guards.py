"""Checks during a run that its steps still mean something."""

import torch

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import agree
from stochflow.errors import RunError
from stochflow.integrators import Integrator, State
from stochflow.integrators.stiffness import stiffness

_FIRST, _EVERY, _AGAIN, _STRIKES = 8, 1024, 8, 3


class Guard:
    """Probes a run now and then. A fault must last for three probes, or be there at the end."""

    def __init__(
        self, dynamics: Dynamics, integrator: Integrator, dt: float, steps: int, check_step: bool
    ) -> None:
        self.dynamics, self.integrator, self.dt, self.steps = dynamics, integrator, dt, steps
        self.check_step = check_step
        self.strikes, self.due = 0, min(_FIRST, steps)

    @torch.no_grad()
    def probe(self, state: State, step: int, t: float) -> None:
        """Raise a `RunError` for a lasting fault, and set the step that is `due` next."""
        fault = self._unstable(state, t) or self._rounded_away(state, t)
        self.strikes = self.strikes + 1 if fault else 0
        if fault and (self.strikes == _STRIKES or step == self.steps):
            raise RunError(f"at step {step} (t = {t:g}), {fault}")
        following = step + _AGAIN if fault else min(16 * step, (step // _EVERY + 1) * _EVERY)
        self.due = min(following, self.steps)

    def _unstable(self, state: State, t: float) -> str | None:
        if not self.check_step:
            return None
        safe = self.integrator.safe_step(self.dynamics, state, t, self.dt)
        if self.dt <= safe:
            return None
        if not agree(*(self.dynamics.drift(t, state.measure) for _ in range(2))):
            return None  # differences of a random drift measure nothing
        return (
            f"dt = {self.dt:g} is too large for {type(self.integrator).__name__} to be stable "
            "and right; "
            f"use dt = {safe / 8:.1g} or less. To study the discrete algorithm itself, set "
            "check_step=False"
        )

    def _rounded_away(self, state: State, t: float) -> str | None:
        """Find coordinates whose drift is lost to rounding, with too little noise to dither it."""
        mu, x = state.measure, state.measure.points
        eps = torch.finfo(x.dtype).eps
        if self.steps * eps < 1e-4:
            return None
        move, size = self.dynamics.drift(t, mu) * self.dt, x.abs()
        lost = ((x + move) - x - move).abs()
        sigma = torch.as_tensor(self.dynamics.diffusion(t, mu)).to(x)
        sigma = sigma.norm(dim=-1) if self.dynamics.noise == "matrix" else sigma.abs()
        lost = lost * ((lost > 0.05 * move.abs()) & (sigma * self.dt**0.5 < eps * size))
        if not (lost * self.steps > 1e-4 * size).any():
            return None
        # Near a minimum the drift fades, so only one relaxation time of it goes missing.
        rate = stiffness(lambda m: self.dynamics.drift(t, m), mu, 0.0) * self.dt
        if (lost * min(self.steps, 1 / rate) > 1e-4 * size).float().mean(-2).max() < 0.1:
            return None
        return (
            f"the steps are lost to rounding in dtype {x.dtype}; use float64, a larger dt, or "
            "centre the coordinates"
        )
