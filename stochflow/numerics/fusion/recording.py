"""Stand-ins for tensors, which look up what a function does in place of doing it."""

import math
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.fusion import machine
from stochflow.numerics.fusion.arrays import PARTICLES, Array
from stochflow.numerics.fusion.clock import Clock
from stochflow.numerics.fusion.expressions import Column, Graph, Node, Unsupported
from stochflow.numerics.fusion.operations import NUMERIC, OPERATIONS
from stochflow.numerics.fusion.program import Program

_MAX_INPUTS, _MAX_NODES, _MAX_TAPES = 2048, 100_000, 32
_UNSET = {"inplace": False}
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "ord": "p"}
_ALIASES = {"linalg_vector_norm": "norm", "concat": "cat", "clip": "clamp"}


class Tape:
    """All that functions have done to points of one shape.

    Three things belong to the current call: the `inputs` from outside, the `span` of steps that it
    stands for, and whether it has been `timed`, that is, has used the time.
    """

    def __init__(self, x: Tensor) -> None:
        self.dtype, self.graph = x.dtype, Graph(x.shape[-2], torch.finfo(x.dtype).max)
        self.known: dict[Hashable, Any] = {}
        self.programs: dict[Hashable, Program] = {}
        self.inputs: list[Any] = []
        self.span, self.timed, self.depth = 1, False, 0
        self.tags = (*(f"replica {k}" for k in range(x.ndim - 2)), PARTICLES)
        self.sizes = dict(zip(self.tags, x.shape[:-1], strict=True))
        self.points = self.particles(0, x.shape[-1:])
        weight = self.graph.leaf(machine.CONSTANT, 1 / x.shape[-2])
        self.weights = self.data("weights", self.tags, (), lambda _: weight)

    def data(
        self,
        key: Hashable,
        tags: tuple[str, ...],
        shape: tuple[int, ...],
        leaf: Callable[[int], Node],
    ) -> "Symbol":
        """A tensor with the tagged axes and then `shape`, whose k-th number is `leaf(k)`."""
        if (found := self.known.get(key := (key, tags, shape))) is None:
            if math.prod(shape) > _MAX_INPUTS:
                raise Unsupported
            cells = np.array([leaf(k) for k in range(math.prod(shape))], object)
            array = Array(cells.reshape((1,) * len(tags) + shape), tags + (None,) * len(shape))
            found = self.known[key] = Symbol(self, array)
        return found

    def particles(self, index: int, shape: tuple[int, ...]) -> "Symbol":
        """One of the arrays with a row for each particle."""
        return self.data(
            (machine.POINT, index),
            self.tags,
            tuple(shape),
            lambda k: self.graph.leaf(machine.POINT, Column(index, k), True),
        )

    def operand(self, value: Any) -> "Symbol":
        """A number or a small tensor from outside, as the next inputs of the program."""
        start, shape = len(self.inputs), ()
        if isinstance(value, float | int | Clock | np.floating):
            self.inputs.append(value)
        elif type(value) is Symbol:
            return value
        elif isinstance(value, Tensor) and not value.is_complex():
            if start + value.numel() > _MAX_INPUTS:
                raise Unsupported
            self.inputs += value.flatten().tolist()
            shape = value.shape  # type: ignore[assignment]
        else:
            raise Unsupported
        found = self.data(start, (), shape, lambda k: self.graph.leaf(machine.INPUT, start + k))
        mask = type(value) is bool or getattr(value, "dtype", None) is torch.bool
        return self.apply("truth", (found,)) if mask else found

    def apply(self, name: str, args: tuple, kwargs: dict[str, Any] | None = None) -> Any:
        """The result of an operation. It is worked out only the first time."""
        kwargs = kwargs and {k: a for k, a in kwargs.items() if a is not _UNSET.get(k)}
        if name in NUMERIC:
            args = tuple(a if a is None or type(a) is Symbol else self.operand(a) for a in args)
            kwargs = kwargs and {k: self.operand(a) for k, a in kwargs.items()}
        key = (name, *map(_key, args), *(map(_key, kwargs.items()) if kwargs else ()))
        if (found := self.known.get(key)) is None:
            options = {_SYNONYMS.get(k, k): _unwrapped(a) for k, a in (kwargs or {}).items()}
            result = OPERATIONS[name](*map(_unwrapped, args), **options)
            several = type(result) is tuple
            found = tuple(Symbol(self, a) for a in result) if several else Symbol(self, result)
            self.known[key] = found
        return found


def _key(item: Any) -> Any:
    if type(item) is Symbol:
        return id(item)  # the tape keeps it alive
    if isinstance(item, tuple | list):
        return (type(item), *map(_key, item))
    if isinstance(item, slice):
        return slice, *map(_key, (item.start, item.stop, item.step))
    if not (item is None or item is ... or isinstance(item, int | float | str)):
        raise Unsupported
    return type(item), item


def _unwrapped(item: Any) -> Any:
    if isinstance(item, tuple | list):
        if type(item) is list and not all(type(part) is Symbol for part in item):
            raise Unsupported
        return tuple(map(_unwrapped, item))
    return item.array if type(item) is Symbol else item


