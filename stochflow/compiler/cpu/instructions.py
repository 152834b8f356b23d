"""Writes LLVM instructions. Python's operators on a `Value` add one.

An instruction goes into the outermost loop in which its operands are known, and equal ones are
written once. So LLVM need not optimise the code, and only has to pick the machine's instructions.
"""

import contextlib
import itertools
import operator
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

F64, F32, I64, I32, BOOL = torch.float64, torch.float32, torch.int64, torch.int32, torch.bool
POINTER, BYTE = "pointer", torch.int8
_TYPES = {
    F64: "double",
    F32: "float",
    I64: "i64",
    I32: "i32",
    BOOL: "i1",
    BYTE: "i8",
    POINTER: "ptr",
}
_SUFFIXES = {**_TYPES, F64: "f64", F32: "f32"}


class Block:
    """The body of a loop, or of the function. `counter` is the loop's variable."""

    counter: "Value"

    def __init__(self, function: "Function", parent: "Block | None") -> None:
        self.function, self.parent = function, parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.label = f"b{next(function.numbers)}"
        self.phis: list[str] = []
        self.lines: list[str] = []
        self.known: dict[str, Value] = {}
        self.doubts: list[Value] = []

    def emit(self, text: str, dtype: Any, wide: bool, *, once: bool = True) -> "Value":
        """The result of an instruction. With `once`, an equal one before it is used instead."""
        value = self.known.get(text) if once else None
        if value is None:
            value = self.known[text] = Value(f"%v{next(self.function.numbers)}", dtype, wide, self)
            self.lines.append(f"{value.name} = {text}")
        return value

    def fold(self, term: "Value", start: Any, combine: Callable[..., "Value"]) -> "Value":
        """`combine` over the terms of all iterations, for use after this loop."""
        assert self.parent
        first = term.like(start).widened(term.wide)
        before = Value(f"%v{next(self.function.numbers)}", term.dtype, term.wide, self)
        after = combine(before, term)
        self._phi(before, first, after)
        return Value(after.name, term.dtype, term.wide, self.parent)

    def _phi(self, value: "Value", first: "Value", later: "Value") -> None:
        edges = f"[{first.name}, %{self.label}.before], [{later.name}, %{self.label}.again]"
        self.phis.append(f"{value.name} = phi {value.type} {edges}")

    def doubt(self) -> "Value | None":
        """Where anything in this block was in doubt."""
        if not self.doubts:
            return None
        first, *others = dict.fromkeys(self.doubts)
        for other in others:
            first |= other
        return first


class Function:
    """One function, whose vectors have `lanes` numbers of the dtype `real`."""

    def __init__(self, lanes: int, real: torch.dtype) -> None:
        self.lanes, self.mask = lanes, I32 if real is F32 else I64
        self.numbers = itertools.count()
        self.entry = self.block = Block(self, None)
        self.declarations: dict[str, None] = {}

    def literal(self, number: Any, dtype: Any) -> "Value":
        """A number that is part of the code."""
        if dtype in (F64, F32):
            text = f"0x{struct.pack('>d', np.float32(number) if dtype is F32 else number).hex()}"
        else:
            text = str(int(number))
        return Value(text, dtype, False, self.entry)

    def argument(self, name: str, dtype: Any) -> "Value":
        """One of the function's arguments."""
        return Value(f"%{name}", dtype, False, self.entry)

    def ramp(self) -> "Value":
        """0, 1, … across the lanes."""
        return Value(f"<{', '.join(f'i64 {k}' for k in range(self.lanes))}>", I64, True, self.entry)

    def intrinsic(self, name: str, like: "Value", *operands: "Value", block: Any = None) -> "Value":
        """A call of one of LLVM's own functions, whose result has the type of `like`."""
        types, listed = (", ".join(map(f, operands)) for f in (lambda x: x.type, str))
        self.declarations[f"declare {like.type} @llvm.{name}({types})"] = None
        text = f"call {like.type} @llvm.{name}({listed})"
        return (block or _innermost(*operands)).emit(text, like.dtype, like.wide)

    @contextlib.contextmanager
    def loop(self, start: "Value", stop: "Value", stride: int = 1) -> Iterator[Block]:
        """A loop that runs at least once."""
        outer, body = self.block, Block(self, self.block)
        body.counter = Value(f"%{body.label}.counter", I64, False, body)
        self.block = body
        yield body
        if (doubt := body.doubt()) is not None:
            # Whole words are what the machine's comparisons give, so nothing has to be packed.
            words = doubt.convert("sext", self.mask)
            doubt = body.fold(words, 0, operator.or_)
        later = body.counter + stride
        body._phi(body.counter, start, later)
        more, label = later < stop, body.label
        self.block = outer
        outer.lines += [f"br label %{label}.before", f"{label}.before:", f"br label %{label}"]
        outer.lines += [f"{label}:", *body.phis, *body.lines, f"br label %{label}.again"]
        outer.lines += [f"{label}.again:", f"br {more}, label %{label}, label %{label}.after"]
        outer.lines.append(f"{label}.after:")
        if doubt is not None:
            (doubt < 0).doubt()


