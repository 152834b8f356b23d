"""Positions in an array, as integers or as affine functions of loop variables."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from stochflow.compiler.graph.nodes import Node


class Affine(NamedTuple):
    """offset + Σ coefficient · atom, with the largest coefficient first."""

    offset: int
    terms: tuple[tuple[Node, int], ...]


Index = int | Affine


def along(atom: Node) -> Affine:
    """The index that is this atom."""
    return Affine(0, ((atom, 1),))


def combined(offset: int, parts: Iterable[tuple[Index, int]]) -> Index:
    """offset + Σ factor · index over the `(index, factor)` pairs."""
    terms: dict[Node, int] = {}
    for index, factor in parts:
        if isinstance(index, int):
            offset += factor * index
        elif factor:
            offset += factor * index.offset
            for atom, coefficient in index.terms:
                terms[atom] = terms.get(atom, 0) + factor * coefficient
    kept = [term for term in terms.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: -term[1])
    return Affine(offset, tuple(kept)) if kept else offset


def shifted(index: Index, by: int) -> Index:
    """index + by."""
    return index + by if isinstance(index, int) else Affine(index.offset + by, index.terms)


def bounds(index: Index) -> tuple[int, int]:
    """The least and the greatest value."""
    if isinstance(index, int):
        return index, index
    reaches = [coefficient * (atom.extent - 1) for atom, coefficient in index.terms]
    return (
        index.offset + sum(reach for reach in reaches if reach < 0),
        index.offset + sum(reach for reach in reaches if reach > 0),
    )


def axes_of(indices: Iterable[Index]) -> frozenset[Node]:
    """The loops that the indices vary with."""
    atoms = (atom for index in indices if not isinstance(index, int) for atom, _ in index.terms)
    return frozenset[Node]().union(*(atom.axes for atom in atoms))


def as_node(index: Affine) -> Node:
    """The index as an integer value."""
    first, *others = (atom * coefficient for atom, coefficient in index.terms)
    return sum(others, first) + index.offset


def clamped(value: Node, extent: int) -> Index:
    """An integer value as an index, moved into `range(extent)` so that reading there is safe."""
    if value.op == "constant":
        return min(max(value.detail, 0), extent - 1)
    return along(value.graph.node("clamp", torch.int64, (value,), (extent,)))
