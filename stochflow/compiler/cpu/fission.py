"""Cuts a loop over partners at its elementary functions, into loops over a block of partners.

A distance, its exponential and the sums that use it form one chain, too long for a processor to
overlap with the next partner's, and too wide for its registers. Each part alone is neither.
"""

from collections.abc import Iterable

import torch

from stochflow.compiler.graph.hoisting import cost
from stochflow.compiler.graph.nodes import FUNCTIONS, Node, in_order
from stochflow.compiler.graph.schedule import Loop

BLOCK = 32
"""Partners whose values wait in the first cache for the next part."""

_WIDE = 50  # operations. Opinion dynamics loses 10% at 39, and a Morse swarm gains 7% at 76.
_MOST_KEPT = 6  # values for each partner


def early_parts(loop: Loop) -> list[list[Node]]:
    """The values that each part but the last leaves to later ones. None means one whole loop."""
    if loop.loops or loop.operations < _WIDE or not loop.axis or loop.axis.extent < 2 * BLOCK:
        return []

    def is_inside(node: Node) -> bool:
        return loop.axis in node.axes and node.op != "load" and node not in loop.recalled

    def below(roots: Iterable[Node]) -> list[Node]:
        found = in_order(roots, lambda node: is_inside(node) and node not in home)
        return [node for node in found if is_inside(node)]

    home: dict[Node, int] = {}
    results = [goal.args[1] for goal in loop.goals if goal.dtype is not None]
    results += [statement.args[-1] for statement in loop.statements]
    depth: dict[Node, int] = {}
    for node in below(results):
        depth[node] = max([depth.get(a, 0) for a in node.args], default=0) + (node.op in FUNCTIONS)
    targets = []
    for level in range(1, max(depth.values(), default=0) + 1):
        functions = [node for node in depth if node.op in FUNCTIONS and depth[node] == level]
        targets += [[argument for node in functions for argument in node.args], functions]

    kept: list[dict[Node, None]] = [{} for _ in targets]
    for part, roots in enumerate([*targets, results]):
        for node in below(roots):
            if node in home:
                kept[home[node]][node] = None
            elif node.dtype is not torch.bool and cost(node, 2) > 2:
                home[node] = part
    return [[*nodes] for nodes in kept if nodes] if sum(map(len, kept)) <= _MOST_KEPT else []
