from .law import CheckedLaw as CheckedLaw
from .solver import Neural as Neural
from .transform import NeuralTransform as NeuralTransform
