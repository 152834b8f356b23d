"""Queues the kernels of many steps, without waiting for any of them.

A launch from Python takes longer than most kernels run. So steps go in stretches, and a stretch
that comes a second time is captured as a CUDA graph and replayed. Its kernels read the number of
their step from the plan's cursor.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence

import torch

from stochflow.compiler.backend import Bindings
from stochflow.compiler.gpu import machine
from stochflow.compiler.gpu.kernels import printed
from stochflow.compiler.gpu.launches import Launcher
from stochflow.compiler.gpu.residence import resident
from stochflow.compiler.graph.schedule import Loop

_STRETCH = 16  # steps: a longer graph takes longer to capture, and saves little more
_NEVER = 2**62


class Plan:
    """Passes that run one after another."""

    def __init__(self, passes: Sequence[Loop], bindings: Bindings, device: torch.device) -> None:
        held = resident(passes, bindings.unchanged)
        self.is_independent, self._device = bool(held), device
        cursor = torch.zeros(2, dtype=torch.int64, device=device)
        self._step, self._tick = cursor.unbind()
        self._doubt = torch.zeros(1, dtype=torch.int32, device=device)
        kernels = [printed(loop, bindings.replicas or 1, held) for loop in passes]
        self._may_doubt = any(kernel.may_doubt for kernel in kernels)
        self._launchers = [Launcher(kernel, bindings, cursor, self._doubt) for kernel in kernels]
        machine.build([x for launcher in self._launchers for x in launcher.idle_launches()], device)
        self._graphs: dict[tuple, torch.cuda.CUDAGraph | None] = {}

    def run(
        self, first: int, last: int, origin: int, then: tuple["Plan", ...] = (), every: int = 1
    ) -> bool:
        every, step = every if then else _NEVER, first
        is_card = self._device.type == "cuda"
        with torch.cuda.device(self._device) if is_card else contextlib.nullcontext():
            while step < last:
                count = min(last - step, self._stretch(step, every))
                self._point(step, step - origin)
                for plan in then:
                    plan._point(step, step // every - first // every)
                stretch = step % 2, count, min(every - step % every, count + 1), then, every
                queue = functools.partial(self._queue, *stretch)
                self._replay(stretch, queue) if is_card else queue()
                step += count
            if is_card and last - first > 1:  # so that a run knows its pace, and can be interrupted
                torch.cuda.current_stream().synchronize()
        return all([plan._held() for plan in (self, *then)])  # noqa: C419 (each clears its doubt)

    def _stretch(self, step: int, every: int) -> int:
        """The steps to queue at once. Stretches repeat if they start alike."""
        if 2 * every <= _STRETCH:
            return _STRETCH - _STRETCH % (2 * every)
        return min(every - step % every, _NEVER if self.is_independent else _STRETCH)

    def _point(self, step: int, tick: int) -> None:
        self._step.fill_(step)
        self._tick.fill_(tick)

    def _queue(self, side: int, count: int, due: int, then: tuple["Plan", ...], every: int) -> None:
        """Launch some steps. The plans in `then` are first `due` after so many."""
        done = records = 0
        while done < count:
            steps = min(count, due) - done if self.is_independent else 1
            for launch in self._launchers:
                launch((side + done) % 2, done, done, steps)
            done += steps
            if done == due:
                for launch in (launcher for plan in then for launcher in plan._launchers):
                    launch((side + done) % 2, done, records)
                due, records = due + every, records + 1

    def _replay(self, stretch: tuple, queue: Callable[[], None]) -> None:
        if stretch not in self._graphs:
            self._graphs[stretch] = None
            return queue()
        if (graph := self._graphs[stretch]) is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                # In a stricter mode, an old graph that is collected meanwhile would spoil this one.
                graph.capture_begin(capture_error_mode="relaxed")
                try:
                    queue()
                finally:
                    graph.capture_end()
            self._graphs[stretch] = graph
        graph.replay()

    def _held(self) -> bool:
        """Whether nothing has been in doubt since the last time that this was asked."""
        if not (self._may_doubt and self._doubt.item()):
            return True
        self._doubt.zero_()
        return False
