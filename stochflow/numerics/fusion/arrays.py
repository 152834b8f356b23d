"""Small arrays of expressions, in which one cell stands for all particles."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stochflow.numerics.fusion.expressions import Node, Unsupported

PARTICLES = "particles"
_MAX_CELLS = 512  # beyond this, torch's own loops are faster


class Array(NamedTuple):
    """`tags` names the particle and replica axes, on which `cells` has length one."""

    cells: np.ndarray
    tags: tuple[str | None, ...]
    mask: bool = False


def array(cells: Any, tags: Any, mask: bool = False) -> Array:
    """An `Array`, if the machine can hold it."""
    cells, tags = np.asarray(cells, object), tuple(tags)
    named = [tag for tag in tags if tag]
    if len(set(named)) < len(named) or cells.size > _MAX_CELLS:
        raise Unsupported
    if any(tag and n != 1 for tag, n in zip(tags, cells.shape, strict=True)):
        raise Unsupported
    return Array(cells, tags, mask)


def _joint_tags(arrays: Any) -> list[str | None]:
    width = max(len(a.tags) for a in arrays)
    columns = [
        set(column) - {None}
        for column in zip(*((None,) * (width - len(a.tags)) + a.tags for a in arrays), strict=True)
    ]
    if any(len(column) > 1 for column in columns):
        raise Unsupported
    return [next(iter(column), None) for column in columns]


def each(f: Callable[..., Node], mask: bool = False) -> Callable[..., Array]:
    """f in every cell, with broadcasting."""

    def apply(*arrays: Array, **named: Array) -> Array:
        count, arrays = len(arrays), (*arrays, *named.values())
        if np.broadcast(*(a.cells for a in arrays)).size > _MAX_CELLS:
            raise Unsupported

        def one(*cells: Node) -> Node:
            return f(*cells[:count], **dict(zip(named, cells[count:], strict=True)))

        cells = np.frompyfunc(one, len(arrays), 1)(*(a.cells for a in arrays))
        return array(cells, _joint_tags(arrays), mask)

    return apply


def reduction(
    over_cells: Callable[[list[Node]], Node], over_particles: Callable[[Node], Node] | None = None
) -> Callable[..., Array]:
    """A reduction along any axes but those of the replicas."""

    def reduce(a: Array, dim: Any = None, keepdim: bool = False) -> Array:
        if dim == ():  # which torch reads as all axes
            raise Unsupported
        cells, tags = a.cells, list(a.tags)
        axes = (
            range(cells.ndim)
            if dim is None
            else np.lib.array_utils.normalize_axis_tuple(dim, cells.ndim)
        )
        for axis in axes:
            if tags[axis] is None:
                rows = np.moveaxis(cells, axis, -1)
                joined = [over_cells(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
                cells = np.expand_dims(np.array(joined, object).reshape(rows.shape[:-1]), axis)
            elif tags[axis] == PARTICLES and over_particles:
                cells, tags[axis] = np.frompyfunc(over_particles, 1, 1)(cells), None
            else:
                raise Unsupported
        if keepdim:
            return array(cells, tags)
        return array(
            cells.squeeze(tuple(axes)), (tag for axis, tag in enumerate(tags) if axis not in axes)
        )

    return reduce
