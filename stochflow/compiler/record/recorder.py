"""Sees every operation that torch dispatches, and notes its result as an array.

Users' code runs on real tensors of the real size, and autograd's backward operations arrive
through the same door as all others. Only a result too large to compute is left as an `Outline`.
"""

import contextlib
import contextvars
import functools
import math
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import torch
from torch import Tensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

import stochflow
from stochflow.compiler.graph.arrays import Array, ancestors, stored
from stochflow.compiler.graph.buffers import Buffer, Sizes, layout_of
from stochflow.compiler.graph.nodes import Unsupported
from stochflow.compiler.graph.stages import Call, Guard, mapped
from stochflow.compiler.record import pointwise, structural
from stochflow.compiler.record.decompositions import DECOMPOSITIONS, aten
from stochflow.compiler.record.ledger import DTYPES, Ledger, referenced, require_dtype
from stochflow.compiler.record.outline import Outline, geometry
from stochflow.compiler.record.purity import Proof

MAX_COMPUTED = 2**16
"""The elements of a result that is computed while recording."""

_MAX_OPERATIONS = 20_000
_MAX_CALLED = 2**24  # elements of an array that is stored for torch, beyond the state's own
_LIBRARIES = tuple(os.path.dirname(str(module.__file__)) + os.sep for module in (torch, stochflow))
_ALIASES = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_reshape_alias")

active: contextvars.ContextVar["Recorder | None"] = contextvars.ContextVar("recorder", default=None)


