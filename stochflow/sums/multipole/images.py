"""A few weighted copies of the sources, whose field stands for that of a whole lattice."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

_LINE = 64  # copies on each side, after which the error falls as their number to the fifth
_FADE_AT, _FADE_OVER, _FADE_REACH = 7.0, 1.1, 11  # in periods


class Images(NamedTuple):
    """Copies of the sources, moved by `shifts`, `[copies, 2 or 3]`."""

    shifts: np.ndarray
    weights: np.ndarray


class Lattice(NamedTuple):
    """The periodic kernel is Σ weights · k(z + shifts) + curvature · ‖z‖² + constant.

    Less k(z), it tends to `at_zero` as z does to zero.
    """

    images: Images
    curvature: float
    constant: float
    at_zero: float


def alone(dimension: int) -> Images:
    """The sources themselves."""
    return Images(np.zeros((1, max(dimension, 2))), np.ones(1))


@functools.lru_cache(maxsize=8)
def lattice(dimension: int, period: float) -> Lattice:
    """The copies for a torus, on which the kernel has mean zero."""
    shifts, weights = _line() if dimension == 1 else _ball(dimension)
    distances = period * np.linalg.norm(shifts, axis=1)
    others = distances > 0
    potentials = 1 / distances[others] if dimension == 3 else -np.log(distances[others])
    at_zero = {
        1: math.log(period / (2 * math.pi)),
        2: math.log(period * 2 * math.sqrt(math.pi) / math.gamma(0.25) ** 2),
        3: -2.837297479480620 / period,  # Madelung's constant of the cubic lattice, with background
    }[dimension]
    curvature = {1: 0, 2: math.pi / 2, 3: 2 * math.pi / 3}[dimension] / period**dimension
    constant = at_zero - weights[others] @ potentials
    return Lattice(Images(period * shifts, weights), curvature, constant, at_zero)


def _line() -> tuple[np.ndarray, np.ndarray]:
    """One heavy copy on each side gives the terms in z² and z⁴ of all those beyond `_LINE`."""
    second, fourth = special.zeta([2, 4], _LINE + 1)
    far, weight = math.sqrt(second / fourth), second**2 / fourth
    places = np.r_[np.arange(-_LINE, _LINE + 1), -far, far]
    return np.stack([places, 0 * places], 1), np.r_[np.ones(2 * _LINE + 1), weight, weight]


def _ball(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """The copies fade out smoothly with the distance.

    What is left out then acts as uniform shells do, which exert no force inside. The opposite
    charge that makes the torus neutral gives the term in ‖z‖².
    """
    shifts = np.indices([2 * _FADE_REACH + 1] * dimension).reshape(dimension, -1).T - _FADE_REACH
    distances = np.linalg.norm(shifts, axis=1)
    kept = distances <= _FADE_REACH
    return 1.0 * shifts[kept], special.erfc((distances[kept] - _FADE_AT) / _FADE_OVER) / 2
