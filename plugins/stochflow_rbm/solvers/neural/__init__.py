"""The network of Dai and Zhang (arXiv 2607.08091), trained on the basic adjoint relationship."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
