"""Where does the law of a noisy system go? Particles, densities and transforms of one model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
