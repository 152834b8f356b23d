"""Finds out whether particles can take many steps in registers, and what each must hold there."""

from collections.abc import Collection, Sequence

from stochflow.compiler.graph.buffers import terms_of
from stochflow.compiler.graph.nodes import Node, in_order
from stochflow.compiler.graph.schedule import Loop


def place_of(access: Node) -> tuple:
    """The element of the state that a load or store names, on whichever side."""
    return access.detail.buffer.source, access.detail.offset, *terms_of(access)


def resident(passes: Sequence[Loop], unchanged: Collection[int]) -> dict[Node, Node | None]:
    """Each store to the next state, with the load of the same element if there is one.

    It is empty unless a step is one pass, which changes only fixed coordinates of the particle in
    hand, and reads nothing else that changes.
    """
    if len(passes) != 1 or (row := passes[0].axis) is None:
        return {}
    stores, loads = {}, {}
    for node in in_order(passes[0].goals):
        if node.op not in ("load", "store", "accumulate") or not node.detail.buffer.live:
            continue
        buffer, atoms = node.detail.buffer, [atom for atom, _ in terms_of(node)]
        if buffer.role == "output" and [x for x in atoms if x.op != "replica"] == [row]:
            stores[place_of(node)] = node
        elif buffer.role == "input" and buffer.source not in unchanged:
            loads[place_of(node)] = node
        elif buffer.role in ("output", "shared", "total"):
            return {}
    if not loads.keys() <= stores.keys():
        return {}
    return {store: loads.get(place) for place, store in stores.items()}
