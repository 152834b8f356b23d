"""When a reflected Brownian motion exists, and when it is stable.

Every test looks at R with a unit diagonal, through quantities that a change of units leaves alone.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import matrix_balance
from scipy.sparse.csgraph import connected_components

from stochflow.errors import InputError

ROUNDING = 1e-12


class Stability(NamedTuple):
    """Whether a stationary law exists, and why."""

    verdict: Literal["stable", "unstable", "undecided"]
    reason: str


def _blocks(R: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The coordinates and balanced matrix of each group of faces that push each other in a cycle.

    R is block triangular in these groups, so it has a property below if they all have it.
    """
    count, label = connected_components(R != 0, connection="strong")
    for group in (np.flatnonzero(label == n) for n in range(count)):
        block = (R / np.diag(R))[np.ix_(group, group)] if len(group) > 1 else np.ones((1, 1))
        eye = np.eye(len(group))
        yield group, eye + matrix_balance(block - eye, permute=False)[0]


def _contracts(Q: np.ndarray) -> bool:
    return bool(abs(np.linalg.eigvals(Q)).max() < 1 - ROUNDING)


def require_process(R: np.ndarray) -> None:
    """Refuse R unless it is completely-S, which is when the process exists.

    Source: Taylor and Williams (1993).
    """
    for k in np.flatnonzero(np.diag(R) <= 0)[:1]:
        raise InputError(
            f"no process has this reflection matrix: R[{k}][{k}] = {R[k, k]:g} must be positive, "
            f"so that the push on face {k} points into the orthant"
        )
    for group, block in _blocks(R):
        if _contracts(np.maximum(-block, 0)):  # the block is at least an M-matrix, entry by entry
            continue
        trapped = group if (block <= np.eye(len(group))).all() else group[_trap(block)]
        if len(trapped):
            raise InputError(
                "no process has this reflection matrix: R is not completely-S. Where the "
                f"coordinates {trapped.tolist()} are all zero, no mix of their pushes (the columns "
                "of R) points into the orthant; make their negative entries smaller"
            )


def _trap(R: np.ndarray) -> np.ndarray:
    """The support of some y ≥ 0 with Rᵀy ≤ 0 there; it is empty exactly if R is completely-S."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    d, big = len(R), 1 + abs(R).max()
    eye, ones = np.eye(d), np.ones(d)
    found = milp(  # the unknowns are y, and a binary mark of its support
        np.zeros(2 * d),
        integrality=np.repeat([0, 1], d),
        bounds=Bounds(0, 1),
        constraints=[
            LinearConstraint(np.concatenate([ones, 0 * ones]), 1, 1),
            LinearConstraint(np.hstack([eye, -eye]), ub=0),
            LinearConstraint(np.hstack([R.T, big * eye]), ub=big),
        ],
        options={"time_limit": 10},
    )
    if found.status not in (0, 2):
        raise InputError(
            f"cannot tell within 10 s whether R is completely-S: {d} of its faces push each other "
            "strongly, with mixed signs; weaken the negative entries of R"
        )
    return found.x[:d] > 1e-9 if found.success else np.zeros(d, bool)


def stability(mu: np.ndarray, R: np.ndarray) -> Stability:
    """R⁻¹μ < 0 is necessary. With it, each block of R must meet a known sufficient condition."""
    blocks = list(_blocks(R))
    for group, block in blocks:
        if np.linalg.cond(block) > 1 / ROUNDING:
            return Stability("unstable", f"R is singular in the coordinates {group.tolist()}")
    inverse = np.linalg.inv(R)
    rates = -inverse @ mu
    for k in np.flatnonzero(rates <= 0.01 * ROUNDING * (abs(inverse) @ abs(mu)))[:1]:
        return Stability(
            "unstable",
            f"every entry of R⁻¹μ must be negative, and entry {k} is {0.0 - rates[k]:.3g}"
            f"{', which is zero to rounding' * bool(rates[k] > 0)}; lower the drift mu",
        )
    undecided = [group for group, block in blocks if not _attracts(block)]
    for group in undecided:
        if len(group) == 2:  # Hobson and Rogers (1993)
            return Stability(
                "unstable",
                f"R has a negative determinant in the coordinates {group.tolist()}, so the process "
                "escapes along an axis; weaken the entries off its diagonal",
            )
    for group in undecided:
        return Stability(
            "undecided",
            f"R⁻¹μ < 0, but in the coordinates {group.tolist()} R is neither an H-matrix nor "
            "symmetric positive definite, and paths may then spiral outwards",
        )
    return Stability("stable", "R⁻¹μ < 0, and R brings every fluid path to the origin")


def _attracts(R: np.ndarray) -> bool:
    """Whether R⁻¹μ < 0 is known to suffice for this irreducible R with a unit diagonal."""
    if len(R) == 2:
        return bool(np.linalg.det(R) > 0)
    if _contracts(abs(R - np.eye(len(R)))):  # an H-matrix: Budhiraja and Dupuis (1999)
        return True
    # If some change of units makes R symmetric positive definite, z·R⁻¹z is a Lyapunov function.
    if (np.sign(R) != np.sign(R.T)).any():
        return False
    symmetric = np.sign(R) * np.sqrt(R * R.T)
    j, k = np.nonzero(R)
    links, skew = np.eye(len(R))[j] - np.eye(len(R))[k], np.log(R[j, k] / symmetric[j, k])
    units = np.linalg.lstsq(links, skew)[0]
    return np.allclose(links @ units, skew, atol=1e-9) and np.linalg.eigvalsh(symmetric)[0] > 0
