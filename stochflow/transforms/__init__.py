"""From a Laplace transform to numbers with error bars."""

from stochflow.transforms.base import Inverter
from stochflow.transforms.estimate import Estimate
from stochflow.transforms.law import TransformLaw

__all__ = ["Estimate", "Inverter", "TransformLaw"]
