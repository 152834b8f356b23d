"""A sum that is a formula, as compiled code of its own, for a caller that is not compiled."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor

from stochflow import compiler
from stochflow.sums.tiles import Source

_FEW = 12  # so few targets would leave the lanes of a vector empty

Formula = Callable[[Tensor, Sequence[Source]], Tensor]


def generated(
    formula: Formula, key: tuple, x: Tensor, sources: Sequence[Source]
) -> Tensor | compiler.Unsupported:
    """`formula(x, sources)`, which reads nothing but the objects in `key`, or why it failed."""
    batch = x.shape[:-2]

    def flat(tensor: Tensor, axes: int) -> Tensor:
        own = tensor.shape[-axes:]
        return tensor if tensor.ndim == axes else tensor.expand(*batch, *own).reshape(-1, *own)

    tensors = [flat(x, 2), *(part for y, w in sources for part in (flat(y, 2), flat(w, 1)))]
    rows = x.shape[-2] if x.shape[-2] > _FEW else max(y.shape[-2] for y, _ in sources)
    sizes = compiler.Sizes(rows, math.prod(batch) if batch else None)

    def traced(tensors: list[Tensor], *_: object) -> list[Tensor]:
        return [formula(tensors[0], list(zip(tensors[1::2], tensors[2::2], strict=True)))]

    def compile_it() -> compiler.Program | compiler.Unsupported:
        try:
            recording = compiler.record(traced, tensors, compiler.Proof(*key), sizes)
            return compiler.Program(recording, compiler.Frame(tensors, sizes), steps=False)
        except compiler.Unsupported as error:
            return error

    with compiler.caching() as cache:
        shapes = tuple(tensor.shape for tensor in tensors)
        program = cache.recall((generated, *key, shapes, x.dtype), compile_it)
    if isinstance(program, compiler.Unsupported):
        return program
    if (values := program(tensors)) is None:
        return compiler.Unsupported("it branches on the points, or meets an extreme value")
    return values[0].reshape(*batch, *values[0].shape[bool(batch) :])
