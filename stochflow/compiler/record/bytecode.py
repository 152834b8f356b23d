"""What a piece of Python code can read, and whether it can do anything but compute.

Only the instructions listed here are allowed, so a new Python fails the proof until they have
been checked against it.
"""

import dis
import functools
import itertools
import sys
import types
from typing import NamedTuple

NEWEST_PYTHON = (3, 14)

_FAMILIES = ("LOAD_FAST", "STORE_FAST", "BUILD_", "UNARY_", "JUMP_", "POP_JUMP_", "FORMAT_")
_INSTRUCTIONS = """
    BEFORE_WITH BINARY_OP BINARY_SLICE BINARY_SUBSCR CALL CALL_FUNCTION_EX CALL_INTRINSIC_1 CALL_KW
    CHECK_EXC_MATCH COMPARE_OP CONTAINS_OP CONVERT_VALUE COPY COPY_FREE_VARS DELETE_FAST DICT_MERGE
    DICT_UPDATE END_FOR EXTENDED_ARG FOR_ITER GET_ITER IS_OP KW_NAMES LIST_APPEND LIST_EXTEND
    LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_CLOSURE LOAD_COMMON_CONSTANT LOAD_CONST LOAD_DEREF
    LOAD_GLOBAL LOAD_SMALL_INT LOAD_SPECIAL MAKE_CELL MAKE_FUNCTION MAP_ADD NOP NOT_TAKEN POP_EXCEPT
    POP_ITER POP_TOP PRECALL PUSH_EXC_INFO PUSH_NULL RAISE_VARARGS RERAISE RESUME RETURN_CONST
    RETURN_GENERATOR RETURN_VALUE SET_ADD SET_FUNCTION_ATTRIBUTE SET_UPDATE STORE_DEREF STORE_SLICE
    STORE_SUBSCR SWAP TO_BOOL UNPACK_EX UNPACK_SEQUENCE WITH_EXCEPT_START YIELD_VALUE
"""
_DOTS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_ALLOWED = {*_INSTRUCTIONS.split(), *_DOTS}
_EXPLAINED = {
    "STORE_ATTR": "sets the attribute",
    "STORE_GLOBAL": "sets the global variable",
    "IMPORT_NAME": "imports",
}


class Reads(NamedTuple):
    """`paths` holds each outside variable with the dots that follow it, and `attributes` the
    names after any other dot. Both come with their line. `fault` is the first forbidden thing.
    """

    attributes: dict[str, int]
    paths: dict[tuple[str, ...], int]
    fault: tuple[int, str] | None


@functools.lru_cache(maxsize=1024)
def reads(code: types.CodeType, outside: tuple[str, ...], where: tuple[str, int]) -> Reads:
    """`outside` names the variables of enclosing functions. Equal code may lie in two places."""
    attributes, paths = dict[str, int](), dict[tuple[str, ...], int]()
    faults, listing, dotted = [], [*dis.get_instructions(code)], 0
    if sys.version_info[:2] > NEWEST_PYTHON:
        faults.append((code.co_firstlineno, "runs on a Python whose bytecode is not yet known"))
    for k, instruction in enumerate(listing):
        op, name = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        is_outside = op.endswith("_DEREF") and name in outside
        if op not in _ALLOWED and not op.startswith(_FAMILIES):
            faults.append((line, f"{_EXPLAINED[op]} {name}" if op in _EXPLAINED else f"uses {op}"))
        elif op == "STORE_DEREF" and is_outside:
            faults.append((line, f"sets the nonlocal variable {name}"))
        elif op == "LOAD_GLOBAL" or is_outside:
            dots = [*itertools.takewhile(lambda later: later.opname in _DOTS, listing[k + 1 :])]
            paths.setdefault((name, *(dot.argval for dot in dots)), line)
            dotted = k + len(dots)
        elif op in _DOTS and k > dotted:
            attributes.setdefault(name, line)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inherited = tuple(name for name in outside if name in constant.co_freevars)
            inner = reads(constant, inherited, where)
            attributes, paths = inner.attributes | attributes, inner.paths | paths
            faults += [inner.fault] if inner.fault else []
    return Reads(attributes, paths, min(faults, default=None))
