"""Writes the lines of a Triton kernel. Python's operators on a `Value` add one.

A line goes into the outermost loop in which its operands are known, and equal ones are written
once. The text holds only numbers and our own names.
"""

import contextlib
import functools
import itertools
import math
import operator
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

F64, F32, I64, I32, BOOL = torch.float64, torch.float32, torch.int64, torch.int32, torch.bool
POINTER = "pointer"
TYPES = {F64: "tl.float64", F32: "tl.float32", I64: "tl.int64", I32: "tl.int32", BOOL: "tl.int1"}

Shape = tuple[int, ...]
"""Empty for one number. Otherwise that of the tile, with a 1 where the value does not vary."""


class Block:
    """The body of a loop, or of the kernel."""

    def __init__(self, function: "Function", parent: "Block | None") -> None:
        self.function, self.parent = function, parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.lines: list[str] = []
        self.known: dict[str, Value] = {}
        self.doubts: list[Value] = []

    def emit(
        self, text: str, dtype: Any, shape: Shape = (), masks: Iterable["Value"] = ()
    ) -> "Value":
        """The value of an expression."""
        if text not in self.known:
            self.known[text] = value = self.variable(dtype, shape, masks)
            self.lines.append(f"{value} = {text}")
        return self.known[text]

    def variable(self, dtype: Any, shape: Shape = (), masks: Iterable["Value"] = ()) -> "Value":
        """A new name in this block."""
        return Value(f"v{next(self.function.numbers)}", dtype, self, shape, masks)

    def carried(self, first: "Value") -> "Value":
        """A variable that starts as `first`, and passes from one iteration to the next."""
        assert self.parent
        variable = self.variable(first.dtype, first.shape, first.masks)
        self.parent.lines.append(f"{variable} = {first}")
        return variable

    def update(self, changes: dict["Value", "Value"]) -> list["Value"]:
        """Assign to carried variables all at once, and give their values after the loop."""
        assert self.parent
        values = [value.spread(variable.shape) for variable, value in changes.items()]
        self.lines.append(f"{', '.join(map(str, changes))} = {', '.join(map(str, values))}")
        return [Value(x.name, x.dtype, self.parent, x.shape, x.masks) for x in changes]

    def fold(self, term: "Value", start: Any, combine: Callable[..., "Value"]) -> "Value":
        """`combine` over all iterations of this loop, lane by lane, for use after it."""
        own = [mask for mask in term.masks if mask.block is self]
        others = [mask for mask in term.masks if mask not in own]
        before = self.carried(term.like(start).spread(term.shape).counted(others))
        after = combine(before, term)
        return self.update({before: all_of(own).where(after, before) if own else after})[0]

    def doubt(self) -> "Value | None":
        """Where anything in this block was in doubt, in a lane that counts."""
        real = [all_of([doubt, *doubt.masks]).counted(()) for doubt in dict.fromkeys(self.doubts)]
        return functools.reduce(operator.or_, real) if real else None


class Function:
    """The lines of one kernel. `block` is the innermost one that is open."""

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.entry = self.block = Block(self, None)

    def literal(self, number: Any, dtype: Any) -> "Value":
        """A number that is part of the code. A bare one would be rounded to float32."""
        if not dtype.is_floating_point:
            number = int(bool(number) if dtype is BOOL else number)
        elif math.isfinite(number) and (number or math.copysign(1, number) > 0):
            number = float(number)
        else:
            real, whole, kind = ("d", "q", I64) if dtype is F64 else ("f", "i", I32)
            return self.literal(struct.unpack(whole, struct.pack(real, number))[0], kind).real()
        return self.entry.emit(f"tl.full([], {number!r}, {TYPES[dtype]})", dtype)

    def ramp(self, shape: Shape) -> "Value":
        """0, 1, … along the one long dimension of the shape."""
        placed = "" if len(shape) == 1 else "[:, None]" if shape[1] == 1 else "[None, :]"
        return self.entry.emit(f"tl.arange(0, {max(shape)}){placed}", I32, shape)

    def barrier(self) -> None:
        """Let each thread see what the others have stored."""
        self.block.lines.append("tl.debug_barrier()")

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any, stride: Any) -> Iterator["Value"]:
        """A loop, and its counter."""
        outer, body = self.block, Block(self, self.block)
        self.block, counter = body, body.variable(I32)
        yield body.emit(f"tl.cast({counter}, tl.int32)", I32)  # the interpreter's is a plain int
        if (doubt := body.doubt()) is not None:
            body.fold(doubt, 0, operator.or_).doubt()
        self.block = outer
        outer.lines.append(f"for {counter} in tl.range({start}, {stop}, {stride}):")
        outer.lines += [f"    {line}" for line in body.lines]


def expression(text: str, dtype: Any, *operands: "Value") -> "Value":
    """An elementwise expression in these operands."""
    block = max((x.block for x in operands), key=lambda block: block.depth)
    shapes = [x.shape for x in operands if x.shape]
    shape = tuple(map(max, zip(*shapes, strict=True)))
    return block.emit(text, dtype, shape, (mask for x in operands for mask in x.masks))


def all_of(conditions: Iterable["Value"]) -> "Value":
    """Where all the conditions hold."""
    return functools.reduce(operator.and_, conditions)


def _operator(sign: str, *, swapped: bool = False, compares: bool = False) -> Any:
    def method(self: "Value", other: Any) -> "Value":
        a, b = (self.like(other), self) if swapped else (self, self.like(other))
        text = f"{a} {sign if sign != '/' or a.is_real else '//'} {b}"
        result = expression(text, BOOL if compares else a.dtype, a, b)
        if compares and not result.shape:  # Triton's interpreter would give it the type of a
            return result.where(result.like(True), False)
        return result

    return method