class Recorder(TorchDispatchMode):
    """`evaluate` gives the values of an array whose tensor was not computed."""

    def __init__(self, sizes: Sizes, proof: Proof, evaluate: Callable[[Array], Tensor]) -> None:
        super().__init__()
        self.sizes, self.proof, self.evaluate = sizes, proof, evaluate
        self.ledger = Ledger()
        self.guards: list[Guard] = []
        self.calls: list[Call] = []
        self.largest, self.rounding = 0, 0.0
        self.failure: Unsupported | None = None
        self.is_paused = False
        self._operations = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first use imports Dynamo, which takes a second

    def refuse(self, reason: str) -> Unsupported:
        """The error that ends the recording. It is kept, so that no `except` can swallow it."""
        self.failure = self.failure or Unsupported(f"{reason}{location()}")
        return self.failure

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Let code run unrecorded. It may not touch what changes from step to step."""
        token, before, self.is_paused = active.set(None), self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before
            active.reset(token)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.is_paused:
            for tensor in tensors_in(args, kwargs):
                if self.ledger.is_live(tensor) or not self.ledger.is_computed(tensor):
                    raise self.refuse("it builds a kernel or a law from tensors of the step")
            return op(*args, **kwargs)
        try:
            return self._dispatch(op, args, kwargs)
        except Unsupported as error:
            raise self.refuse(str(error)) from None
        except Exception as error:  # the model might catch it, and so branch unseen
            self.refuse(f"{op} raises {error!r}")
            raise

    def _dispatch(self, op: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        self._operations += 1
        if self._operations > _MAX_OPERATIONS:
            raise Unsupported(f"it takes more than {_MAX_OPERATIONS:,} operations of torch")
        if name == "lift_fresh":
            return args[0] if self.ledger.knows(args[0]) else self._constant(args[0])
        if name == "_local_scalar_dense":
            return self._read(args[0])
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Unsupported("it draws from torch's own generator")
        if torch.Tag.inplace_view in op.tags:
            return self._reshape(op, args, kwargs)
        if op._schema.is_mutable:
            return self._mutate(op, name, args, kwargs)
        if (result := self._by_rule(op, name, args, kwargs)) is not None:
            return result
        with self:
            result = (
                DECOMPOSITIONS[name](*args, **kwargs) if name in DECOMPOSITIONS else NotImplemented
            )
            result = op.decompose(*args, **kwargs) if result is NotImplemented else result
        if result is not NotImplemented:
            return result
        if op.is_view or name in _ALIASES:
            return self._view(op, args, kwargs)
        if not tensors_in(args, kwargs):
            return self._constant(op(*args, **kwargs))
        return self._call(op, name, args, kwargs)

    def fresh(
        self, array: Array, compute: Callable[[], Tensor] | None, device: torch.device, **role: Any
    ) -> Tensor:
        """A new tensor that holds the array. `compute` gives its values, if they can be had."""
        size = math.prod(array.shape)
        self.largest = max(self.largest, size)
        if size > MAX_COMPUTED:
            meta = torch.empty(array.shape, dtype=array.dtype, device="meta")
            tensor: Tensor = Outline(meta, device)
            compute = None
        else:
            zeros = functools.partial(torch.zeros, array.shape, dtype=array.dtype, device=device)
            tensor = (compute or zeros)()
        if (tensor.shape, tensor.dtype) != (array.shape, array.dtype):
            raise Unsupported(f"it makes a {tensor.dtype} {list(tensor.shape)}")
        self.ledger.define(tensor, array, computed=compute is not None, **role)
        return tensor

    def _by_rule(self, op: Any, name: str, args: tuple, kwargs: dict[str, Any]) -> Tensor | None:
        is_pointwise = name in pointwise.ANY_DTYPE or name in pointwise.COMPARISONS
        if not (is_pointwise or name in pointwise.REAL or name in structural.RULES):
            return None
        tensors = tensors_in(args, kwargs)
        if any(x.layout is not torch.strided for x in tensors) or "decimals" in kwargs:
            return None
        arrays, options = mapped(Tensor, self.ledger.read, (args, kwargs))
        if name in structural.RULES:
            array = structural.RULES[name](*arrays, **options)
        else:
            samples, settings = mapped(Tensor, _sample, (args, kwargs))
            settings.pop("device", None)
            dtype = compute = op(*samples, **settings).dtype
            if name in pointwise.COMPARISONS:
                compute = torch.result_type(samples[0], samples[-1])
            if not (is_pointwise or dtype.is_floating_point):
                return None
            if not is_pointwise:
                self.rounding = max(self.rounding, torch.finfo(dtype).eps)
            array = pointwise.pointwise(name, arrays, options, dtype, compute)
        if array is None:
            return None
        if name in ("index", "gather"):
            self._guard_indices(name, args)

        def compute_it() -> Tensor:
            result = op(*args, **kwargs)
            return result.zero_() if "empty" in name else result

        is_computed = all(map(self.ledger.is_computed, tensors))
        return self.fresh(array, compute_it if is_computed else None, _device(tensors, kwargs))

    def _guard_indices(self, name: str, args: tuple) -> None:
        """An index out of range is an error in torch, which is then to take the step."""
        given = {args[1]: args[2]} if name == "gather" else dict(enumerate(args[1]))
        for dim, places in given.items():
            if places is not None:
                extent = args[0].shape[dim]
                with self:
                    valid = (places >= (0 if name == "gather" else -extent)) & (places < extent)
                self.guards.append(Guard(self.ledger.read(valid), True))

    def _constant(self, tensor: Tensor) -> Tensor:
        """A new tensor that was made from Python's numbers alone."""
        whole = referenced(values := tensor.clone(memory_format=torch.contiguous_format))
        buffer, strides = whole.origin, values.stride()

        def formula(lowering: Any, at: Any) -> Any:
            if all(type(i) is int for i in at):
                return lowering.graph.constant(values[at].item(), values.dtype)
            return stored(buffer, array.shape, strides).formula(lowering, at)

        array = Array(tuple(tensor.shape), tensor.dtype, formula)
        is_numpy = not tensor.untyped_storage().resizable()
        self.ledger.define(twin := values.clone(), array, computed=True, owner="NumPy" * is_numpy)
        return twin

    def _view(self, op: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        if type(args[0]) is not Outline:
            return op(*args, **kwargs)
        views = op(geometry(args[0]), *args[1:], **kwargs)
        return mapped(Tensor, lambda meta: Outline(meta, args[0].device), views)

    def _reshape(self, op: Any, args: tuple, kwargs: dict[str, Any]) -> Tensor:
        if op.overloadpacket in (aten.set_, aten.resize_, aten.resize_as_):
            raise Unsupported(f"it calls {op.overloadpacket.__name__}")
        self.ledger.require_writable(args[0])
        if type(args[0]) is Outline:
            op(geometry(args[0]), *args[1:], **kwargs)
        with no_dispatch():
            return op(*args, **kwargs)

    def _mutate(self, op: Any, name: str, args: tuple, kwargs: dict[str, Any]) -> Tensor:
        """An operation in place is the plain one, followed by a copy."""
        plain = getattr(aten, name.removesuffix("_"), None)
        target = kwargs.pop("out", args[0] if name.endswith("_") else None)
        if plain is None or not isinstance(target, Tensor):
            raise Unsupported(f"it calls {name}, which writes to its arguments")
        self.ledger.require_writable(target)
        with self:
            result = args[1] if name == "copy_" else plain(*args, **kwargs)
            result = result.to(target.device, target.dtype).expand(target.shape)
        computed = self.ledger.is_computed(target) and self.ledger.is_computed(result)
        values = self.ledger.read(result)
        if computed:
            target.copy_(result)
        self.ledger.write(target, values, computed=computed)
        return target

    def values(self, tensor: Tensor) -> Tensor:
        """A tensor that really holds these values."""
        if self.ledger.is_computed(tensor):
            return tensor
        array = self.ledger.read(tensor)
        with self.paused():
            return self.evaluate(array).to(tensor.device)

    def pinned(self, tensor: Tensor) -> Tensor:
        """The values of a tensor of the model, for Python to read. They are watched from now on."""
        array = self.ledger.read(tensor)
        if array.live:
            raise self.refuse("it takes numbers out of a tensor that changes from step to step")
        for source in ancestors([array]):
            if isinstance(source.origin, Buffer) and source.origin.role == "outside":
                self.proof.watch_values(source.origin.source)
        return self.values(tensor)

    def _read(self, tensor: Tensor) -> Any:
        """Python branches on a value. The recording then holds only while the value does."""
        array = self.ledger.read(tensor)
        if not array.live or array.dtype.is_floating_point:
            return self.pinned(tensor).item()
        value: Any = self.values(tensor).item()
        while (array.origin, value) in (("all", True), ("any", False)):
            array = array.parents[0]  # each element is then tested where it is computed
        self.guards.append(Guard(array, value))
        return value

    def _call(self, op: Any, name: str, args: tuple, kwargs: dict[str, Any]) -> Any:
        """Leave an operation to torch's own kernel, which is called at every step."""
        tensors = tensors_in(args, kwargs)
        deciding = args[1] if name == "index" else tensors  # what the result's shape depends on
        if torch.Tag.dynamic_output_shape in op.tags and any(
            x is not None and self.ledger.is_live(x) for x in deciding
        ):
            raise Unsupported(f"the size of the result of {name} depends on the particles")
        call = self._arguments(op, f"{name.strip('_')}{location()}", args, kwargs)
        arguments, options = mapped(Tensor, self.values, (args, kwargs))
        self.calls.append(call)  # only now, since working out those values runs the earlier calls
        result = op(*arguments, **options)
        if not isinstance(result, Tensor | tuple | list | None):
            raise Unsupported(f"it branches on {name}")

        def output(real: Tensor) -> Tensor:
            tensor = real.clone(memory_format=torch.contiguous_format)
            self.ledger.define(tensor, self._result(call, real.shape, real.dtype), computed=True)
            return tensor

        return mapped(Tensor, output, result)

    def external(
        self, function: Callable, label: str, shape: tuple[int, ...], *args: Tensor
    ) -> Tensor:
        """The result of a function that is not recorded, but called at every step."""
        self.calls.append(call := self._arguments(function, label, args, {}))
        with self.paused():
            return self.fresh(self._result(call, shape, args[0].dtype), None, args[0].device)

    def _arguments(self, function: Callable, label: str, args: tuple, kwargs: dict) -> Call:
        def argument(tensor: Tensor) -> Array | Tensor:
            if not self.ledger.knows(tensor):
                if tensor.layout is torch.strided and tensor.dtype in DTYPES:
                    sources.append(self.ledger.read(tensor))
                return tensor
            if tensor.numel() > _MAX_CALLED + 64 * self.sizes.particles * (
                self.sizes.replicas or 1
            ):
                raise Unsupported(f"{label} needs a whole array of shape {list(tensor.shape)}")
            sources.append(array := self.ledger.read(tensor))
            return array

        sources: list[Array] = []
        args, kwargs = mapped(Tensor, argument, (args, kwargs))
        return Call(function, label, args, kwargs, sources)

    def _result(self, call: Call, shape: tuple[int, ...], dtype: torch.dtype) -> Array:
        require_dtype(dtype)
        layout = layout_of(shape, self.sizes, call.live)
        buffer = Buffer("shared", dtype, layout.size, call.live, layout=layout)
        call.results.append(buffer)
        return attrs.evolve(stored(buffer, layout.shape, layout.strides), parents=call.sources)


def _device(tensors: list[Tensor], kwargs: dict[str, Any]) -> torch.device:
    """Where torch puts a result. A number on the CPU may join tensors of any device."""
    if named := kwargs.get("device"):
        return torch.empty(0, device=named).device  # with the index of the current one
    return next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))


def _sample(tensor: Tensor) -> Tensor:
    """One element that takes part in type promotion as the tensor does."""
    return torch.ones([1] * min(tensor.ndim, 1), dtype=tensor.dtype, device="cpu")


def tensors_in(args: tuple, kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors among an operation's arguments."""
    found = []
    for argument in (*args, *kwargs.values()):
        if isinstance(argument, Tensor):
            found.append(argument)
        elif isinstance(argument, list | tuple):
            found += [part for part in argument if isinstance(part, Tensor)]
    return found


def location() -> str:
    """The line of the user's code that is running, as " (file:line)"."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_run_recorded":
        name = frame.f_code.co_filename
        if not name.startswith((*_LIBRARIES, "<frozen", contextlib.__file__)):
            return f" ({name}:{frame.f_lineno})"
        frame = frame.f_back
    return ""
