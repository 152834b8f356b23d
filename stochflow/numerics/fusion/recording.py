"""Stand-ins for tensors, which look up what a function does in place of doing it."""

import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.compiled import array, tensor
from stochflow.numerics.fusion import machine
from stochflow.numerics.fusion.assembler import Program
from stochflow.numerics.fusion.expressions import Graph, Unsupported, gradient
from stochflow.numerics.fusion.operations import ELEMENTWISE, OPERATIONS, PARTICLES, Array

_MAX_INPUTS, _MAX_NODES, _MAX_TAPES = 2048, 50_000, 32
_NUMERIC = {*ELEMENTWISE, "clamp", "matmul"}
"""Operations whose Python numbers are data, read at every call, and not structure."""


class Tape:
    """All that functions have done to points of one shape. `inputs` belongs to the current call."""

    def __init__(self, x: Tensor) -> None:
        self.dtype, self.graph, self.steps = x.dtype, Graph(x.shape[-2]), dict[tuple, Symbol]()
        self.inputs: list[float] = []
        self.programs: dict[tuple[int, bool], Program] = {}
        tags = (*(f"replica {k}" for k in range(x.ndim - 2)), PARTICLES)
        self.sizes = dict(zip(tags, x.shape[:-1], strict=True))
        cells = np.array([self.graph.leaf(machine.POINT, j) for j in range(x.shape[-1])])
        self.points = Symbol(self, Array(cells.reshape(*[1] * len(tags), -1), (*tags, None)))
        weight = np.full([1] * len(tags), self.graph.leaf(machine.CONSTANT, 1 / x.shape[-2]))
        self.weights = Symbol(self, Array(weight, tags))

    def operand(self, value: Any) -> "Symbol":
        """A number or a small tensor from outside, as the next inputs of the program."""
        start = len(self.inputs)
        if isinstance(value, float | int):
            self.inputs.append(value)
            shape: tuple[int, ...] = ()
        elif isinstance(value, Tensor) and start + value.numel() <= _MAX_INPUTS:
            self.inputs += value.flatten().tolist()
            shape = value.shape
        else:
            raise Unsupported
        if (start, shape) not in self.steps:
            cells = [self.graph.leaf(machine.INPUT, k) for k in range(start, len(self.inputs))]
            self.steps[start, shape] = Symbol(
                self, Array(np.array(cells).reshape(shape), (None,) * len(shape))
            )
        return self.steps[start, shape]

    def apply(self, name: str, args: tuple, kwargs: dict[str, Any] | None = None) -> "Symbol":
        """The result of an operation. It is worked out only the first time."""
        if name in _NUMERIC:
            args = tuple(a if a is None or type(a) is Symbol else self.operand(a) for a in args)
            kwargs = kwargs and {
                k: a if a is None or type(a) is Symbol else self.operand(a)
                for k, a in kwargs.items()
            }
        key = (name, *map(_key, args), *(map(_key, kwargs.items()) if kwargs else ()))
        if key not in self.steps:
            options = {_SYNONYMS.get(k, k): _unwrapped(a) for k, a in (kwargs or {}).items()}
            self.steps[key] = Symbol(self, OPERATIONS[name](*map(_unwrapped, args), **options))
        return self.steps[key]


_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "ord": "p"}
_ALIASES = {"linalg_norm": "norm", "linalg_vector_norm": "norm", "concat": "cat", "clip": "clamp"}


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


