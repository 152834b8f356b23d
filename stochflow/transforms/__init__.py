"""From a Laplace transform to numbers with error bars."""

from stochflow.transforms.base import Inverter, Transform
from stochflow.transforms.estimate import Estimate
from stochflow.transforms.evaluation import Vectorised, real_array, require_times, warn_if_missed
from stochflow.transforms.law import TransformLaw

__all__ = [
    "Estimate",
    "Inverter",
    "Transform",
    "TransformLaw",
    "Vectorised",
    "real_array",
    "require_times",
    "warn_if_missed",
]
