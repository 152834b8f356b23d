"""A law as the particles of some space see it."""

import torch

from stochflow.errors import InputError
from stochflow.laws.base import Law
from stochflow.laws.convert import as_measure, in_dimension
from stochflow.laws.families import Atoms, Normal, Repeated
from stochflow.laws.spaces import Space
from stochflow.laws.wrapped import Wrapped


def adopt(law: Law, space: Space, dimension: int) -> Law:
    """`law` as it is seen by particles with `dimension` coordinates in `space`."""
    forms = vars(law).setdefault("_adopted", {})
    if (space, dimension) not in forms:
        shaped = in_dimension(law, dimension)
        if isinstance(shaped, Atoms):
            given = as_measure(law, "the law")
            fitted = given.points.requires_grad or given.weights.requires_grad
            shaped = Atoms(shaped.measure.on(space))
            if fitted:  # not kept, because an optimiser will move the points
                return shaped
        elif space.period and isinstance(shaped, Repeated):
            shaped = Repeated(Wrapped(shaped.law, space), dimension)
        elif space.period:
            shaped = Wrapped(shaped, space)
        forms[space, dimension] = shaped
    return forms[space, dimension]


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
