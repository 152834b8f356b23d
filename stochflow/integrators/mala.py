"""The Metropolis-adjusted Langevin algorithm."""

import math
from collections.abc import Mapping

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.errors import InputError
from stochflow.integrators import gibbs
from stochflow.integrators.base import Integrator, State
from stochflow.laws import Measure, Space
from stochflow.numerics.inputs import Number
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, positive, whole

_STUCK = 0.02


@attrs.frozen
class MALA(Integrator):
    """Euler's step as a proposal, accepted so that the Gibbs law is exactly stationary.

    Roberts and Tweedie (1996). Particles that interact are accepted or rejected together.
    During the first `warmup` steps, each replica tunes its step from dt towards the `acceptance`
    rate. The extras hold that `step`, and the `acceptance` rate since the warm-up ended.
    """

    warmup: int = checked(whole, 0, least=0)
    acceptance: float = checked(positive, 0.574)

    minibatches, unbiased = False, True

    def __attrs_post_init__(self) -> None:
        if self.acceptance >= 1:
            raise InputError(f"acceptance must lie between 0 and 1, got {self.acceptance}")

    @property
    def follows_time(self) -> bool:  # type: ignore[override]
        return not self.warmup

    def require(self, dynamics: Dynamics) -> None:
        space = gibbs.langevin(dynamics, "MALA").space
        if space.is_surface:
            raise InputError(
                f"MALA's proposals leave a surface such as {space}; use EulerMaruyama(), or "
                "Underdamped for a smaller bias"
            )
        if space.bounded and type(space).contains is Space.contains:
            raise InputError(
                f"MALA rejects moves that leave the space, so {type(space).__name__} needs a "
                "method `contains`; write it, or use EulerMaruyama()"
            )

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        model = gibbs.langevin(dynamics, "MALA")
        gibbs.require_gibbs_law(model, measure, "MALA")
        ones = measure.points.new_ones(measure.batch)
        terms = gibbs.terms(model, measure)
        tuning = {
            "step": noise.dt * ones,
            "acceptance": ones,
            "recent": torch.ones_like(terms["energy"], dtype=ones.dtype),
            "steps": ones.new_zeros(()),
        }
        return State(measure, terms | tuning)

    def refresh(self, dynamics: Dynamics, state: State, t: float) -> State:
        return State(
            state.measure,
            {**state.extras, **gibbs.terms(gibbs.langevin(dynamics, "MALA"), state.measure)},
        )

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        model, mu, old = gibbs.langevin(dynamics, "MALA"), state.measure, state.extras
        tau = gibbs.positive_temperature(model, t, "MALA")
        gibbs.refuse_gradients(mu, old, "MALA")
        h, z = old["step"][..., None, None], noise.unit_increment()
        energy, slope = _gibbs(old, tau)
        raw = torch.addcmul(torch.addcmul(mu.points, slope, h, value=-1), z, (2 * tau * h).sqrt())
        proposal = mu.moved(raw)
        new = gibbs.terms(model, proposal)
        new_energy, new_slope = _gibbs(new, tau)

        # The noise that would lead back, which also serves on a torus.
        back = torch.addcmul(z, slope + new_slope, (h / (2 * tau)).sqrt(), value=-1)
        log_ratio = (
            _total((z - back) * (z + back)).masked_fill(~mu.space.contains(raw), -math.inf) / 2
        )
        if model.functional.interacts:
            log_ratio = log_ratio.sum(-1, keepdim=True)
        log_ratio = (log_ratio + (energy - new_energy) / tau).nan_to_num(-math.inf)
        chance = log_ratio.clamp(-60, 0).exp()
        accept = noise.uniform("metropolis", chance.shape[-1:]) < chance

        extras = {name: gibbs.pick(accept, new[name], old[name]) for name in new}
        extras |= self._tuned(old, chance)
        return State(mu.with_points(gibbs.pick(accept, proposal.points, mu.points)), extras)

    def _tuned(self, old: Mapping[str, Tensor], chance: Tensor) -> dict[str, Tensor]:
        step, steps, mean = old["step"], old["steps"] + 1, chance.mean(-1)
        counted = torch.where(steps > self.warmup, steps - self.warmup, steps)
        if self.warmup:
            # A full gain finds the scale from afar, and a falling one then settles on it.
            gain = (steps - self.warmup // 2).clamp(min=1) ** -0.6 * (steps <= self.warmup)
            step = step * ((mean - self.acceptance) * gain).exp()
        return {
            "step": step,
            "acceptance": torch.lerp(old["acceptance"], mean, 1 / counted),
            "recent": torch.lerp(old["recent"], chance, 1 / counted.clamp(max=200)),
            "steps": steps,
        }

    def symptom(self, state: State) -> str | None:
        """MALA cannot blow up, but a chain that hardly moves is as wrong."""
        recent, steps = state.extras["recent"], state.extras["steps"].item() - self.warmup
        rate, stuck = recent.mean(-1).min(), (recent < _STUCK / 4).float().mean()
        if steps * recent.shape[-1] >= 20 and rate < _STUCK:
            return f"almost no move was accepted ({rate:.1%} of the recent ones)"
        if steps >= 100 and stuck > 0.1:
            return f"in {stuck:.0%} of the chains, almost no move was accepted"
        return None


def _total(x: Tensor) -> Tensor:
    """The sum over coordinates. A product is several times faster than a short reduction."""
    return x[..., 0] if x.shape[-1] == 1 else x @ x.new_ones(x.shape[-1])


def _gibbs(terms: Mapping[str, Tensor], tau: Number) -> tuple[Tensor, Tensor]:
    if "score" not in terms:
        return terms["energy"], terms["slope"]
    return terms["energy"] - tau * terms["log_prior"], terms["slope"] - tau * terms["score"]
