"""Records a function of some tensors and of the step."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from stochflow.compiler.graph.arrays import Array, Lowering, ancestors, stored
from stochflow.compiler.graph.buffers import Buffer, Sizes, layout_of
from stochflow.compiler.graph.nodes import Node, Unsupported
from stochflow.compiler.graph.stages import Call, Guard
from stochflow.compiler.record.clock import Clock, following_math
from stochflow.compiler.record.escapes import Escapes
from stochflow.compiler.record.noise import RecordedNoise
from stochflow.compiler.record.purity import Proof
from stochflow.compiler.record.recorder import Recorder, active
from stochflow.numerics.noise import Noise

Function = Callable[[list[Tensor], Any, Any], Sequence[Tensor]]
"""Takes the tensors, the number of the step and its noise."""

_DEPTH = 12_000  # frames: a formula calls those of its arguments
_one_at_a_time = threading.RLock()


@attrs.define(eq=False)
class Recording:
    """What a function computes. `largest` counts the elements of its largest array.

    `rounding` is the ε of the coarsest dtype in which it takes an elementary function.
    """

    sizes: Sizes
    noise: Noise | None
    clock: Clock
    inputs: list[Array]
    outputs: list[Array]
    guards: list[Guard]
    calls: list[Call]
    largest: int = 0
    rounding: float = 0.0

    def element(self, at: tuple[int, ...]) -> Node:
        """One element of the first output, as a formula in the elements of the inputs."""
        with compiling():
            return Lowering(self.sizes).element(self.outputs[0], at)

    def reads(self, role: str) -> bool:
        """Whether the outputs depend on a buffer with this role, such as "time"."""
        roots = [*self.outputs, *(guard.array for guard in self.guards)]
        origins = (array.origin for array in ancestors(roots))
        return any(isinstance(origin, Buffer) and origin.role == role for origin in origins)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Formulas nest deeply, and following `math` changes modules that threads share."""
    with _one_at_a_time:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _DEPTH))
        try:
            yield
        except RecursionError:
            raise Unsupported("its chain of operations is too long") from None
        finally:
            sys.setrecursionlimit(limit)


def record(
    function: Function,
    tensors: Sequence[Tensor],
    proof: Proof,
    sizes: Sizes,
    evaluate: Callable[[Recording, Sequence[Tensor], int], Tensor],
    step: int = 0,
    noise: Noise | None = None,
) -> Recording:
    """Run the function once. `evaluate` computes a recording's one output, for these tensors."""
    if proof.fault:
        raise Unsupported(proof.fault)

    def values(array: Array) -> Tensor:
        return evaluate(attrs.evolve(recording, outputs=[array], guards=[]), tensors, step)

    recorder = Recorder(sizes, proof, values)
    clock = Clock(step, recorder.refuse)
    recording = Recording(sizes, noise, clock, [], [], recorder.guards, recorder.calls)
    copies = []
    for position, tensor in enumerate(tensors):
        layout = layout_of(tensor.shape, sizes)
        buffer = Buffer("input", tensor.dtype, layout.size, True, position, layout)
        recording.inputs.append(array := stored(buffer, layout.shape, layout.strides))
        copy = functools.partial(tensor.detach().clone, memory_format=torch.contiguous_format)
        copies.append(recorder.fresh(array, copy, tensor.device, owner="the state"))
    seen = noise and RecordedNoise(noise, clock.step, recorder)
    with compiling():
        results = _run_recorded(recorder, lambda: function(copies, clock.step, seen))
    recording.outputs = [recorder.ledger.read(result) for result in results]
    recording.largest, recording.rounding = recorder.largest, recorder.rounding
    return recording


def _run_recorded(recorder: Recorder, function: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
    proof, token, results = recorder.proof, active.set(recorder), ()
    try:
        with (
            following_math(proof.namespaces.values()),
            torch.no_grad(),
            recorder,
            Escapes(recorder),
        ):
            results = function()  # type: ignore[assignment]
    except Unsupported as error:
        recorder.failure = recorder.failure or error
    except Exception as error:  # torch then takes the step, and raises it again if it is real
        recorder.failure = recorder.failure or Unsupported(f"recording it raises {error!r}")
    finally:
        active.reset(token)
    if not proof.is_current():
        proof.restore()
        raise Unsupported("it changes a list, a dict or an array that outlives the step")
    if recorder.failure:
        raise recorder.failure
    return results
