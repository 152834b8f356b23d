"""Which pairs of cells are far enough apart for their expansions, and which are summed directly."""

import math
from typing import NamedTuple

import numpy as np

from stochflow.jit import inline, serial
from stochflow.sums.multipole.harmonics import Cells
from stochflow.sums.multipole.images import Images
from stochflow.sums.tree import Tree

_WIDEST = 0.8  # the two radii over the distance, beyond which the estimate of the error fails


class Links(NamedTuple):
    """Pairs of cells, with the image in which the source stands. Equal targets are adjacent."""

    target: np.ndarray
    source: np.ndarray
    image: np.ndarray


class Criterion(NamedTuple):
    """A link may err by `share` of the `typical` force, or by `relative` times its own force.

    The force of all the charge at the link's distance replaces the typical one where it is less,
    so that the points outside a tight cluster keep their accuracy.

    The moments of degree n of a source cell are at most `charge · spread`ⁿ. Fewer than
    `cheap_pairs` pairs cost less than moving an expansion of this `degree`.
    """

    typical: float
    share: float
    relative: float
    degree: int
    cheap_pairs: int
    charge: np.ndarray
    spread: np.ndarray


def interactions(
    sources: tuple[Tree, Cells], targets: tuple[Tree, Cells], images: Images, criterion: Criterion
) -> tuple[Links, Links]:
    """The far links and the near ones, which together cover every pair of points once."""
    room = 64 * len(targets[0].child) + 4 * len(images.weights)
    while True:
        far, near, stack = (np.empty((3, room), np.int32) for _ in range(3))
        counts = _traverse(*sources, *targets, images, criterion, far, near, stack)
        if min(counts) >= 0:
            return Links(*far[:, : counts[0]]), Links(*near[:, : counts[1]])
        room *= 8  # memory that is never written costs nothing


@inline
def next_target(targets: np.ndarray, link: int) -> int:
    """The first link from this one on at which a new target begins."""
    while 0 < link < len(targets) and targets[link] == targets[link - 1]:
        link += 1
    return link


@inline
def _append(links: np.ndarray, count: int, target: int, source: int, image: int) -> int:
    links[0, count], links[1, count], links[2, count] = target, source, image
    return count + 1


@inline
def _error(r: float, spread: float, radius: float, degree: int) -> float:
    """The first terms that the two series leave out of the force, as a share of the force."""
    source, target = spread / (r - radius), radius / (r - spread)
    gap = r / (r - spread - radius)
    return (degree + 1) * gap * (source ** (degree + 1) + target**degree)


@serial
def _traverse(
    source_tree: Tree,
    source: Cells,
    target_tree: Tree,
    target: Cells,
    images: Images,
    criterion: Criterion,
    far: np.ndarray,
    near: np.ndarray,
    stack: np.ndarray,
) -> tuple[int, int]:
    """Split the larger cell of each link until it is far or direct. −1 means a lack of room."""
    room, d = far.shape[1], source.centre.shape[1]
    postponed = np.empty((3, room), np.int32)
    # Splitting a source that is smaller than the target leaves the error as it was, in parts that
    # add up. So each part is judged with the charge of the whole, which lies at `floor` and above.
    floor, whole = room, 0.0
    fars = nears = height = waiting = 0
    for image in range(len(images.weights)):
        height = _append(stack, height, 0, 0, image)
    while height:
        height -= 1
        b, a, image = stack[0, height], stack[1, height], stack[2, height]
        if max(fars, nears, height + 2 * waiting) + 4 > room:
            return -1, -1
        if height < floor:
            floor, whole = room, criterion.charge[a]
        square = 0.0
        for k in range(d):
            square += (target.centre[b, k] - source.centre[a, k] - images.shifts[image, k]) ** 2
        r, is_far = math.sqrt(square), False
        if source.radius[a] + target.radius[b] < _WIDEST * r:
            typical = min(criterion.typical * (square if d == 3 else r), criterion.charge[0])
            error = _error(r, criterion.spread[a], target.radius[b], criterion.degree)
            is_far = (
                error <= criterion.relative
                or error * whole * images.weights[image] <= criterion.share * typical
            )
        source_child, target_child = source_tree.child[a], target_tree.child[b]
        pairs = (source_tree.stop[a] - source_tree.start[a]) * (
            target_tree.stop[b] - target_tree.start[b]
        )
        if not target_child and (pairs < criterion.cheap_pairs or not (is_far or source_child)):
            nears = _append(near, nears, b, a, image)
        elif is_far:
            fars = _append(far, fars, b, a, image)
        elif source_child and (not target_child or source.radius[a] > target.radius[b]):
            if source.radius[a] <= target.radius[b]:
                floor = min(floor, height)
            height = _append(stack, height, b, source_child, image)
            height = _append(stack, height, b, source_child + 1, image)
        else:
            waiting = _append(postponed, waiting, b, a, image)
        if not height or stack[0, height - 1] != b:  # this target is done: on to its children
            for child in range(target_child, target_child + 2):
                for link in range(waiting):
                    height = _append(stack, height, child, postponed[1, link], postponed[2, link])
            waiting, floor = 0, room
    return fars, nears
