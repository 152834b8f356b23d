"""CUDA graphs for small runs, where launching the kernels costs more than running them.

A graph freezes all Python, so only functionals made of built-ins and numbers get one.
"""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stochflow.functionals.base import Functional
from stochflow.laws import Measure

Function = Callable[[Tensor], Tensor]

_SMALL, _WARM_UP = 2**18, 16


def replayed_gradient(functional: Functional, mu: Measure) -> Tensor:
    """`functional.gradient(mu)`, from a graph once it has often been asked for at these weights."""
    x = mu.points
    if not x.is_cuda or x.numel() > _SMALL or torch.is_grad_enabled():
        return functional.gradient(mu)
    replay = vars(functional).get("_replay")
    if replay is None or replay.mu.weights is not mu.weights or replay.mu.dimension != mu.dimension:
        if not is_frozen(functional):
            return functional.gradient(mu)
        replay = vars(functional)["_replay"] = Replay(functional, mu, capture)
    return replay(x)


def is_frozen(item: Any) -> bool:
    """Whether `item` holds only built-in components and numbers, and so none of a user's code."""
    if isinstance(item, tuple):
        return all(map(is_frozen, item))
    if attrs.has(type(item)) and type(item).__module__.startswith("stochflow."):
        return is_frozen(attrs.astuple(item, recurse=False))
    return item is None or isinstance(item, float | int | str | Tensor | Measure)


class Replay:
    """Runs eagerly at first. It keeps a captured graph only if that gives the eager result."""

    def __init__(
        self, functional: Functional, mu: Measure, record: Callable[[Function, Tensor], Function]
    ) -> None:
        self.mu, self.calls, self.record = mu, 0, record
        self.run: Function = functools.partial(_gradient, functional, mu)

    def __call__(self, x: Tensor) -> Tensor:
        self.calls += 1
        if self.calls != _WARM_UP:
            return self.run(x)
        with HostWatch(x.device) as watch:
            eager = self.run(x)
        # Captured at other points, so that a graph which ignores its input is found out.
        if not watch.touches and torch.equal(
            (graph := self.record(self.run, self.mu.points))(x), eager
        ):
            self.run = graph
        return eager


def _gradient(functional: Functional, mu: Measure, x: Tensor) -> Tensor:
    return functional.gradient(mu.with_points(x))


class HostWatch(TorchDispatchMode):
    """Lists the operations that read from the device or copy to it, which a graph cannot hold."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.touches = device, list[str]()

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, Tensor)]
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(
            function.tags
        )
        if waits or any(
            t.device != self.device and (t.ndim or "copy" in function.name()) for t in tensors
        ):
            self.touches.append(function.name())
        return result


def capture(f: Function, example: Tensor) -> Function:
    """f as a CUDA graph."""
    given, graph, stream = (
        example.clone(),
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(example.device),
    )
    stream.wait_stream(torch.cuda.current_stream(example.device))
    with torch.cuda.stream(stream):
        f(given)  # libraries set up their workspace for each stream on first use
    with (
        torch.cuda.device(example.device),
        torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
    ):
        out = f(given)

    def replay(x: Tensor) -> Tensor:
        given.copy_(x)
        graph.replay()
        return out.clone()

    return replay