def _operator(name: str, reflected: bool = False) -> Callable[..., "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        tape = self.tape
        other = other if type(other) is Symbol else tape.operand(other)
        a, b = (other, self) if reflected else (self, other)
        known = tape.steps.get((name, id(a), id(b)))
        return tape.apply(name, (a, b)) if known is None else known

    return method


def _refuse(*_: Any) -> Any:
    raise Unsupported


class Symbol:
    """Behaves as a tensor does, as far as `OPERATIONS` reaches, and raises beyond that."""

    __slots__ = ("array", "ndim", "shape", "tape")
    device = torch.device("cpu")

    def __init__(self, tape: Tape, array: Array) -> None:
        self.tape, self.array, self.ndim = tape, array, len(array.tags)
        self.shape = torch.Size(
            tape.sizes[tag] if tag else n
            for tag, n in zip(array.tags, array.cells.shape, strict=True)
        )

    def equal_weights(self) -> "Symbol":
        """The weights 1/N of these particles."""
        return self.tape.weights

    @property
    def dtype(self) -> torch.dtype:
        return self.tape.dtype

    def unbind(self, dim: int) -> tuple["Symbol", ...]:
        return tuple(self[(*[slice(None)] * (dim % self.ndim), k)] for k in range(self.shape[dim]))

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple, kwargs: dict | None = None
    ) -> "Symbol":
        candidates = (
            part for arg in args for part in (arg if isinstance(arg, list | tuple) else [arg])
        )
        tape = next(part for part in candidates if type(part) is Symbol).tape
        return tape.apply(_ALIASES.get(function.__name__, function.__name__), args, kwargs)

    def __getattr__(self, name: str) -> Callable[..., "Symbol"]:
        # Not an AttributeError, or code that asks `hasattr` would take another branch unnoticed.
        if name not in OPERATIONS or name == "where":
            raise Unsupported
        return lambda *args, **kwargs: self.tape.apply(name, (self, *args), kwargs)

    def __getitem__(self, index: Any) -> "Symbol":
        return self.tape.apply("index", (self, index))

    def __pow__(self, exponent: float) -> "Symbol":
        return self.tape.apply("pow", (self, exponent))

    def __neg__(self) -> "Symbol":
        return self.tape.apply("neg", (self,))

    def __abs__(self) -> "Symbol":
        return self.tape.apply("abs", (self,))

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (
        _operator(name, True) for name in ("add", "sub", "mul", "div")
    )
    __lt__, __le__, __gt__, __ge__, __matmul__ = map(_operator, ("lt", "le", "gt", "ge", "matmul"))
    __array_ufunc__ = None
    # An update in place would also change other names for the same tensor.
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse
    __bool__ = __eq__ = __ne__ = __iter__ = __array__ = __repr__ = __format__ = _refuse
    __hash__ = object.__hash__


_local = threading.local()


def _tape(x: Tensor) -> Tape:
    tapes, key = vars(_local).setdefault("tapes", {}), (x.shape, x.dtype)
    if key not in tapes or len(tapes[key].graph.nodes) + len(tapes[key].steps) > _MAX_NODES:
        if len(tapes) > _MAX_TAPES:
            tapes.clear()
        tapes[key] = Tape(x)
    return tapes[key]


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
    trusted = vars(owner).get("_programs")
    if trusted is None:
        trusted = vars(owner)["_programs"] = Trusted()
    if trusted.never or torch.is_grad_enabled() or not x.is_cpu or x.ndim < 2:
        return plain(x)
    try:
        tape = _tape(x)
        inputs = tape.inputs = []
        y = f(tape.points)
        if tape.inputs is not inputs:  # f has called another fused function
            raise Unsupported
        program = tape.programs.get((id(y), summed)) or _program(tape, y, summed)
    except Exception:
        trusted.never = True
        return plain(x)
    if program.sums and x.shape[-2] < 16:  # too few particles to fill a vector
        return plain(x)

    def fused(z: Tensor) -> Tensor:
        return tensor(program(array(z, -1, *z.shape[-2:]), inputs).reshape(z.shape), z)

    if program not in trusted:
        if not _agree_near(x, fused, plain):
            trusted.never = True
            return plain(x)
        trusted.add(program)
    return fused(x)


def _agree_near(
    x: Tensor, fused: Callable[[Tensor], Tensor], plain: Callable[[Tensor], Tensor]
) -> bool:
    z = x + 0.25 * (x.abs() + (x == 0)) * torch.arange(1, x.numel() + 1).reshape(x.shape).sin()
    expected = plain(z)
    slack = math.sqrt(torch.finfo(x.dtype).eps) * expected.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(fused(z), expected, rtol=0, atol=slack, equal_nan=True)


class Trusted(weakref.WeakSet):
    """The programs that have agreed with autograd for one owner, unless it must `never` use any."""

    never = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Trusted, ()


def _program(tape: Tape, y: Symbol, summed: bool) -> Program:
    tags, (*_, size, dimension) = tape.weights.array.tags, tape.points.shape
    allowed = [tags[:-1]] if summed else [tags, (*tags, None)][: 1 + (dimension == 1)]
    if type(y) is not Symbol or y.array.tags not in allowed or y.array.cells.size > 1:
        raise Unsupported
    tape.programs[id(y), summed] = Program(
        gradient(y.array.cells.item(), size if summed else 1, dimension)
    )
    return tape.programs[id(y), summed]
