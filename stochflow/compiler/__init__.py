"""Records plain torch code, and turns it into machine code.

`record` runs a function once and gives its `Recording`, which a `Program` then runs for other
values, in the memory of a `Frame`. A `Proof` says whether the function's Python may be skipped, and
a `Cache` holds what one run has worked out.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from stochflow.compiler import timeline
from stochflow.compiler.cache import Cache, cached, caching
from stochflow.compiler.frame import Frame, obstacle_on
from stochflow.compiler.graph.buffers import MAX_TICKS, Sizes
from stochflow.compiler.graph.nodes import Node, Unsupported, in_order
from stochflow.compiler.graph.stages import mapped
from stochflow.compiler.program import Program
from stochflow.compiler.record import recording
from stochflow.compiler.record.clock import followed
from stochflow.compiler.record.purity import Proof
from stochflow.compiler.record.recorder import active, tensors_in
from stochflow.compiler.record.recording import Function, Recording
from stochflow.numerics.noise import Noise

__all__ = [
    "MAX_TICKS",
    "Cache",
    "Frame",
    "Function",
    "Node",
    "Program",
    "Proof",
    "Recording",
    "Sizes",
    "Unsupported",
    "breaks",
    "cached",
    "caching",
    "followed",
    "in_order",
    "mapped",
    "obstacle_on",
    "opaque",
    "record",
    "tensors_in",
]


def record(
    function: Function,
    tensors: Sequence[Tensor],
    proof: Proof,
    sizes: Sizes,
    step: int = 0,
    noise: Noise | None = None,
) -> Recording:
    """Run `function(tensors, step, noise)` once. The `proof` covers all else that it reads."""
    with caching() as cache:
        notes = dict(cache.notes)
        try:
            return recording.record(function, tensors, proof, sizes, _evaluate, step, noise)
        except Unsupported:
            cache.notes = notes  # its sums will not be compiled after all
            raise


def opaque(
    function: Callable[..., Tensor], label: str, shape: tuple[int, ...], *tensors: Tensor
) -> Tensor:
    """`function(*tensors)`, of this shape. A recording does not look inside, but calls it."""
    if (recorder := active.get()) is None:
        return function(*tensors)
    return recorder.external(function, label, shape, *tensors)


def breaks(
    function: Callable[[Any, Tensor], Tensor],
    owner: object,
    x: Tensor,
    until: float,
    *,
    by_torch: bool,
) -> list[float]:
    """The times at which `function(t, x)`, which reads only its `owner`, switches or turns sharply.

    If it cannot be recorded, it may be sampled `by_torch`.
    """
    proof, unit, sizes = Proof(owner), until / timeline.TICKS, Sizes(x.shape[-2])

    def recorded(tick: int) -> Recording:
        return record(lambda xs, n, _: [function(n * unit, xs[0])], [x], proof, sizes, tick)

    try:
        found = timeline.scanned(recorded, x)
    except Unsupported:
        found = timeline.sampled(lambda tick: function(tick * unit, x)) if by_torch else None
    ticks = [*found[0], *timeline.turns(*found)] if found else []
    return [float(f"{tick * unit:.12g}") for tick in ticks]


def _evaluate(partial: Recording, tensors: Sequence[Tensor], step: int) -> Tensor:
    values = Program(partial, Frame(tensors, partial.sizes), steps=False)(tensors, step)
    if values is None:
        raise Unsupported("a value that it reads is beyond the range of the compiled functions")
    return values[0]
