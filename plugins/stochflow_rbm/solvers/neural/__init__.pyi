from .chain.transform import ChainTransform as ChainTransform
from .law import CheckedLaw as CheckedLaw
from .published.transform import NeuralTransform as NeuralTransform
from .solver import Neural as Neural
