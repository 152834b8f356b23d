"""Checks during a run that its steps still mean something."""

import contextlib

import torch

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import agree, thinned
from stochflow.errors import InputError, RunError
from stochflow.integrators import Integrator, State
from stochflow.integrators.stiffness import stiffness

_FIRST, _EVERY, _AGAIN, _STRIKES = 8, 1024, 8, 3


class Guard:
    """Probes a run now and then. A fault must last for three probes, or be there at the end."""

    def __init__(
        self,
        dynamics: Dynamics,
        integrator: Integrator,
        dt: float,
        steps: int,
        check_step: bool,
        start: State,
    ) -> None:
        self.dynamics, self.integrator, self.dt, self.steps = dynamics, integrator, dt, steps
        self.check_step = check_step
        self.start = start if check_step else None
        self.strikes, self.due = 0, min(_FIRST, steps)

    @torch.no_grad()
    def probe(self, state: State, step: int, t: float) -> None:
        """Raise a `RunError` for a lasting fault, and set the step that is `due` next."""
        used = t - self.dt / 2  # the coefficients need not exist at the end of the run
        thrown = self._thrown_out(self.start, state) if self.start and step <= _FIRST else None
        self.start = None
        fault = thrown or self._unstable(state, used) or self._rounded_away(state, used)
        self.strikes = self.strikes + 1 if fault else 0
        if thrown or (fault and (self.strikes >= _STRIKES or step == self.steps)):
            raise RunError(f"at step {step} (t = {t:g}), {fault}")
        every = min(max(self.steps // 8, 128), _EVERY)
        self.due = min(step + _AGAIN if fault else (step // every + 1) * every, self.steps)

    def _thrown_out(self, start: State, state: State) -> str | None:
        """A stiff start may pass, but not one that has flung the particles uphill."""
        with contextlib.suppress(InputError):  # a functional with no first variation
            before, after = (self.dynamics.potential(0.0, s.measure) for s in (start, state))
            heat = torch.as_tensor(self.dynamics.diffusion(0.0, state.measure)).square().max()
            if (
                before is not None
                and after is not None
                and (after - before).mean(-1).max() > 5 * heat * state.measure.dimension
            ):
                return self._unstable(start, 0.0)
        return None

    def _unstable(self, state: State, t: float) -> str | None:
        if not self.check_step:
            return None
        safe = self.integrator.safe_step(self.dynamics, state, t, self.dt)
        if self.dt <= safe:
            return None
        if not agree(*(self.dynamics.drift(t, state.measure) for _ in range(2))):
            return None  # differences of a random drift measure nothing
        return (
            f"dt = {self.dt:g} is too large for {type(self.integrator).__name__}"
            f"{self.integrator.symptom(state)}; use dt = {safe / 8:.1g} or less. To study the "
            "discrete algorithm itself, set check_step=False"
        )

    def _rounded_away(self, state: State, t: float) -> str | None:
        """Find coordinates whose drift is lost to rounding, with too little noise to dither it."""
        eps = torch.finfo(state.measure.points.dtype).eps
        if self.steps * eps < 1e-4:
            return None
        x = (mu := thinned(self.dynamics, t, state.measure)).points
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
