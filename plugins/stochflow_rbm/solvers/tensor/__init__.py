"""Galerkin's method for the basic adjoint relationship, with the density as a tensor train.

Read in this order: `basis`, `transform`, `generator`, `local`, `train`, `levels`, `refinement`,
`solver`.
"""

from stochflow_rbm.solvers.tensor.solver import Tensor
from stochflow_rbm.solvers.tensor.transform import TensorTransform

__all__ = ["Tensor", "TensorTransform"]
