"""Equations of motion for particles."""

from stochflow.dynamics.base import Dynamics
from stochflow.dynamics.birth_death import BirthDeath
from stochflow.dynamics.equations import SDE, McKeanVlasov
from stochflow.dynamics.langevin import MeanFieldLangevin, Underdamped
from stochflow.dynamics.populations import Populations
from stochflow.dynamics.tempering import Tempering
from stochflow.dynamics.weighted import FeynmanKac, Weighted

__all__ = [
    "SDE",
    "BirthDeath",
    "Dynamics",
    "FeynmanKac",
    "McKeanVlasov",
    "MeanFieldLangevin",
    "Populations",
    "Tempering",
    "Underdamped",
    "Weighted",
]
