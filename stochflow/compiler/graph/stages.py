"""A computation as stages: generated loops, and between them calls of what has no formula."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs
import torch

from stochflow.compiler.graph.arrays import Array, Lowering, ancestors, stored
from stochflow.compiler.graph.buffers import SHORT, Buffer, Sizes, access, layout_of
from stochflow.compiler.graph.indices import Index, along, combined
from stochflow.compiler.graph.nodes import FUNCTIONS, Node, Unsupported, in_order
from stochflow.compiler.graph.schedule import Loop, schedule

_LONG_CODE = 2000
"""Beyond so many operations, only the shortest axes are written out, to keep compilation quick."""
_SHORTEST = 3


@attrs.define(eq=False)
class Call:
    """`function(*args, **kwargs)`, with arrays for some tensors. It fills the `results`."""

    function: Callable[..., Any]
    label: str
    args: tuple
    kwargs: dict[str, Any]
    sources: list[Array]
    results: list[Buffer] = attrs.Factory(list)

    @property
    def live(self) -> bool:
        """Whether it must be called at every step."""
        return any(source.live for source in self.sources)


class Guard(NamedTuple):
    """The recording holds while every element of the array has this value."""

    array: Array
    value: bool | int


class Loops(NamedTuple):
    """Generated work: once for a block of steps, and at each step."""

    setup: Loop
    step: Loop


class Result(NamedTuple):
    """An array, and the buffer that gets it. With `ticks`, the buffer holds one for each tick."""

    array: Array
    buffer: Buffer
    ticks: int = 0


def mapped(kind: type, function: Callable[[Any], Any], item: Any) -> Any:
    """Nested tuples, lists and dicts, with `function` applied to all that is of this kind."""
    if isinstance(item, kind):
        return function(item)
    if isinstance(item, tuple | list):
        parts = [mapped(kind, function, part) for part in item]
        return tuple(parts) if isinstance(item, tuple) else parts
    if type(item) is dict:
        return {key: mapped(kind, function, part) for key, part in item.items()}
    return item


def staged(
    results: Sequence[Result], guards: Sequence[Guard], calls: Sequence[Call], sizes: Sizes
) -> list[Loops | Call]:
    """The stages that compute the results. In their calls, buffers have replaced the arrays."""
    checks = [source for call in calls if not call.results for source in call.sources]
    wanted = [result.array for result in results] + [guard.array for guard in guards]
    needed = {array.origin for array in ancestors(wanted + checks)}
    homes: dict[Array, Buffer] = {}
    stages: list[Loops | Call] = []
    for call in calls:
        if not call.results or needed.intersection(call.results):
            missing: dict[Array, Buffer] = {}

            def home(array: Array, missing: dict[Array, Buffer] = missing) -> Buffer:
                if isinstance(array.origin, Buffer) and array.origin.layout:
                    return array.origin
                layout = layout_of(array.shape, sizes, array.live)
                fresh = Buffer("shared", array.dtype, layout.size, array.live, layout=layout)
                return homes.get(array) or missing.setdefault(array, fresh)

            args, kwargs = mapped(Array, home, (call.args, call.kwargs))
            if missing:
                stages.append(_loops([Result(*pair) for pair in missing.items()], (), homes, sizes))
            stages.append(attrs.evolve(call, args=args, kwargs=kwargs))
            homes.update(missing)
    return [*stages, _loops(results, guards, homes, sizes)]


def _loops(
    results: Sequence[Result], guards: Sequence[Guard], homes: dict[Array, Buffer], sizes: Sizes
) -> Loops:
    def statement(short: int) -> Node:
        lowering = Lowering(sizes, short)
        for array, buffer in homes.items():
            assert buffer.layout
            lowering.replaced[array] = stored(buffer, array.shape, buffer.layout.strides)
        parts = [_store(lowering, *result) for result in results if 0 not in result.array.shape]
        parts += [_require(lowering, *guard) for guard in guards if 0 not in guard.array.shape]
        return lowering.graph.group(parts)

    try:
        if _length(whole := statement(SHORT)) > _LONG_CODE:
            whole = min(whole, statement(_SHORTEST), key=_length)
    except Unsupported:  # too long with short axes written out
        whole = statement(_SHORTEST)
    return Loops(*schedule(whole, sizes))


def _length(statement: Node) -> int:
    return sum(25 if node.op in FUNCTIONS else 1 for node in in_order([statement]))


def _store(lowering: Lowering, array: Array, buffer: Buffer, ticks: int) -> Node:
    graph, layout = lowering.graph, buffer.layout
    assert layout
    start = [(along(graph.counter("tick", ticks)), layout.size)] if ticks else []

    def statement(*at: Index) -> Node:
        index = combined(0, [*start, *zip(at, layout.strides, strict=True)])
        return access(graph, "store", buffer, index, lowering.element(array, at))

    return lowering.each(layout, statement)


def _require(lowering: Lowering, array: Array, value: bool | int) -> Node:
    def statement(*at: Index) -> Node:
        element = lowering.element(array, at)
        holds = element.to(torch.bool) if value is True else element.equals(value)
        return lowering.graph.node("require", None, (holds,))

    return lowering.each(layout_of(array.shape, lowering.sizes), statement)
