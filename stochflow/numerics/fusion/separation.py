"""Finds that each coordinate does the same thing on its own.

N particles in d dimensions are then N d particles on the line, which need no gathering.
"""

from collections.abc import Sequence

from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.expressions import Column, Drawn, Node, in_order, substituted


def on_the_line(
    width: int, arrays: Sequence[Sequence[Node]], shared: Sequence[Node]
) -> tuple[list[list[Node]], list[Node]] | None:
    """The `arrays` and `shared` numbers in terms of a single coordinate, if they have that form."""
    if width == 1 or any(len(columns) != width for columns in arrays):
        return None
    if arrays:
        found = None if shared else _common([*zip(*arrays, strict=True)])
        return ([[node] for node in found], []) if found else None
    totals = {node: _total(width, node) for node in in_order(shared) if node.op == m.TOTAL}
    changes = {old: new for old, new in totals.items() if new}
    return ([], substituted(shared, changes)) if len(changes) == len(totals) else None


def _total(width: int, total: Node) -> Node | None:
    """Σ over particles of Σ over coordinates, as one sum."""
    rest = total.args[0]
    terms: list[Node] = []
    while len(terms) < width - 1 and rest.op == m.ADD:
        rest, term = rest.args
        terms.append(term)
    found = len(terms) == width - 1 and _common([[term] for term in [rest, *reversed(terms)]])
    return found[0].apply(m.TOTAL) if found and found[0].varying else None


def _common(columns: Sequence[Sequence[Node]]) -> list[Node] | None:
    """The expressions of the first coordinate, if those of every other are the same."""
    first, width = None, len(columns)
    for j, column in enumerate(columns):
        changes = {}
        for node in in_order(column):
            if node.op == m.POINT and node.value.column == j:
                changes[node] = node.graph.leaf(m.POINT, Column(node.value.array, 0), True)
            elif node.op == m.NOISE and node.varying and node.value.stream.width == width:
                if node.value.column != j:
                    return None
                single = Drawn(node.value.stream._replace(width=1), 0)
                changes[node] = node.graph.leaf(m.NOISE, single, True)
            elif node.op in (m.POINT, m.NOISE, m.TOTAL):
                return None
        found = substituted(column, changes)
        if (first := first or found) != found:
            return None
    return first
