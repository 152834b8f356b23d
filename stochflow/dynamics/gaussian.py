"""The one Langevin dynamics whose law is known in closed form."""

from stochflow.dynamics.base import Dynamics
from stochflow.dynamics.langevin import overdamped
from stochflow.errors import InputError
from stochflow.functionals import Quadratic
from stochflow.laws import Euclidean, Normal
from stochflow.numerics.inputs import Number
from stochflow.numerics.memo import per_run


def ornstein_uhlenbeck(dynamics: Dynamics, t: float) -> tuple[Number, Normal]:
    """The rate k of dX = −k X dt + σ dW, and its stationary law for the noise at time t."""
    model = overdamped(dynamics, "a metric without a target")
    functional, tau = model.functional, model.temperature_at(t)
    if (
        type(functional) is not Quadratic
        or model.prior
        or model.space != Euclidean()
        or not tau > 0
    ):
        raise InputError(
            "the stationary law is known exactly only for a Quadratic functional with noise and no "
            "prior; give the metric a target, such as density.stationary(dynamics, grid)"
        )
    return functional.stiffness, _gibbs_law(functional, tau)


@per_run
def _gibbs_law(functional: Quadratic, tau: Number) -> Normal:
    return Normal(0.0, (tau / functional.stiffness) ** 0.5)
