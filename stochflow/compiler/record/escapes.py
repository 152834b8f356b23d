"""What passes between tensors and Python without going through torch's dispatcher."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from stochflow.compiler.graph.arrays import Array, stored
from stochflow.compiler.graph.buffers import MAX_TICKS, Buffer
from stochflow.compiler.graph.indices import along
from stochflow.compiler.graph.stages import mapped
from stochflow.compiler.record.clock import Timed
from stochflow.compiler.record.recorder import Recorder

_READS = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__}
_FROM_DATA = {torch.tensor: 0, torch.as_tensor: 0, torch.asarray: 0, Tensor.new_tensor: 1}
_FILLS = {torch.full: 1, torch.full_like: 1, Tensor.new_full: 2}
_SCALED = {torch.add, torch.sub, Tensor.add, Tensor.sub, Tensor.add_, Tensor.sub_}


class Escapes(TorchFunctionMode):
    """Watches values that Python reads directly, and turns the time's numbers into tensors."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self._buffers: dict[tuple[int, torch.dtype], Buffer] = {}

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, recorder = kwargs or {}, self.recorder
        if function in _READS:
            if not recorder.is_paused or recorder.ledger.is_live(args[0]):
                values = recorder.pinned(args[0])
                with recorder.paused():
                    return function(values, *args[1:], **kwargs)
        elif (Timed in kinds or function in _FROM_DATA or function in _FILLS) and _has_time(
            (args, kwargs)
        ):
            return self._with_time(function, list(args), kwargs)
        return function(*args, **kwargs)

    def _with_time(self, function: Callable, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if function in _FROM_DATA or function in _FILLS:
            plain, options = mapped(Timed, lambda number: number.value, (args, kwargs))
            with self.recorder.paused():
                samples = mapped(
                    Tensor, lambda x: torch.zeros((), dtype=x.dtype, device=x.device), plain
                )
                like = function(*samples, **options)
            k = (_FROM_DATA | _FILLS)[function]
            values = self._stacked(args[k] if k < len(args) else kwargs["fill_value"], like)
            return values if function in _FROM_DATA else function(*plain, **options).copy_(values)
        if function in _SCALED and "alpha" in kwargs:
            with self:
                args[1] = args[1] * kwargs.pop("alpha")
        others = [x for x in args if isinstance(x, Tensor)]
        others = others[1:] if function is torch.where else others
        others.sort(key=lambda x: not x.dtype.is_floating_point)

        def tensor(number: Timed) -> Tensor:
            like = others[0] if others else torch.tensor(number.value)
            return self._tensor(number, torch.result_type(like, number.value), like.device)

        arguments, options = mapped(Timed, tensor, (args, kwargs))
        return function(*arguments, **options)

    def _stacked(self, data: Any, like: Tensor) -> Tensor:
        if type(data) in (list, tuple):
            return torch.stack([self._stacked(part, like) for part in data])
        if type(data) is Timed:
            return self._tensor(data, like.dtype, like.device)
        return torch.as_tensor(data, dtype=like.dtype, device=like.device)

    def _tensor(self, number: Timed, dtype: torch.dtype, device: torch.device) -> Tensor:
        """A tensor without dimensions, which is read at each tick from a column of its values."""
        buffer = self._buffers.setdefault(
            (id(number), dtype), Buffer("time", dtype, MAX_TICKS, True, number)
        )
        column = stored(buffer, (MAX_TICKS,), (1,))

        def formula(lowering: Any, at: Any) -> Any:
            return column.formula(lowering, (along(lowering.graph.counter("tick", MAX_TICKS)),))

        array = Array((), dtype, formula, [column])
        value = functools.partial(torch.tensor, number.value, dtype=dtype, device=device)
        with self.recorder.paused():
            return self.recorder.fresh(array, value, device)


def _has_time(item: Any) -> bool:
    if type(item) in (list, tuple, dict):
        return any(map(_has_time, item.values() if type(item) is dict else item))
    return type(item) is Timed