class Symbol(Tensor):
    """A tensor with no numbers, as far as `OPERATIONS` reaches. Beyond that it raises."""

    shape: Any = None
    ndim: Any = None
    dtype: Any = None
    device: Any = torch.device("cpu")
    is_cuda: Any = False
    requires_grad: Any = False
    nbytes: Any = 0

    def __new__(cls, tape: Tape, array: Array) -> "Symbol":
        # With no storage, whatever gets past `__torch_function__` can read nothing.
        return Tensor._make_subclass(cls, torch.empty(0, device="meta"))

    def __init__(self, tape: Tape, array: Array) -> None:
        self.tape, self.array, self.ndim = tape, array, len(array.tags)
        self.dtype = torch.bool if array.mask else tape.dtype
        self.shape = torch.Size(
            tape.sizes[tag] if tag else n
            for tag, n in zip(array.tags, array.cells.shape, strict=True)
        )

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        parts = (p for arg in args for p in (arg if isinstance(arg, list | tuple) else [arg]))
        tape, name = next(part for part in parts if type(part) is Symbol).tape, function.__name__
        if name == "to" and len(args) == 2 and not kwargs:
            return args[0].to(args[1].dtype)
        if function is Tensor.where or (name := _ALIASES.get(name, name)) not in OPERATIONS:
            raise Unsupported
        return tape.apply(name, args, kwargs)

    def to(self, other: Any) -> "Symbol":  # type: ignore[override]
        if getattr(other, "dtype", other) != self.tape.dtype:
            raise Unsupported
        return self.tape.apply("number", (self,)) if self.array.mask else self

    def expand(self, *sizes: Any) -> "Symbol":  # type: ignore[override]
        shape = tuple(sizes[0] if isinstance(sizes[0], tuple) else sizes)
        if shape == self.shape:
            return self
        if shape[: len(self.tape.tags)] != self.tape.weights.shape:
            raise Unsupported
        return self.tape.apply("spread", (self, self.tape.tags, shape[len(self.tape.tags) :]))

    def new_zeros(self, *sizes: Any) -> Tensor:  # type: ignore[override]
        return torch.zeros(*sizes, dtype=self.dtype)

    def new_ones(self, *sizes: Any) -> Tensor:  # type: ignore[override]
        return torch.ones(*sizes, dtype=self.dtype)

    def is_floating_point(self) -> bool:
        return not self.array.mask

    def type_as(self, other: Tensor) -> "Symbol":
        return self.to(other)

    def double(self) -> "Symbol":
        return self.to(torch.float64)

    def new_tensor(self, data: Any) -> Tensor:  # type: ignore[override]
        return torch.tensor(data, dtype=self.dtype)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Symbol":
        return self.tape.apply("index", (self, index))

    def __pow__(self, exponent: Any) -> "Symbol":
        return self.tape.apply("pow", (self, exponent))

    __array_ufunc__ = None
    __hash__ = object.__hash__


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self.tape.apply(name, (self, *args), kwargs)


def _operator(name: str, reflected: bool = False) -> Callable[..., Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        tape = self.tape
        other = other if type(other) is Symbol else tape.operand(other)
        a, b = (other, self) if reflected else (self, other)
        found = tape.known.get((name, id(a), id(b)))
        return tape.apply(name, (a, b)) if found is None else found

    return method


def _refuse(*_: Any, **__: Any) -> Any:
    raise Unsupported


for _name in {*OPERATIONS} & {*dir(Tensor)} - {"where"}:
    setattr(Symbol, _name, _method(_name))
for _short, _name in {"neg": "neg", "abs": "abs", "invert": "logical_not", "pos": "clone"}.items():
    setattr(Symbol, f"__{_short}__", _method(_name))
for _short, _name in (
    {name: name for name in ("add", "sub", "mul", "matmul", "lt", "le", "gt", "ge", "eq", "ne")}
    | {name: f"logical_{name}" for name in ("and", "or", "xor")}
    | {"truediv": "div", "mod": "remainder"}
).items():
    setattr(Symbol, f"__{_short}__", _operator(_name))
    setattr(Symbol, f"__r{_short}__", _operator(_name, reflected=True))
    # An update in place would also change other names for the same tensor.
    setattr(Symbol, f"__i{_short}__", _refuse)
for _name in ("__ipow__", "__rpow__", "__bool__", "__iter__", "__repr__", "__format__"):
    setattr(Symbol, _name, _refuse)

_local = threading.local()


def tape_for(x: Tensor) -> Tape:
    """This thread's tape for points like `x`, ready for a new call."""
    tapes, key = vars(_local).setdefault("tapes", {}), (x.shape, x.dtype)
    if key not in tapes or len(tapes[key].graph.nodes) + len(tapes[key].known) > _MAX_NODES:
        if len(tapes) > _MAX_TAPES:
            tapes.clear()
        tapes[key] = Tape(x)
    tape = tapes[key]
    tape.inputs, tape.span, tape.timed = [], 1, False
    return tape
