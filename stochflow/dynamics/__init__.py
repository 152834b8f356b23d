"""Equations of motion for particles."""

from stochflow.dynamics.base import Dynamics
from stochflow.dynamics.equations import SDE, McKeanVlasov
from stochflow.dynamics.langevin import MeanFieldLangevin, Underdamped

__all__ = ["SDE", "Dynamics", "McKeanVlasov", "MeanFieldLangevin", "Underdamped"]
