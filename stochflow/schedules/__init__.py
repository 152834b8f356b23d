"""Quantities that vary in time, such as a noise level."""

from stochflow.schedules.annealing import Cosine, Exponential, Logarithmic, Power
from stochflow.schedules.base import Constant, Function, Schedule
from stochflow.schedules.piecewise import Piecewise

__all__ = [
    "Constant",
    "Cosine",
    "Exponential",
    "Function",
    "Logarithmic",
    "Piecewise",
    "Power",
    "Schedule",
]
