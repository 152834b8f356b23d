"""From a Laplace transform to numbers with error bars."""

from stochflow.transforms.base import Inverter
from stochflow.transforms.estimate import Estimate

__all__ = ["Estimate", "Inverter"]
