"""What to record during a run."""

from stochflow.metrics.base import Metric, Snapshot
from stochflow.metrics.energies import Entropy, FreeEnergy, GibbsResidual, Objective
from stochflow.metrics.exact import Exact
from stochflow.metrics.parts import Of
from stochflow.metrics.summaries import (
    ESS,
    Acceptance,
    Expectation,
    LogNormaliser,
    Mean,
    Particles,
    Variance,
)
from stochflow.metrics.targets import (
    KL,
    KSD,
    MMD,
    Distance,
    Sinkhorn,
    SlicedWasserstein,
    Wasserstein,
)

__all__ = [
    "ESS",
    "KL",
    "KSD",
    "MMD",
    "Acceptance",
    "Distance",
    "Entropy",
    "Exact",
    "Expectation",
    "FreeEnergy",
    "GibbsResidual",
    "LogNormaliser",
    "Mean",
    "Metric",
    "Objective",
    "Of",
    "Particles",
    "Sinkhorn",
    "SlicedWasserstein",
    "Snapshot",
    "Variance",
    "Wasserstein",
]
