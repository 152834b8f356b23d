"""The one way from what users give to a `Law`."""

import numbers
from typing import Any

import numpy as np
from torch import distributions

from stochflow.errors import InputError
from stochflow.laws.base import Law
from stochflow.laws.counterparts import MAX_ATOMS, GeneralizedPareto, kernel_mixture
from stochflow.laws.families import Atoms, Normal, Repeated
from stochflow.laws.foreign import SciPyLaw, TorchLaw
from stochflow.laws.measure import Measure, same_dimension
from stochflow.laws.random_variables import RandomVariable, is_random_variable
from stochflow.validation import checked, whole

LawLike = Any
"""A `Law`, a number, an array, a `Measure`, a torch distribution or a frozen SciPy one."""


def as_law(given: LawLike, name: str = "the law") -> Law:
    """`given` as a `Law`. A number is a point mass, and an array is a sample."""
    if isinstance(given, Law):
        return given
    if isinstance(given, Measure):
        return Atoms(given)
    if hasattr(given, "freeze") or hasattr(given, "integrate_kde"):
        given = _completed(given)
    if isinstance(given, distributions.Distribution):
        return _from_torch(given, name)
    if is_random_variable(given):
        given = RandomVariable(given)
        return _from_discrete_scipy(given) if given.discrete else SciPyLaw(given)
    if hasattr(given, "rvs") and not callable(given):
        return _from_discrete_scipy(given) if hasattr(given, "pmf") else SciPyLaw(given)
    if type(given) is not bool and (
        isinstance(given, numbers.Real | list | tuple | range) or hasattr(given, "__array__")
    ):
        try:
            return Atoms(Measure(given))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    raise InputError(
        f"{name} must be a number, an array, a Measure, a torch distribution or a frozen SciPy "
        f"one such as scipy.stats.norm(0, 1); got {given!r:.80}"
    )


def _completed(given: Any) -> Any:
    """A SciPy law made from data or by a user, such as `rv_histogram`, needs no freezing."""
    from scipy import stats

    if isinstance(given, stats.gaussian_kde):
        return kernel_mixture(given)
    if isinstance(given, stats.rv_continuous | stats.rv_discrete) and not given.numargs:
        return given if getattr(stats, given.name, None) is given else given.freeze()
    return given


def _from_torch(given: distributions.Distribution, name: str) -> Law:
    while isinstance(given, distributions.Independent):
        given = given.base_dist
    shape = given.batch_shape + given.event_shape
    if len(shape) > 1:
        raise InputError(f"{name} has samples of shape {list(shape)}; a point must be a vector")
    if type(given) is distributions.Normal:
        return Normal(given.loc, given.scale)
    if type(given) is distributions.GeneralizedPareto:
        given = GeneralizedPareto(given.loc, given.scale, given.concentration)
    return TorchLaw(given)


def _from_discrete_scipy(given: Any) -> Law:
    if not hasattr(given, "ppf"):
        raise InputError(
            f"a discrete SciPy law must be on the line, not {type(given).__name__}; pass a sample"
        )
    if hasattr(getattr(given, "dist", None), "xk"):
        return Atoms(
            Measure(given.dist.xk + (given.support()[0] - given.dist.xk[0]), given.dist.pk)
        )
    low, high = given.ppf(1e-15), given.isf(1e-15)
    if np.ndim(low) or not high - low < MAX_ATOMS:
        raise InputError(f"a discrete SciPy law must be on the line, with under {MAX_ATOMS} atoms")
    atoms = np.arange(low, high + 1)
    return Atoms(Measure(atoms, given.pmf(atoms)))


def in_dimension(law: Law, dimension: int) -> Law:
    """`law` in `dimension` coordinates. A law on the line is repeated, unless it is a sample."""
    if law.dimension == dimension:
        return law
    if law.dimension > 1 or (isinstance(law, Atoms) and law.measure.size > 1):
        same_dimension(law.dimension, dimension)
    if isinstance(law, Atoms):
        return Atoms(
            law.measure.with_points(law.measure.points.expand(*law.measure.batch, 1, dimension))
        )
    return Repeated(law, dimension)


def listed(law: Law) -> Law:
    """`law`, or its atoms if it is a discrete torch distribution on the line."""
    atoms = law.atoms() if isinstance(law, TorchLaw) else None
    return law if atoms is None else Atoms(Measure(*atoms))


def as_measure(given: LawLike, name: str) -> Measure:
    """`given` as a `Measure`. No hidden sample stands in for a law that has a density."""
    law = listed(as_law(given, name))
    measure = getattr(law, "measure", None)
    if measure is None:
        raise InputError(
            f"{name} must be points here, not {law!r}; pass a sample, such as "
            "sf.as_law(law).sample(10_000)"
        )
    return measure


def law_field() -> Any:
    """An attrs field that takes anything that `as_law` does."""
    return checked(lambda name, given: as_law(given, name))


class Points(Atoms):
    """The law with the given atoms and weights."""

    def __init__(self, points: Any, weights: Any = None) -> None:
        super().__init__(Measure(points, weights))


class Sample(Atoms):
    """A fixed sample of `size` points from a law."""

    def __init__(self, law: Law, size: int, seed: int = 0) -> None:
        super().__init__(Measure(as_law(law).sample(whole("size", size), seed)))
