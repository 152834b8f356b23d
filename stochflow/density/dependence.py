"""What the coefficients of a dynamics can be shown to ignore."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stochflow import compiler


class Dependence(NamedTuple):
    """Whether the results may change with the time, and with the weights or the other points."""

    time: bool = True
    law: bool = True


def dependence(owner: object, f: Callable[[Any, Tensor, Tensor], list], x: Tensor) -> Dependence:
    """What `f(t, points, weights)` reads, if all else that it reads belongs to the `owner`.

    The points of a grid never move, so only its weights can carry the law.
    """

    def results(tensors: list[Tensor], step: Any, _: object) -> list[Tensor]:
        values = f(step * 1.0, x, tensors[0])
        return [torch.as_tensor(value, dtype=x.dtype) for value in values]

    weights = x.new_full((len(x),), 1 / len(x))
    try:
        recording = compiler.record(
            results, [weights], compiler.Proof(owner), compiler.Sizes(len(x))
        )
    except compiler.Unsupported:
        return Dependence()
    time = recording.reads("time") or bool(recording.clock.conditions)
    # A branch on the time may hide a later use of the law.
    return Dependence(time, time or recording.reads("input"))
