"""A law as the particles of some space see it."""

import torch

from stochflow.errors import InputError
from stochflow.laws.base import Law
from stochflow.laws.convert import in_dimension
from stochflow.laws.families import Atoms, Normal, Repeated
from stochflow.laws.spaces import Space
from stochflow.laws.wrapped import Wrapped
from stochflow.numerics.memo import per_run


@per_run
def adopt(law: Law, space: Space, dimension: int) -> Law:
    """`law` as it is seen by particles with `dimension` coordinates in `space`."""
    shaped = in_dimension(law, dimension)
    if isinstance(shaped, Atoms):
        return Atoms(shaped.measure.on(space))
    if space.period and isinstance(shaped, Repeated):
        return Repeated(Wrapped(shaped.law, space), dimension)
    return Wrapped(shaped, space) if space.period else shaped


@torch.no_grad()
def require_positive_density(law: Law, space: Space, role: str) -> None:
    """Refuse a law whose score cannot keep particles inside its support."""
    try:
        sample = law.sample(64)
    except InputError:  # a law known only by its density
        sample = Normal(torch.zeros(law.dimension)).sample(64)
    steps = torch.tensor([-20, -5, -2, 2, 5, 20])[:, None] * sample.std(0)
    try:
        logs = law.log_density(space.confine(sample.mean(0) + steps))
    except NotImplementedError as error:
        raise InputError(f"{role} needs a density, and {law!r:.80} has none") from error
    if not logs.isfinite().all():
        raise InputError(
            f"{role} must have a positive density on all of {space}, and {law!r} does not; "
            "use space=sf.Box(low, high) for a bounded support"
        )
