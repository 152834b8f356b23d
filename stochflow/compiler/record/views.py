"""Reading and writing through a view. Its strides say all, so no view needs a rule of its own."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stochflow.compiler.graph.arrays import Array, Lowering, Position
from stochflow.compiler.graph.indices import Index, combined, shifted
from stochflow.compiler.graph.nodes import Node, Unsupported


class View:
    """Where the elements of a tensor lie in `base`, which fills its storage with these strides."""

    def __init__(self, tensor: Tensor, base: Array, strides: Sequence[int]) -> None:
        self.base, self.base_strides = base, strides
        self.shape, self.strides = tuple(tensor.shape), tensor.stride()
        self.offset = int(tensor.storage_offset())
        long = [b for b, extent in enumerate(base.shape) if extent > 1]
        self.order = sorted(long, key=lambda b: -strides[b])
        self.origin = self._digits(self.offset)
        self.moves = {v: self._digits(s) for v, s in enumerate(self.strides) if self.shape[v] > 1}

    def _digits(self, flat: int) -> list[int]:
        """A distance in the storage, as a move along each dimension of the base."""
        digits = [0] * len(self.base.shape)
        for b in self.order:
            digits[b], flat = divmod(flat, self.base_strides[b])
        return digits

    def _wraps(self) -> bool:
        """Whether some dimension runs on from the end of one row of the base into the next."""
        return any(
            self.origin[b] + sum(move[b] * (self.shape[v] - 1) for v, move in self.moves.items())
            >= extent
            for b, extent in enumerate(self.base.shape)
        )

    def read(self) -> Array:
        """The array that the view shows."""

        def linear(lowering: Lowering, at: Position) -> Node:
            place = (combined(start, [(at[v], by) for v, by in moves]) for start, moves in rows)
            return lowering.element(self.base, tuple(place))

        def wrapping(lowering: Lowering, at: Position) -> Node:
            flat = combined(self.offset, zip(at, self.strides, strict=True))
            place: list[Index] = [0] * len(self.base.shape)
            for b in self.order:
                place[b], flat = lowering.divide(flat, self.base_strides[b])
            return lowering.element(self.base, tuple(place))

        rows = [
            (start, [(v, move[b]) for v, move in self.moves.items() if move[b]])
            for b, start in enumerate(self.origin)
        ]
        return Array(
            self.shape, self.base.dtype, wrapping if self._wraps() else linear, [self.base]
        )

    def written(self, values: Array) -> Array:
        """The base after `values` have been copied into the view."""
        drivers = [
            [v for v, move in self.moves.items() if move[b]] for b in range(len(self.origin))
        ]
        if self._wraps() or any(len(dimensions) > 1 for dimensions in drivers):
            return self._written_across_rows(values)

        def formula(lowering: Lowering, at: Position) -> Node:
            inside, own = lowering.graph.constant(True, torch.bool), dict[int, Index]()
            for b, dimensions in enumerate(drivers):
                rest = shifted(at[b], -self.origin[b])
                for v in dimensions:
                    stride = self.moves[v][b]
                    if v in own:  # a diagonal
                        rest = combined(0, [(rest, 1), (own[v], -stride)])
                    else:
                        found, rest = lowering.within(rest, (self.shape[v] - 1) * stride + 1)
                        own[v], rest = lowering.divide(rest, stride)
                        inside &= found
                inside &= lowering.within(rest, 1)[0]
                if inside.op == "constant" and not inside.detail:
                    return lowering.element(self.base, at)
            new = lowering.element(values, tuple(own.get(v, 0) for v in range(len(self.shape))))
            if inside.op == "constant":
                return new
            return inside.where(new, lowering.element(self.base, at))

        return Array(self.base.shape, self.base.dtype, formula, [self.base, values])

    def _written_across_rows(self, values: Array) -> Array:
        """`written` for a part of a reshaped base, by way of the place in the storage."""
        order = sorted(self.moves, key=lambda v: -self.strides[v])
        spans = [
            1 + sum((self.shape[v] - 1) * self.strides[v] for v in order[k:])
            for k in range(len(order) + 1)
        ]
        if any(self.strides[v] < inner for v, inner in zip(order, spans[1:], strict=True)):
            raise Unsupported("it writes into a view whose rows overlap")

        def formula(lowering: Lowering, at: Position) -> Node:
            rest = combined(-self.offset, zip(at, self.base_strides, strict=True))
            inside, own = lowering.graph.constant(True, torch.bool), dict[int, Index]()
            for k, span in enumerate(spans):
                found, rest = lowering.within(rest, span)
                inside &= found
                if inside.op == "constant" and not inside.detail:
                    return lowering.element(self.base, at)
                if k < len(order):
                    own[order[k]], rest = lowering.divide(rest, self.strides[order[k]])
            new = lowering.element(values, tuple(own.get(v, 0) for v in range(len(self.shape))))
            return inside.where(new, lowering.element(self.base, at))

        return Array(self.base.shape, self.base.dtype, formula, [self.base, values])
