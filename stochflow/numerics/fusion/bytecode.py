"""What a piece of Python code can read, and whether it can write."""

import dis
import functools
import itertools
import types
from typing import NamedTuple

from torch import Tensor

_EFFECTS = (
    "append clear extend insert pop popitem remove reverse setdefault sort update "  # containers
    "byteswap ctypes dump fill itemset partition put resize setfield setflags tofile "  # NumPy
    "backward bernoulli module_load multinomial new new_empty new_empty_strided register_hook "
    "register_post_accumulate_grad_hook retain_grad storage untyped_storage"
)
HARMFUL = {*_EFFECTS.split(), *(name for name in dir(Tensor) if name.endswith("_"))}
"""The methods of plain data that have an effect or a random result."""


class Reads(NamedTuple):
    """The attribute names in some code, and each outside variable with the dots that follow it."""

    attributes: frozenset[str]
    paths: frozenset[tuple[str, ...]]


@functools.lru_cache(maxsize=1024)
def reads(code: types.CodeType, outside: tuple[str, ...]) -> Reads | None:
    """What the code reads, or `None` if it may write to anything but its own variables."""
    attributes, paths, lines = set[str](), set[tuple[str, ...]](), [*dis.get_instructions(code)]

    def is_dot(line: dis.Instruction) -> bool:
        return line.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")

    for k, line in enumerate(lines):
        op, free = line.opname, "DEREF" in line.opname and line.argval in outside
        if op == "LOAD_GLOBAL" or (op == "LOAD_DEREF" and free):
            dots = (dot.argval for dot in itertools.takewhile(is_dot, lines[k + 1 :]))
            paths.add((line.argval, *dots))
        elif is_dot(line):
            attributes.add(line.argval)
        elif op.startswith(("STORE_", "DELETE_")):
            if free or not ("FAST" in op or "DEREF" in op):
                return None
        elif op.startswith(("IMPORT_", "LOAD_BUILD_CLASS", "PUSH_EXC_INFO", "MATCH_")) or (
            op == "BINARY_OP" and line.argrepr.endswith("=")
        ):
            return None
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            if (inner := reads(constant, outside)) is None:
                return None
            attributes, paths = attributes | inner.attributes, paths | inner.paths
        elif {"out", "inplace"} & set(constant if type(constant) is tuple else [constant]):
            return None
    if attributes & HARMFUL or any(name.startswith("__") for name in attributes):
        return None
    return Reads(frozenset(attributes), frozenset(paths))
