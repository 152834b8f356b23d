"""An exponential integrator, for a drift with a stiff linear part."""

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import kick
from stochflow.errors import InputError
from stochflow.integrators.base import Integrator, State
from stochflow.numerics.inputs import Number, along, parameter, tensor_like
from stochflow.numerics.noise import Noise
from stochflow.validation import checked


def _rates(name: str, given: Number) -> Number:
    rates = parameter(name, given, per_coordinate=True)
    if (torch.as_tensor(rates) < 0).any():
        raise InputError(f"{name} are rates of decay, as in drift = −rate · x; got {given}")
    return rates


def _phi(z: Tensor) -> tuple[Tensor, Tensor]:
    """(1 − e^−z) / z and (e^−z − 1 + z) / z², by their series where those would cancel."""
    safe = z.clamp(min=1e-2)
    first = -torch.expm1(-safe) / safe
    second = 1 / 2 - z / 6 + z**2 / 24 - z**3 / 120 + z**4 / 720
    return torch.where(z < 1e-2, 1 - z * second, first), torch.where(
        z < 1e-2, second, (1 - first) / safe
    )


@attrs.frozen(eq=False)
class Exponential(Integrator):
    """Heun's method for the rest of a drift −rates · x + rest, whose linear part it solves exactly.

    Cox and Matthews (2002). `rates` is one number, or one per coordinate. The step need not resolve
    them, and a fast coordinate keeps its variance.
    """

    rates: Number = checked(_rates)

    drift_order = 2

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu, x = state.measure, state.measure.points
        rates = tensor_like(along("rates", self.rates, x), x)
        (first, second), (kept_variance, _) = _phi(rates * dt), _phi(2 * rates * dt)
        drift = dynamics.drift(t, mu)
        move = dt * first * drift + kept_variance.sqrt() * kick(dynamics, t, mu, noise.increment())
        change = dynamics.drift(t + dt, mu.moved(x + move)) - drift + rates * move
        return state.moved(x + move + dt * second * change).along(first * (drift + rates * x))
