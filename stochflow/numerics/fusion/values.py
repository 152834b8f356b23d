"""The values of users' functions of the particles, in one compiled pass."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.fusion.comparison import enough, generic, matches
from stochflow.numerics.fusion.expressions import Unsupported
from stochflow.numerics.fusion.program import FEWEST_LANES, Program
from stochflow.numerics.fusion.purity import Proof
from stochflow.numerics.fusion.recording import Symbol, tape_for

Function = Callable[[Any], Tensor]


class _Known:
    """What has been compiled for an owner, which stays right while the proof is current."""

    def __init__(self, owner: object = None) -> None:
        self.owner, self.proof = owner, Proof()
        self.functions: dict[Hashable, Function | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Known, ()


def fused_value(owner: object, key: Hashable, f: Function, x: Tensor) -> Tensor:
    """f(x), with a row for each particle or for each replica.

    f takes any number of points, and depends on nothing but them, the `owner` and the `key`.
    """
    if (
        type(x) is not Tensor
        or torch.is_grad_enabled()
        or not x.is_cpu
        or x.shape[-2] < FEWEST_LANES
    ):
        return f(x)
    known = vars(owner).get("_values")
    if known is None or known.owner is not owner or not known.proof.is_current():
        known = vars(owner)["_values"] = _Known(owner)
        known.proof = Proof(owner)
    if (key := (key, x.shape, x.dtype)) not in known.functions:
        if len(known.functions) > 32:
            known.functions.clear()
        known.functions[key] = _checked(f, x) if known.proof.holds else None
    return (known.functions[key] or f)(x)


def _checked(f: Function, x: Tensor) -> Function | None:
    try:
        few = generic(x[..., : enough(x), :])
        return _compiled(f, x) if matches(_compiled(f, few)(few), y := f(few), y) else None
    except Exception:  # if it is the user's error, the plain call raises it again
        return None


def _compiled(f: Function, x: Tensor) -> Function:
    tape = tape_for(x)
    inputs, y = tape.inputs, f(tape.points)
    if type(y) is not Symbol or y.array.mask or tape.inputs is not inputs:
        raise Unsupported
    tags, cells, replicas = y.array.tags, [*y.array.cells.flat], math.prod(x.shape[:-2])
    own = tags[: len(tape.tags)] == tape.tags
    if not own and (tags[: x.ndim - 2] != tape.tags[:-1] or any(tags[x.ndim - 2 :])):
        raise Unsupported
    if (id(y), "value") not in tape.programs:
        arrays, shared = ([cells], []) if own else ([], cells)
        tape.programs[id(y), "value"] = Program(x.shape[-2], arrays, shared, x.shape[-1:])
    program, shape = tape.programs[id(y), "value"], tuple(y.shape)
    numbers = program.numbers(inputs)

    def evaluate(z: Tensor) -> Tensor:
        shared = np.empty((replicas, 0 if own else len(cells)))
        rows = program(z.contiguous().numpy(force=True).reshape(-1), numbers, shared)
        return torch.from_numpy((rows if own else shared.astype(rows.dtype)).reshape(shape))

    return evaluate
