"""What each storage holds while a computation is being recorded."""

import math

import attrs
import torch
from torch import Tensor

from stochflow.compiler.graph.arrays import Array, stored
from stochflow.compiler.graph.buffers import Buffer
from stochflow.compiler.graph.nodes import Unsupported
from stochflow.compiler.record.outline import geometry
from stochflow.compiler.record.views import View

DTYPES = (torch.float64, torch.float32, torch.int64, torch.int32, torch.bool)


@attrs.define(eq=False)
class _Contents:
    array: Array
    strides: tuple[int, ...]
    computed: bool  # whether the tensor's own memory holds these values
    owner: str | None  # who would see a write, if it is not the computation's own
    tensor: Tensor  # keeps the storage alive, so that no other takes its address
    views: dict[tuple, Array] = attrs.Factory(dict)


class Ledger:
    """A tensor that it has not seen made comes from outside, and is held by reference."""

    def __init__(self) -> None:
        self._storages: dict[int, _Contents] = {}

    def knows(self, tensor: Tensor) -> bool:
        """Whether the tensor was made during the recording, or is one of its inputs."""
        contents = self._known(tensor)
        return contents is not None and contents.owner != "the model"

    def is_computed(self, tensor: Tensor) -> bool:
        """Whether torch may read the tensor's memory."""
        contents = self._known(tensor)
        return contents is None or contents.computed

    def is_live(self, tensor: Tensor) -> bool:
        """Whether the tensor depends on the state, the time or the noise."""
        contents = self._known(tensor)
        return contents is not None and contents.array.live

    def _known(self, tensor: Tensor) -> _Contents | None:
        return self._storages.get(_key(tensor)) if tensor.layout is torch.strided else None

    def define(
        self, tensor: Tensor, array: Array, *, computed: bool, owner: str | None = None
    ) -> None:
        """Note that a new tensor holds this array."""
        require_dtype(tensor.dtype)
        strides = geometry(tensor).stride()
        self._storages[_key(tensor)] = _Contents(array, strides, computed, owner, tensor)

    def read(self, tensor: Tensor) -> Array:
        """The array that a tensor holds now."""
        contents, place = self._contents(tensor), geometry(tensor)
        key = (place.shape, place.stride(), place.storage_offset())
        if key == (contents.array.shape, contents.strides, 0):
            return contents.array
        if key not in contents.views:
            contents.views[key] = View(place, contents.array, contents.strides).read()
        return contents.views[key]

    def require_writable(self, tensor: Tensor) -> None:
        """Refuse a write that would be seen after the step."""
        if owner := self._contents(tensor).owner:
            raise Unsupported(f"it writes to a tensor that belongs to {owner}")

    def write(self, tensor: Tensor, array: Array, *, computed: bool) -> None:
        """Note that this array was copied into the tensor."""
        contents, place = self._contents(tensor), geometry(tensor)
        if place.numel() == math.prod(contents.array.shape):
            contents.array, contents.strides = array, place.stride()
        elif place.numel():
            contents.array = View(place, contents.array, contents.strides).written(array)
        contents.computed, contents.views = computed, {}

    def _contents(self, tensor: Tensor) -> _Contents:
        if (contents := self._known(tensor)) is None:
            if tensor.layout is not torch.strided or tensor.is_neg():
                raise Unsupported(f"it computes with a {tensor.layout} tensor")
            contents = _Contents(referenced(tensor), (1,), True, "the model", tensor)
            self._storages[_key(tensor)] = contents
        if contents.array.dtype is not tensor.dtype:
            raise Unsupported("it reads the bits of a tensor as another dtype")
        return contents


def referenced(tensor: Tensor) -> Array:
    """All of a tensor's storage, which the compiled code reads where it lies."""
    require_dtype(tensor.dtype)
    size = tensor.untyped_storage().nbytes() // tensor.itemsize
    whole = tensor.detach().as_strided((size,), (1,), 0)
    return stored(Buffer("outside", tensor.dtype, size, False, whole), (size,), (1,))


def require_dtype(dtype: torch.dtype) -> None:
    """Refuse numbers that a graph cannot hold."""
    if dtype not in DTYPES:
        raise Unsupported(f"it computes in {dtype}")


def _key(tensor: Tensor) -> int:
    return geometry(tensor).untyped_storage()._cdata
