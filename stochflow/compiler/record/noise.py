"""The run's noise, as a recording sees it."""

import math
from typing import Any

import torch
from torch import Tensor

from stochflow.compiler.graph.arrays import stored
from stochflow.compiler.graph.buffers import MAX_TICKS, Buffer, Stream
from stochflow.compiler.record.recorder import Recorder
from stochflow.numerics.noise import Noise, stream_id


class RecordedNoise(Noise):
    """Gives the numbers of `noise` at the recorded step, and notes which stream they are from."""

    def __init__(self, noise: Noise, step: Any, recorder: Recorder) -> None:
        vars(self).update(vars(noise), step=step)
        self._real, self._recorder = noise.at(step.value), recorder
        is_own = step.function is None
        self._steps = None if is_own else Buffer("time", torch.int64, MAX_TICKS, True, step)
        self._tensors: dict[tuple, Tensor] = {}

    def at(self, step: Any) -> Noise:
        return RecordedNoise(self._real, step, self._recorder)

    def _at(
        self, stream: str | int, shape: tuple[int, ...], normal: bool, pieces: int = 1, k: int = 0
    ) -> Tensor:
        key = (stream, tuple(shape), normal, pieces, k)
        if key not in self._tensors:
            full = (*self.batch, *shape)
            source = Stream(
                stream_id(stream, normal), normal, pieces, k, math.prod(shape), self._steps
            )
            buffer = Buffer("noise", self.like.dtype, math.prod(full), True, source)
            array = stored(buffer, full, [math.prod(full[d + 1 :]) for d in range(len(full))])
            with self._recorder.paused():
                self._tensors[key] = self._recorder.fresh(
                    array, lambda: self._real._at(*key).clone(), self.like.device, owner="the noise"
                )
        return self._tensors[key]