def _innermost(*values: "Value") -> Block:
    block = values[0].block
    for value in values:
        if value.block.depth > block.depth:
            block = value.block
    return block


def _instruction(real: str, whole: str, *, swapped: bool = False) -> Any:
    dtype = BOOL if "cmp" in real else None

    def method(self: "Value", other: Any) -> "Value":
        a, b = self, self.like(other)
        if a.wide is not b.wide:
            a, b = a.widened(), b.widened()
        if swapped:
            a, b = b, a
        block = a.block if a.block.depth > b.block.depth else b.block
        code = real if a.dtype is F64 or a.dtype is F32 else whole
        return block.emit(f"{code} {a.type} {a.name}, {b.name}", dtype or a.dtype, a.wide)

    return method


class Value:
    """A number, or with `wide`, one for each lane."""

    __slots__ = ("_wide", "block", "dtype", "name", "type", "wide")

    def __init__(self, name: str, dtype: Any, wide: bool, block: Block) -> None:
        self.name, self.dtype, self.wide, self.block = name, dtype, wide, block
        self.type = f"<{block.function.lanes} x {_TYPES[dtype]}>" if wide else _TYPES[dtype]
        self._wide = self if wide else None

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _instruction("fadd contract", "add")
    __mul__ = __rmul__ = _instruction("fmul contract", "mul")
    __sub__ = _instruction("fsub contract", "sub")
    __rsub__ = _instruction("fsub contract", "sub", swapped=True)
    __truediv__ = _instruction("fdiv", "udiv")
    __rtruediv__ = _instruction("fdiv", "udiv", swapped=True)
    __and__, __or__, __xor__ = (_instruction("", code) for code in ("and", "or", "xor"))
    __lshift__, __rshift__ = _instruction("", "shl"), _instruction("", "lshr")
    __lt__, __le__ = _instruction("fcmp olt", "icmp slt"), _instruction("fcmp ole", "icmp sle")
    __gt__, __ge__ = _instruction("fcmp ogt", "icmp sgt"), _instruction("fcmp oge", "icmp sge")
    equals, differs = _instruction("fcmp oeq", "icmp eq"), _instruction("fcmp une", "icmp ne")

    @property
    def single(self) -> bool:
        return self.dtype is F32

    @property
    def suffix(self) -> str:
        """The type, as the names of LLVM's functions spell it."""
        return f"v{self.block.function.lanes}" * self.wide + _SUFFIXES[self.dtype]

    def like(self, other: Any) -> "Value":
        """A value as it is, or a number as a literal of this dtype."""
        return other if type(other) is Value else self.block.function.literal(other, self.dtype)

    def widened(self, wide: bool = True) -> "Value":
        """The same number in every lane."""
        if not wide:
            return self
        if self._wide is None:
            block = self.block
            self._wide = vector = Value(f"splat ({self})", self.dtype, True, block)
            if self.name.startswith("%"):
                one = block.emit(
                    f"insertelement {vector.type} poison, {self}, i64 0", self.dtype, True
                )
                spread = f"{vector.type} poison, <{block.function.lanes} x i32> zeroinitializer"
                self._wide = block.emit(f"shufflevector {one}, {spread}", self.dtype, True)
        return self._wide

    def __neg__(self) -> "Value":
        if self.dtype not in (F64, F32):
            return 0 - self
        return self.block.emit(f"fneg {self}", self.dtype, self.wide)

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return self.apply("fabs") if self.dtype in (F64, F32) else (self < 0).where(-self, self)

    def apply(self, name: str, *others: Any) -> "Value":
        """One of LLVM's elementwise functions, such as "sqrt" or "floor"."""
        operands = [self, *map(self.like, others)]
        wide = any(x.wide for x in operands)
        first, *rest = (x.widened(wide) for x in operands)
        return self.block.function.intrinsic(f"{name}.{first.suffix}", first, first, *rest)

    def rounded(self, op: str, other: "Value") -> "Value":
        """The "add", "sub" or "mul" of two real numbers, which LLVM may not fuse with another."""
        return _instruction(f"f{op}", op)(self, other)

    def fma(self, factor: Any, addend: Any) -> "Value":
        """self · factor + addend, rounded once."""
        return self.apply("fma", factor, addend)

    def where(self, yes: Any, no: Any) -> "Value":
        """`yes` where this condition holds, and else `no`. One of them may be a number."""
        typed = yes if type(yes) is Value else no
        operands = [self, typed.like(yes), typed.like(no)]
        wide = any(x.wide for x in operands)
        condition, a, b = (x.widened(wide) for x in operands)
        return _innermost(condition, a, b).emit(f"select {condition}, {a}, {b}", a.dtype, wide)

    def convert(self, code: str, dtype: Any) -> "Value":
        """One of LLVM's conversions, such as "fpext"."""
        target = Value("", dtype, self.wide, self.block).type
        return self.block.emit(f"{code} {self} to {target}", dtype, self.wide)

    def to(self, dtype: torch.dtype) -> "Value":
        """The value in another dtype, as torch converts it."""
        if dtype is self.dtype:
            return self
        if self.dtype is BOOL:
            return self.where(self.block.function.literal(1, dtype), 0)
        grows = dtype.itemsize > self.dtype.itemsize
        match self.dtype.is_floating_point, dtype.is_floating_point:
            case True, True:
                return self.convert("fpext" if grows else "fptrunc", dtype)
            case True, False:  # out of range, LLVM's result is undefined and torch's is arbitrary
                return self.block.emit(f"freeze {self.convert('fptosi', dtype)}", dtype, self.wide)
            case False, True:
                return self.convert("sitofp", dtype)
        return self.convert("sext" if grows else "trunc", dtype)

    def bits(self) -> "Value":
        """A real number's bits, as an integer."""
        return self.convert("bitcast", I32 if self.single else I64)

    def real(self) -> "Value":
        """The real number with these bits."""
        return self.convert("bitcast", F32 if self.dtype is I32 else F64)

    def doubt(self) -> None:
        """Where this condition holds, the result of the function must not be used."""
        self.block.doubts.append(self)

    def step(self, count: Any, dtype: Any) -> "Value":
        """This pointer, `count` numbers further on."""
        count = count if type(count) is Value else self.block.function.literal(count, I64)
        text = f"getelementptr {_TYPES[BYTE if dtype is BOOL else dtype]}, {self}, {count}"
        wide = self.wide or count.wide
        return self if count.name == "0" else _innermost(self, count).emit(text, POINTER, wide)
