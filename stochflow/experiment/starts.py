"""The law and the shape of the cloud that an experiment starts from."""

from typing import Any, NamedTuple

from stochflow.errors import InputError
from stochflow.laws import Atoms, Law, Measure, as_law
from stochflow.laws.convert import in_dimension
from stochflow.validation import whole


class Start(NamedTuple):
    """So many `particles` are drawn from the `law`, for each of the `replicas` if there are any."""

    law: Law
    particles: int
    replicas: int | None
    dimension: int


def start_of(
    initial: Any, particles: Any, replicas: Any, dimension: Any, required: int | None = None
) -> Start:
    """Fill in what the initial points show. The dynamics may have a `required` dimension."""
    law = as_law(initial, "initial")
    dimension = (required or law.dimension) if dimension is None else whole("dimension", dimension)
    if required not in (None, dimension):
        raise InputError(f"the dynamics has {required} coordinates, but dimension={dimension}")
    try:
        law = in_dimension(law, dimension)
    except InputError as error:
        raise InputError(f"initial does not fit dimension={dimension}: {error}") from None
    resample = isinstance(initial, Measure | Law) or hasattr(initial, "pmf")
    return Start(law, *_counts(law, resample, particles, replicas), dimension)


def _counts(
    law: Law, resample: bool, particles: int | None, replicas: int | None
) -> tuple[int, int | None]:
    particles = None if particles is None else whole("particles", particles)
    replicas = None if replicas is None else whole("replicas", replicas)
    if not isinstance(law, Atoms):
        if particles is None:
            raise InputError("particles is missing; say how many to draw from the initial law")
        return particles, replicas
    mu = law.measure
    if particles not in (None, mu.size) and mu.size > 1 and not resample:
        raise InputError(
            f"initial has {mu.size} points but particles={particles}; leave particles out, pass "
            "sf.Measure(points) to draw from them, or write one point in R^d as [[x1, ..., xd]]"
        )
    if len(mu.batch) > 1 or (mu.batch and replicas not in (None, *mu.batch)):
        raise InputError(
            f"initial has replica axes {list(mu.batch)}, which do not fit replicas={replicas}"
        )
    return particles or mu.size, mu.batch[0] if mu.batch else replicas
