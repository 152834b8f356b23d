"""Derivatives on stand-ins, and users' gradients in one compiled pass."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.arrays import PARTICLES, Array
from stochflow.numerics.fusion.comparison import enough, generic, matches
from stochflow.numerics.fusion.expressions import (
    VARIABLE,
    Node,
    Unsupported,
    pull_back,
    substituted,
)
from stochflow.numerics.fusion.program import FEWEST_LANES, Program
from stochflow.numerics.fusion.purity import Proof
from stochflow.numerics.fusion.recording import Symbol, Tape, tape_for


def symbolic_gradient(
    f: Callable[[Any], Any], x: Symbol, cotangent: Any = None, *, diagonal: bool = False
) -> tuple[Tensor, Tensor]:
    """f(x) and the gradient of Σ cotangent · f(x), or else the `diagonal` ∂f_j/∂x_j."""
    tape, depth = x.tape, x.tape.depth
    if x.array.tags[: len(tape.tags)] != tape.tags:
        raise Unsupported
    shape = tuple(x.shape[len(tape.tags) :])
    variable = tape.data(
        (VARIABLE, depth), tape.tags, shape, lambda k: tape.graph.leaf(VARIABLE, (depth, k), True)
    )
    tape.depth += 1
    try:
        y = tape.operand(f(variable))
    finally:
        tape.depth = depth
    seed = None if cotangent is None else tape.operand(cotangent)
    if (
        found := tape.known.get(key := (VARIABLE, depth, id(x), id(y), id(seed), diagonal))
    ) is None:
        leaves, outputs = list(variable.array.cells.flat), list(y.array.cells.flat)
        one = tape.graph.leaf(m.CONSTANT, 1.0)
        if diagonal:
            pairs = zip(y.expand(x.shape).array.cells.flat, leaves, strict=True)
            slopes = [pull_back([_seed(cell, one, x)], [leaf])[0] for cell, leaf in pairs]
        else:
            weights: Any = one if seed is None else seed.array.cells
            pairs = zip(outputs, np.broadcast_to(weights, y.array.cells.shape).flat, strict=True)
            slopes = pull_back([_seed(*pair, y=y) for pair in pairs], leaves)
        at = dict(zip(leaves, x.array.cells.flat, strict=True))
        cells = np.array(substituted(outputs + slopes, at), object)
        found = tape.known[key] = tuple(
            Symbol(tape, Array(part.reshape(like.array.cells.shape), like.array.tags))
            for part, like in zip(np.split(cells, [len(outputs)]), (y, x), strict=True)
        )
    return found


def _seed(cell: Node, weight: Node, y: Symbol) -> tuple[Node, Node]:
    """A value that all particles share counts once for each of them."""
    shared = PARTICLES in y.array.tags and not cell.varying
    return cell, weight.apply(m.TOTAL) if shared else weight


def fused_gradient(
    owner: object,
    f: Callable[[Any], Any],
    x: Tensor,
    plain: Callable[[Tensor], Tensor],
    *,
    summed: bool,
) -> Tensor:
    """What `plain(x)` returns: the gradient of f at each point, times N if f is `summed` over them.

    The first time that `owner` uses a program, the two are compared at generic points.
    """
    if type(x) is Symbol:
        return plain(x)
    trusted = vars(owner).get("_programs")
    if trusted is None:
        trusted = vars(owner)["_programs"] = Trusted()
    if trusted.never or torch.is_grad_enabled() or not x.is_cpu or x.ndim < 2:
        return plain(x)
    try:
        tape = tape_for(x)
        inputs, y = tape.inputs, f(tape.points)
        if tape.inputs is not inputs:  # f has called another fused function
            raise Unsupported
        program = tape.programs.get((id(y), summed)) or _program(tape, y, summed)
    except Exception:
        trusted.never = True
        return plain(x)
    if x.shape[-2] < FEWEST_LANES and (program.sums or x.ndim > 2):
        return plain(x)

    def fused(z: Tensor) -> Tensor:
        flat = program(z.contiguous().numpy(force=True).reshape(-1), program.numbers(inputs))
        return torch.from_numpy(flat.reshape(z.shape))

    if program not in trusted:
        checked = False
        if (few := enough(x)) < x.shape[-2] and Proof(owner).holds:
            with contextlib.suppress(Exception):  # f may insist on its own N
                fused_gradient(owner, f, x[..., :few, :], plain, summed=summed)
                checked = not trusted.never
        if not checked:
            trusted.never = not matches(fused(z := generic(x)), expected := plain(z), expected)
        if trusted.never:
            return plain(x)
        trusted.add(program)
    return fused(x)


class Trusted(weakref.WeakSet):
    """The programs that have agreed with autograd for one owner, unless it must `never` use any."""

    never = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Trusted, ()


def _program(tape: Tape, y: Symbol, summed: bool) -> Program:
    tags, (*_, size, dimension) = tape.tags, tape.points.shape
    allowed = [tags[:-1]] if summed else [tags, (*tags, None)][: 1 + (dimension == 1)]
    if type(y) is not Symbol or y.array.tags not in allowed or y.array.cells.size > 1:
        raise Unsupported
    seed = _seed(y.array.cells.item(), tape.graph.leaf(m.CONSTANT, size if summed else 1), y)
    slopes = pull_back([seed], list(tape.points.array.cells.flat))
    tape.programs[id(y), summed] = Program(size, [slopes], [])
    return tape.programs[id(y), summed]
