"""A recorded function of x − y, evaluated on a grid to see whether anything hides between nodes.

Sums and products of functions that a grid resolves are resolved too. Only a nonlinear function can
make a narrow spike out of a slowly varying argument, as exp(−10⁷ (r − 1)²) does. So each such
function must see its argument change little from cell to cell, on the function's own scale.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from stochflow.compiler import Node, in_order

_NEAR_ZERO = 10  # cells around x = y, where a kink is sampled and so cannot hide

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, op) for op in ("add", "abs", "sqrt", "exp", "expm1", "log", "log1p")},
    **{op: getattr(np, op) for op in ("sin", "cos", "tanh", "maximum")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power},
    **{"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal},
    **{"and": np.logical_and, "or": np.logical_or, "select": np.where},
    **{"erf": special.erf, "erfc": special.erfc},
}

_SINGULAR: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("abs", "sqrt", "log", "pow"), lambda a, *_: a),
    **dict.fromkeys(("lt", "le", "eq", "ne", "maximum"), np.subtract),
    "div": lambda _, b: b,
    "log1p": lambda a: 1 + a,
}
"""For each function with a kink or a pole, what is zero there."""


class Profile:
    """`leaves` gives the nodes that are known for any differences `[..., d]`."""

    __slots__ = ("_leaves", "_nodes")  # they never change, and a run watches no private slot

    def __init__(self, root: Node, leaves: dict[Node, Callable[[np.ndarray], Any]]) -> None:
        self._leaves, self._nodes = leaves, list(in_order([root], lambda node: node not in leaves))

    @property
    def is_complete(self) -> bool:
        """Whether it is made of the leaves alone, by functions that this module knows."""
        return all(node in self._leaves or node.op in _FUNCTIONS for node in self._nodes)

    def values(self, differences: np.ndarray) -> dict[Node, Any]:
        """The value of every node."""
        found: dict[Node, Any] = {}
        with np.errstate(all="ignore"):
            for node in self._nodes:
                if node in self._leaves:
                    found[node] = self._leaves[node](differences)
                else:
                    found[node] = _FUNCTIONS[node.op](*(found[a] for a in node.args))
        return found

    def resolved_by(self, differences: np.ndarray) -> bool:
        """Whether nothing can hide between the nodes of this grid, `[*cells, d]`."""
        values, d = self.values(differences), differences.shape[-1]
        spacing = differences[(1,) * d] - differences[(0,) * d]
        cells_from_zero = abs(differences / spacing).max(-1)
        with np.errstate(all="ignore"):
            return not any(
                _hides(node.op, [values[a] for a in node.args], cells_from_zero)
                for node in self._nodes
                if node not in self._leaves
            )


def _hides(op: str, arguments: list[Any], cells_from_zero: np.ndarray) -> bool:
    if op in _SINGULAR:
        gap = np.broadcast_to(_SINGULAR[op](*arguments), cells_from_zero.shape).astype(float)
        is_sampled = (gap[cells_from_zero < 0.5] == 0).any()
        exempt = is_sampled & (cells_from_zero <= _NEAR_ZERO)
        return bool(((_reach(gap) > 0.5 * abs(gap)) & ~exempt).any())
    if op in ("exp", "expm1", "sin", "cos", "tanh", "erf", "erfc"):
        a = np.broadcast_to(arguments[0], cells_from_zero.shape)
        reach = _reach(a)
        if op in ("exp", "expm1"):
            return bool(((reach > 2) & (a + reach > min(a.max(), 0) - 25)).any())
        return bool(((reach > 2) & ((op in ("sin", "cos")) | (abs(a) - reach < 15))).any())
    return False


def _reach(a: np.ndarray) -> np.ndarray:
    """How far a resolved function may stray from each sample, within the cells beside it."""
    total = np.zeros(a.shape)
    for axis in range(a.ndim):
        ends = [(1, 1) if k == axis else (0, 0) for k in range(a.ndim)]
        bend = np.pad(np.diff(a, 2, axis), ends)
        total += abs(np.gradient(a, axis=axis)) + abs(bend)
    return total
