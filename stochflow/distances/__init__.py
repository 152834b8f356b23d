"""How far apart two laws are. Each function returns one number per replica."""

from stochflow.distances.discrepancies import ksd2, mmd2
from stochflow.distances.information import entropy, kl
from stochflow.distances.regularised import sinkhorn
from stochflow.distances.transport import sliced_wasserstein, wasserstein

__all__ = ["entropy", "kl", "ksd2", "mmd2", "sinkhorn", "sliced_wasserstein", "wasserstein"]
