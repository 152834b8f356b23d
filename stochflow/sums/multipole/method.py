"""The fast multipole method, on trees that follow the points.

Two cells interact through their expansions if the error of doing so is small beside the typical
force, which a few targets measure first. So clusters, signed weights and the cancellation on a
torus cost time, and not accuracy.
"""

import numpy as np
from scipy import sparse

from stochflow.sums.multipole.direct import add_direct
from stochflow.sums.multipole.harmonics import (
    DEGREE,
    basis,
    derivative,
    empty_cells,
    evaluate,
    expand,
)
from stochflow.sums.multipole.images import Images, alone, lattice
from stochflow.sums.multipole.interactions import Criterion, Links, interactions
from stochflow.sums.multipole.translation import ACROSS, DOWN, UP, translate
from stochflow.sums.structures import CoulombProfile
from stochflow.sums.tree import Tree, build_tree

# Fitted to the clouds of tests/benchmarks/pair_forces.py, for errors below 10⁻⁶ in the least time.
_OF_TYPICAL = {2: 5e-7, 3: 1e-6}  # the error of one link, as a share of the typical force
_OF_ITSELF = {2: 1e-8, 3: 2e-7}  # or as a share of its own force, where that is far larger
_LEAF_SIZE = {2: 48, 3: 64}
_CHEAP_PAIRS = {2: 150, 3: 800}
_CROWDED, _SMALL_LEAF = {2: 3000, 3: 10_000}, 12  # direct sources, past which a leaf is cut up
_PILOT_TARGETS, _PILOT_ERROR = 31, 1e-4


