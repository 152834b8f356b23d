"""Methods that advance a dynamics in time."""

from stochflow.integrators.baoab import BAOAB
from stochflow.integrators.base import Integrator, State
from stochflow.integrators.euler import EulerMaruyama, LeimkuhlerMatthews, Tamed
from stochflow.integrators.exponential import Exponential
from stochflow.integrators.higher_order import SRA1, Heun, Milstein
from stochflow.integrators.mala import MALA

__all__ = [
    "BAOAB",
    "MALA",
    "SRA1",
    "EulerMaruyama",
    "Exponential",
    "Heun",
    "Integrator",
    "LeimkuhlerMatthews",
    "Milstein",
    "State",
    "Tamed",
]
