"""Reads a kernel's structure from the operations that its code performs."""

import collections
import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow import compiler
from stochflow.compiler import Node
from stochflow.sums.expansions import RULES, Expansion, Term, TooGeneral
from stochflow.sums.features import waves
from stochflow.sums.forms import probe_points
from stochflow.sums.profiles import Profile
from stochflow.sums.structures import Decay, GaussianProfile, SmoothProfile, Structure
from stochflow.sums.tiles import Pairs

_MAX_DIMENSION = 3  # beyond it, no structure of a function of x − y has a faster route
_POLYNOMIAL = ("constant", "load", "cast", "add", "sub", "mul", "div")


def read_structure(kernel: Pairs, dimension: int) -> Structure:
    """Waves, decays and Gaussians that add up to the kernel, or else its profile if it has one."""
    if dimension > _MAX_DIMENSION or (root := _formula(kernel, dimension)) is None:
        return ()
    expansions = _expanded(root, dimension, 1)
    profile = Profile(root, _leaves(expansions))
    if not profile.is_complete:
        return ()
    # On the line an expansion holds for z > 0, so the other side must have the same one.
    mirrored = _expanded(root, dimension, -1) if dimension == 1 else expansions
    with contextlib.suppress(TooGeneral, KeyError):
        terms = expansions[root].plain
        at_zero = sum(c for term, c in terms.items() if not any(term.powers))
        is_continuous = np.isclose(profile.values(np.zeros(dimension))[root], at_zero, 1e-12, 0)
        if is_continuous and _same(terms, mirrored[root].plain):
            return _classified(terms, dimension)

    def at(difference: Tensor) -> Tensor:
        rows = difference.reshape(-1, dimension)
        return kernel(rows, rows.new_zeros(1, dimension)).reshape(difference.shape[:-1])

    return (SmoothProfile(at, profile.resolved_by),)


def _formula(kernel: Pairs, dimension: int) -> Node | None:
    """k(x_0, y_0), from a recording for two points x and three points y."""
    points = probe_points(dimension)
    try:
        recording = compiler.record(
            lambda tensors, *_: [kernel(*tensors)],
            [points[:2], points[4:]],
            compiler.Proof(kernel),
            compiler.Sizes(particles=0),
        )
        return None if recording.guards else recording.element((0, 0))
    except compiler.Unsupported:  # its sums are then left to torch, and the route says why
        return None


def _expanded(root: Node, dimension: int, side: int) -> dict[Node, Expansion]:
    """The expansion of every node that has one, where x = y + side · z."""
    zero, found = Expansion(2 * dimension, {}), dict[Node, Expansion]()
    units = [Term(tuple(row)) for row in np.eye(2 * dimension, dtype=int).tolist()]
    for node in compiler.in_order([root]):
        with contextlib.suppress(TooGeneral):
            if node.op == "constant":
                found[node] = zero.number(node.detail)
            elif node.op == "load" and not node.args:
                buffer, k = node.detail.buffer, node.detail.offset
                if buffer.role == "outside":
                    found[node] = zero.number(buffer.source[k].item())
                elif buffer.role == "input" and k < dimension:  # any later k is another point's
                    is_x = buffer.source == 0
                    found[node] = Expansion(
                        zero.size, {units[dimension + k]: 1, units[k]: side * is_x}
                    )
            elif node.op == "cast" and node.dtype is torch.float64 and node.args[0] in found:
                found[node] = found[node.args[0]]
            elif node.op in RULES and all(argument in found for argument in node.args):
                found[node] = RULES[node.op](*(found[argument] for argument in node.args))
    return found


def _leaves(expansions: dict[Node, Expansion]) -> dict[Node, Callable[[np.ndarray], Any]]:
    """The nodes that are polynomials in x − y, by sums and products alone."""
    polynomials: dict[Node, Expansion] = {}
    for node, expansion in expansions.items():
        if node.op in _POLYNOMIAL and all(argument in polynomials for argument in node.args):
            polynomials[node] = expansion
    return {
        node: functools.partial(_polynomial_at, expansion)
        for node, expansion in polynomials.items()
        if expansion.is_stationary
    }


def _polynomial_at(polynomial: Expansion, z: np.ndarray) -> Any:
    return sum(
        c.real * math.prod(z[..., k] ** p for k, p in enumerate(term.powers) if p)
        for term, c in polynomial.terms.items()
    )


def _same(a: dict[Term, complex], b: dict[Term, complex]) -> bool:
    return a.keys() == b.keys() and all(abs(a[t] - b[t]) <= 1e-14 * abs(a[t]) for t in a)


def _classified(terms: dict[Term, complex], dimension: int) -> Structure:
    """Raises `TooGeneral` if some term is of none of the three kinds."""
    linear = [tuple(row) for row in np.eye(dimension, 2 * dimension, dtype=int).tolist()]
    squares = [tuple(2 * p for p in monomial) for monomial in linear]
    amplitudes: dict[tuple[float, ...], complex] = collections.defaultdict(complex)
    polynomials: dict[float, list[float]] = collections.defaultdict(lambda: [0.0] * 3)
    gaussians = []
    for (powers, pairs), c in terms.items():
        exponent = dict(pairs)
        slopes, bends = (np.array([exponent.pop(m, 0j) for m in ms]) for ms in (linear, squares))
        if exponent or abs(c.imag) > 1e-14 * abs(c) or bends.imag.any():
            raise TooGeneral
        if not (any(powers) or slopes.real.any() or bends.any()):
            frequency = tuple(slopes.imag.tolist())
            amplitudes[max(frequency, tuple((-slopes.imag).tolist()))] += c
        elif not (any(powers) or slopes.any()) and (bends.real < 0).all():
            gaussians.append(GaussianProfile(tuple(((-2 * bends.real) ** -0.5).tolist()), c.real))
        elif dimension == 1 and not (bends[0] or slopes[0].imag or slopes[0].real > 0):
            if powers not in ((0, 0), (1, 0), (2, 0)):
                raise TooGeneral
            polynomials[abs(slopes[0].real.item())][powers[0]] = c.real
        else:
            raise TooGeneral
    decays = [Decay((a, b, c), rate) for rate, (a, b, c) in polynomials.items()]
    series = [waves(np.array([*amplitudes]), np.real([*amplitudes.values()]))] if amplitudes else []
    return (*series, *decays, *gaussians)