class Value:
    """One number or a tile of them. Its lanes count where all its `masks` hold."""

    def __init__(
        self, name: str, dtype: Any, block: Block, shape: Shape = (), masks: Iterable["Value"] = ()
    ) -> None:
        self.name, self.dtype, self.block, self.shape = name, dtype, block, shape
        self.masks = tuple(dict.fromkeys(masks))
        self._factors: tuple[Value, Value] | None = None

    def __str__(self) -> str:
        return self.name

    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swapped=True)
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_operator, ("&", "|", "^", "<<", ">>"))
    __lt__, __le__, __gt__, __ge__, equals, differs = (
        _operator(sign, compares=True) for sign in ("<", "<=", ">", ">=", "==", "!=")
    )

    def __mul__(self, other: Any) -> "Value":
        """A product that the next sum fuses with. Triton itself is told to fuse nothing."""
        product = self.rounded("mul", other := self.like(other))
        fusible = Value(product.name, self.dtype, product.block, product.shape, product.masks)
        fusible._factors = (self, other) if self.is_real else None
        return fusible

    def __add__(self, other: Any) -> "Value":
        for a, b in ((other := self.like(other), self), (self, other)):
            if a._factors:
                return a._factors[0].fma(a._factors[1], b)
        return self.rounded("add", other)

    __rmul__, __radd__ = __mul__, __add__

    def __neg__(self) -> "Value":
        return self.rounded("mul", self.like(-1))

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return self.apply("abs")

    @property
    def single(self) -> bool:
        return self.dtype is F32

    @property
    def is_real(self) -> bool:
        return self.dtype in (F64, F32)

    def like(self, other: Any) -> "Value":
        """A value as it is, or a number as a literal of this dtype."""
        return other if type(other) is Value else self.block.function.literal(other, self.dtype)

    def counted(self, masks: Iterable["Value"]) -> "Value":
        """The same numbers, which count where these masks hold."""
        return Value(self.name, self.dtype, self.block, self.shape, masks)

    def below(self, extent: "Value") -> "Value":
        """These indices, of which only those below the extent count."""
        counted = self.block.variable(self.dtype, self.shape, [self < extent])
        self.block.lines.append(f"{counted} = {self}")
        return counted

    def spread(self, shape: Shape) -> "Value":
        """The value in a shape that it broadcasts to."""
        if shape == self.shape:
            return self
        text = f"tl.broadcast_to({self}, {list(shape)})"
        return self.block.emit(text, self.dtype, shape, self.masks)

    def apply(self, name: str, *others: Any) -> "Value":
        """An elementwise function that takes an instruction or a few, such as "sqrt"."""
        operands = [self, *map(self.like, others)]
        if name == "copysign":
            sign = -(2 ** (8 * self.dtype.itemsize - 1))
            return (abs(self).bits() | (operands[1].bits() & sign)).real()
        if name == "trunc":
            return abs(self).apply("floor").apply("copysign", self)
        if name == "rint":
            shift = 2.0 ** (23 if self.single else 52)  # adding it rounds the fraction away
            whole = (abs(self) < shift).where((abs(self) + shift) - shift, abs(self))
            return whole.apply("copysign", self)
        listed = ", ".join(map(str, operands))
        return expression(f"tl.{name.replace('fmuladd', 'fma')}({listed})", self.dtype, *operands)

    def rounded(self, op: str, other: "Value") -> "Value":
        """The "add", "sub" or "mul" of two numbers, which is fused with no other."""
        return _operator({"add": "+", "sub": "-", "mul": "*"}[op])(self, other)

    def fma(self, factor: Any, addend: Any) -> "Value":
        """self · factor + addend, rounded once."""
        return self.apply("fma", factor, addend)

    def where(self, yes: Any, no: Any) -> "Value":
        """`yes` where this condition holds, and else `no`. One of them may be a number."""
        typed = yes if type(yes) is Value else no
        a, b = typed.like(yes), typed.like(no)
        return expression(f"tl.where({self}, {a}, {b})", a.dtype, self, a, b)

    def to(self, dtype: torch.dtype) -> "Value":
        """The value in another dtype, as torch converts it."""
        if dtype is self.dtype:
            return self
        return expression(f"{self}.to({TYPES[dtype]})", dtype, self)

    def bits(self) -> "Value":
        """A real number's bits, as an integer."""
        return self._reinterpreted(I32 if self.single else I64)

    def real(self) -> "Value":
        """The real number with these bits."""
        return self._reinterpreted(F32 if self.dtype is I32 else F64)

    def _reinterpreted(self, dtype: torch.dtype) -> "Value":
        return expression(f"{self}.to({TYPES[dtype]}, bitcast=True)", dtype, self)

    def reduced(self, op: str, dimension: int) -> "Value":
        """The "sum" or "max" of the lanes along one dimension. A NaN among them is kept."""
        if not self.shape or self.shape[dimension] == 1:
            return self
        is_tile = len(self.shape) > 1
        shape = tuple(1 if k == dimension else n for k, n in enumerate(self.shape) if is_tile)
        text = f"tl.{op}({self}, {dimension}, keep_dims={is_tile})"
        masks = [mask for mask in self.masks if mask.shape[dimension] == 1]
        result = self.block.emit(text, self.dtype, shape, masks)
        if op == "max" and self.is_real:
            return result + self.differs(self).where(self, 0).reduced("sum", dimension)
        return result

    def doubt(self) -> None:
        """Where this condition holds, the result of the kernel must not be used."""
        self.block.doubts.append(self)
