"""Methods that advance a dynamics in time."""

from stochflow.integrators.baoab import BAOAB
from stochflow.integrators.base import Integrator, Staged, State
from stochflow.integrators.euler import EulerMaruyama, LeimkuhlerMatthews, Tamed
from stochflow.integrators.exponential import Exponential
from stochflow.integrators.higher_order import SRA1, Heun, Milstein
from stochflow.integrators.hmc import HMC
from stochflow.integrators.mala import MALA
from stochflow.integrators.resampling import Resampling
from stochflow.integrators.smc import SMC

__all__ = [
    "BAOAB",
    "HMC",
    "MALA",
    "SMC",
    "SRA1",
    "EulerMaruyama",
    "Exponential",
    "Heun",
    "Integrator",
    "LeimkuhlerMatthews",
    "Milstein",
    "Resampling",
    "Staged",
    "State",
    "Tamed",
]
