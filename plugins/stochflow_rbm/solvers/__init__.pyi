from .auto import Auto as Auto
from .base import Solver as Solver
from .exact import Exact as Exact
from .holomorphic import Holomorphic as Holomorphic
from .neural import Neural as Neural
from .simulation import Simulation as Simulation
from .tensor import Tensor as Tensor
