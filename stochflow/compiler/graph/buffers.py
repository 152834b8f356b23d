"""Memory that a graph reads and writes, and how arrays lie in it."""

import math
from typing import Any, NamedTuple

import attrs
import torch

from stochflow.compiler.graph.algebra import Graph
from stochflow.compiler.graph.indices import Affine, Index
from stochflow.compiler.graph.nodes import Node, Unsupported

LANES = 32
"""No back end takes more particles at once in a row of memory, so rows are padded to this."""

SHORT = 12
"""An axis of at most this length is written out, and a longer one becomes a loop."""

MAX_TICKS = 1024
"""The steps in a block."""


class Sizes(NamedTuple):
    """The two axes that have a meaning. `replicas` is `None` where there is no such axis."""

    particles: int
    replicas: int | None = None


class Stream(NamedTuple):
    """`size` random numbers for each replica: piece number `piece` of the `pieces` in a step.

    The step is the one being taken, unless a buffer of `steps` names another for each tick.
    """

    identity: int
    normal: bool
    pieces: int
    piece: int
    size: int
    steps: "Buffer | None" = None


@attrs.define(eq=False)
class Buffer:
    """`size` numbers. A `live` buffer changes from step to step.

    role       holds                                           source
    input      a tensor of the state                           its position in the state
    output     a result                                        its position among the results
    outside    a tensor of the model, by reference             the tensor
    time       a number that Python computes for each step     its expression
    noise      the run's random numbers                        their Stream
    shared     a table that a later loop or call reads
    local      a table for the particles in hand, one each
    total      a sum or maximum over the particles             "sum" or "max"
    """

    role: str
    dtype: torch.dtype
    size: int
    live: bool
    source: Any = None
    layout: "Layout | None" = None

    def __repr__(self) -> str:
        return self.role


class Address(NamedTuple):
    """A place in a buffer: offset + Σ coefficient · atom, for the leading arguments of a node."""

    buffer: Buffer
    offset: int
    coefficients: tuple[int, ...]


class Layout(NamedTuple):
    """An array with each coordinate in a padded row of its own, along the dimension `lane`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size: int
    lane: int | None
    by_replica: bool

    def with_ticks(self, ticks: int | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape and the strides, after a leading axis of `ticks` if there is one."""
        if ticks is None:
            return self.shape, self.strides
        return (ticks, *self.shape), (self.size, *self.strides)


def padded(extent: int) -> int:
    """The length of a row. Rows that are whole pages apart would evict each other."""
    length = -(-extent // LANES) * LANES
    return length + LANES * (length % 512 == 0)


def layout_of(shape: tuple[int, ...], sizes: Sizes, live: bool = True) -> Layout:
    """Rows run along the particles, or else along the longest dimension if that is a loop."""
    by_replica = live and sizes.replicas is not None and shape[:1] == (sizes.replicas,)
    inner = range(by_replica, len(shape))
    lane = next((k for k in inner if shape[k] == sizes.particles), None)
    if lane is None and inner and max(shape[by_replica:]) > SHORT:
        lane = max(inner, key=shape.__getitem__)
    rest = [1 if k == lane else extent for k, extent in enumerate(shape)]
    row = 1 if lane is None else padded(shape[lane])
    strides = [1 if k == lane else row * math.prod(rest[k + 1 :]) for k in range(len(shape))]
    return Layout(tuple(shape), tuple(strides), row * math.prod(rest), lane, by_replica)


def access(graph: Graph, op: str, buffer: Buffer, index: Index, *last: Node) -> Node:
    """A "load", whose `last` argument may be the loop that wrote it, or a write."""
    offset, terms = index if isinstance(index, Affine) else (index, ())
    address = Address(buffer, offset, tuple(coefficient for _, coefficient in terms))
    args = (*(atom for atom, _ in terms), *last)
    return graph.node(op, buffer.dtype if op == "load" else None, args, address, live=buffer.live)


def terms_of(node: Node) -> list[tuple[Node, int]]:
    """The atoms in the address of a load or a store, with their coefficients."""
    return list(zip(node.args, node.detail.coefficients, strict=False))


def within_replica(noise: Buffer, terms: list[Any]) -> list[Any]:
    """The terms of a place in the noise, less the one that picks the replica."""
    size = noise.source.size
    rest = [term for term in terms if (term[0].op, term[1]) != ("replica", size)]
    if noise.size > size and len(rest) == len(terms):
        raise Unsupported("it uses the noise of one replica in another")
    return rest
