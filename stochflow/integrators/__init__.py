"""Methods that advance a dynamics in time."""

from stochflow.integrators.base import Integrator, State
from stochflow.integrators.euler import EulerMaruyama, LeimkuhlerMatthews, Tamed

__all__ = ["EulerMaruyama", "Integrator", "LeimkuhlerMatthews", "State", "Tamed"]