def multipole_sum(
    term: CoulombProfile, gradient: bool, x: np.ndarray, y: np.ndarray, w: np.ndarray
) -> np.ndarray:
    """The sum for one replica, as `[M, 1]` or `[M, d]`."""
    d, is_own = x.shape[1], np.array_equal(x, y)
    if not (np.isfinite(x).all() and np.isfinite(y).all() and np.isfinite(w).all()):
        return np.full((len(x), d if gradient else 1), np.nan)
    field = _Field(_placed(y, term.period), w * term.height, d, term.period)
    x = _placed(x, term.period)
    sample = x[np.arange(_PILOT_TARGETS) * len(x) // _PILOT_TARGETS]
    forces = field.at(build_tree(sample, 1), True, 0.0, _PILOT_ERROR, may_refine=False)
    typical, plane = np.quantile(np.linalg.norm(forces, axis=1), 0.25), x.shape[1]
    targets = field.tree if is_own else build_tree(x, _LEAF_SIZE[plane])
    return field.at(targets, gradient, typical, _OF_ITSELF[plane])[:, :d]


def _placed(points: np.ndarray, period: float | None) -> np.ndarray:
    """The points within one period. A line lies in the plane, where the kernel is the same."""
    points = points % period if period else points
    return np.pad(points, [(0, 0), (0, 1)]) if points.shape[1] == 1 else points


def _links(targets: np.ndarray, sources: np.ndarray) -> Links:
    return Links(*np.array([targets, sources, 0 * targets], np.int32))


class _Field:
    """The sources in a tree, with the moments of every cell."""

    def __init__(self, y: np.ndarray, w: np.ndarray, dimension: int, period: float | None) -> None:
        self.d = d = y.shape[1]
        self.lattice = lattice(dimension, period) if period else None
        self.images: Images = self.lattice.images if self.lattice else alone(d)
        self.tree = tree = build_tree(y, _LEAF_SIZE[d])
        self.w, self.moments = w[tree.order], empty_cells(tree)
        expand(basis(d), tree, self.moments, self.w)
        leaves = tree.leaves
        self.charge = np.zeros(len(tree.child))
        self.charge[leaves] = np.add.reduceat(abs(self.w), tree.start[leaves])
        for children, parents in reversed(tree.generations()):
            translate(UP, _links(parents, children), alone(d), self.moments, self.moments)
            self.charge[parents[::2]] = self.charge[children[::2]] + self.charge[children[1::2]]
        self.spread = self._spread()
        self.merged = self._merged()

    def _spread(self) -> np.ndarray:
        """The radius that the moments show. Unless the charge sits at the rim, it is smaller."""
        degrees = np.arange(1, DEGREE[self.d] + 1)
        by_degree = sparse.csr_array(1.0 * (basis(self.d).degree.repeat(2)[:, None] == degrees))
        shares = self.moments.series / np.maximum(self.charge, 1e-300)[:, None]
        return self.moments.radius * ((np.square(shares) @ by_degree) ** (0.5 / degrees)).max(1)

    def _merged(self) -> tuple[Tree, np.ndarray]:
        """The sources, where a leaf that is too full, and so of equal points, has only one."""
        tree, w = self.tree, self.w.copy()
        full = (tree.child == 0) & (tree.stop - tree.start > max(_CHEAP_PAIRS.values()))
        w[tree.start[full]] = self.moments.series[full, 0]
        return tree._replace(stop=np.where(full, tree.start + 1, tree.stop)), w

    def at(
        self,
        targets: Tree,
        gradient: bool,
        typical: float,
        relative: float,
        *,
        may_refine: bool = True,
    ) -> np.ndarray:
        """The sum or its gradient at the points of a tree, in the order that they came in."""
        d, field = self.d, empty_cells(targets)
        criterion = Criterion(
            typical, _OF_TYPICAL[d], relative, DEGREE[d], _CHEAP_PAIRS[d], self.charge, self.spread
        )
        far, near = interactions(
            (self.tree, self.moments), (targets, field), self.images, criterion
        )
        if may_refine and (finer := self._refined(targets, near)):
            return targets.unsorted(self.at(finer, gradient, typical, relative, may_refine=False))
        translate(ACROSS, far, self.images, self.moments, field)
        for children, parents in targets.generations():
            translate(DOWN, _links(children, parents), alone(d), field, field)
        leaves = targets.leaves
        polynomials = field.series[leaves][None]
        if gradient:
            scaled = polynomials[0] / field.radius[leaves, None]
            polynomials = np.array([scaled @ derivative(d, k) for k in range(d)])
        out = self._background(targets.points, gradient)
        evaluate(basis(d), targets, field, leaves, polynomials, out)
        # A point that meets a source is spared that source's images too.
        coincident = -self.lattice.at_zero if self.lattice else 0.0
        add_direct(near, self.images, *self.merged, targets, coincident, out)
        return targets.unsorted(out)

    def _refined(self, targets: Tree, near: Links) -> Tree | None:
        """Smaller leaves for the targets beside a cluster, if they would see much of it."""
        sources, sizes = self.merged[0], targets.stop - targets.start
        seen = np.bincount(near.target, (sources.stop - sources.start)[near.source], len(sizes))
        is_crowded, pairs = seen > _CROWDED[self.d], seen * sizes
        if pairs[is_crowded].sum() <= 0.4 * pairs.sum():
            return None
        leaves = targets.leaves
        limits = np.where(is_crowded[leaves], _SMALL_LEAF, _LEAF_SIZE[self.d])
        return build_tree(targets.points, limits.repeat(sizes[leaves]))

    def _background(self, x: np.ndarray, gradient: bool) -> np.ndarray:
        """What the periodic kernel has besides its images."""
        if self.lattice is None:
            return np.zeros((len(x), self.d if gradient else 1))
        _, curvature, constant, _ = self.lattice
        y, total = self.tree.points, self.w.sum()
        dipole = np.einsum("i,ik", self.w, y)
        if gradient:
            return 2 * curvature * (total * x - dipole)
        squares = (x * (total * x - 2 * dipole)).sum(1) + np.einsum("i,ik,ik", self.w, y, y)
        return (curvature * squares + constant * total)[:, None]
