"""The Galerkin matrix of the basic adjoint relationship, and its projection on part of a train.

With G_jk = Σ_kk R_jk / (2 R_kk), the product-form rates ρ = −G⁻¹μ, F = α ψ(0) ψ(0)ᵀ − ρ, and
subscripts for the coordinate that a matrix acts on, the coefficients c solve A c = 0 for

    A = Σ_j ½ Σ_jj D_j (D_j + F_j) + Σ_{i<j} Σ_ij D_i D_j + Σ_{j≠k} G_jk D_j F_k.

Index 0 of every basis and every bond stands for the constant function. So the first equation is
empty, and gives way to "the mass is 1".
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from stochflow_rbm.solvers.tensor.basis import Basis

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

NEGLIGIBLE = 1e-13
STIFF = 12


class Probes(NamedTuple):
    """The test functions that the ranks are spent on: exp(−θ·z) for each row of `theta`.

    Each is perturbed in every coordinate by a fraction `damping` of every basis function, so an
    interaction of k further coordinates counts damping^k. `means` only keeps their sizes level.
    """

    theta: np.ndarray
    damping: float
    means: np.ndarray

    def grams(self, j: int, basis: Basis, frame: np.ndarray) -> np.ndarray:
        """Coordinate j's factor of each probe's covariance: `[probes, n, n]`."""
        theta = self.theta[:, j]
        centre = (basis.laplace(theta) * (1 + theta.real * self.means[j])).T @ frame
        noise = np.diag(1 - basis.moments[0]) * abs(centre[:, :1, None]) ** 2
        return centre[:, :, None] * centre[:, None].conj() + noise


class Modes(NamedTuple):
    """A generator as vectors · diag(rates) · inverse, with real stand-ins for complex pairs.

    `growth` is the largest real part of an eigenvalue, besides the constant's 0.
    """

    rates: np.ndarray
    vectors: np.ndarray
    inverse: np.ndarray
    growth: float

    @classmethod
    def of(cls, generator: np.ndarray) -> Self:
        values, vectors = np.linalg.eig(generator)
        vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
        growth = np.delete(values, abs(values).argmin()).real.max(initial=-np.inf)
        return cls(-abs(values), vectors, np.linalg.inv(vectors), growth)


class Block(NamedTuple):
    """A set of coordinates, described by r functions: a single one, or all on one side of a bond.

    `generator` `[r, r]` holds the terms of A within the block. `ports` `[c, r, r]` are the
    combinations of its D_j and F_j that the other coordinates feel, with the coefficients `span`
    `[2d, c]`. `grams` `[probes, r, r]` are the covariances of the probes. `linear` `[r, d]`
    holds the integral of each function against each z_j, in the units of the product-form means.
    """

    generator: np.ndarray
    ports: np.ndarray
    span: np.ndarray
    grams: np.ndarray
    linear: np.ndarray
    modes: Modes

    @classmethod
    def empty(cls, d: int, probes: int) -> Self:
        nothing, grams = np.zeros((1, 1)), np.full((probes, 1, 1), 1 / probes + 0j)
        ports, span = np.zeros((0, 1, 1)), np.zeros((2 * d, 0))
        return cls(nothing, ports, span, grams, np.zeros((1, d)), Modes.of(nothing))

    @property
    def speeds(self) -> np.ndarray:
        """How fast each function relaxes, roughly."""
        return abs(np.diag(self.generator))


class Generator:
    """A in the time unit of the fastest coordinate, as blocks of one coordinate and their pairs.

    `frames[j]` takes the coefficients of `sites[j]` to those of `bases[j]`.

    At a corner, the density of a law that is no product vanishes or blows up, and a smooth trial
    function leaves a point source there. If the test functions were the ψ, that source would ring
    through the whole orthant. Test functions with lower nodes mute it.
    """

    def __init__(self, rbm: "RBM", bases: list[Basis], probes: Probes) -> None:
        d, deviations = rbm.dimension, np.sqrt(np.diag(rbm.Sigma))
        self.face_ratios = np.diag(rbm.Sigma) / (2 * np.diag(rbm.R))
        G = rbm.R * self.face_ratios
        pairs = np.array([[rbm.Sigma, G], [G.T, 0 * G]]) / np.outer(deviations, deviations)
        self.pairs = (pairs * (1 - np.eye(d))).transpose(2, 0, 3, 1).reshape(2 * d, 2 * d)
        self.bases, self.frames, self.sites = bases, [], []
        rates = 1 / rbm.product_means
        self.stiffness = stiffness(rbm)
        self.is_stiff = self.stiffness > STIFF
        for j, basis in enumerate(bases):
            tests = basis.lowered(1 + 1 / d)
            # This frame parts the fast functions from the slow ones.
            frame = with_constant(np.linalg.svd(basis.derivative[1:])[0] / probes.damping)
            overlaps = tests.projection(basis) @ frame
            F = basis.rate * np.outer(tests.at_zero, basis.at_zero @ frame) - rates[j] * overlaps
            ports = np.linalg.solve(overlaps, np.array([tests.derivative @ overlaps, F]))
            ports *= deviations[j] / (deviations * rates).max()
            own, span = ports[0] @ ports.sum(0) / 2, np.eye(2 * d, 2, -2 * j)
            self.frames.append(frame)
            linear = np.outer(rates[j] * basis.moments[1] @ frame, np.eye(d)[j])
            grams = probes.grams(j, basis, frame)
            self.sites.append(Block(own, ports, span, grams, linear, Modes.of(own)))
        self.pushes = rbm.R * rbm.push_rates * rates[:, None]

    def coupling(self, one: Block, other: Block) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """The terms of A between two blocks, as few pairs of matrices as possible."""
        U, sizes, Vt = np.linalg.svd(one.span.T @ self.pairs @ other.span, full_matrices=False)
        kept = sizes > NEGLIGIBLE
        return zip(mix((U * sizes).T[kept], one.ports), mix(Vt[kept], other.ports), strict=True)

    def apply(
        self, side: Block, j: int, x: np.ndarray, rest: list[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Join coordinate j to `side`, and apply the generator and the ports of the two to x.

        x is `[side, function, columns]`, and the results have its first two axes merged. The ports
        are those that the coordinates `rest` feel; their span comes last.
        """
        site, shape = self.sites[j], (-1, x.shape[2])
        through = (side.ports @ x.reshape(len(x), -1)).reshape(-1, *x.shape)
        y = (side.generator @ x.reshape(len(x), -1)).reshape(x.shape) + site.generator @ x
        y += (site.ports[:, None] @ mix(site.span.T @ self.pairs @ side.span, through)).sum(0)
        span = np.hstack([side.span, site.span])
        felt = span.T @ self.pairs[:, np.add.outer(2 * np.array(rest), [0, 1]).ravel()]
        U, sizes, _ = np.linalg.svd(felt, full_matrices=False)
        U = U[:, sizes > NEGLIGIBLE]
        ports = mix(U[:-2].T, through) + mix(U[-2:].T, site.ports[:, None] @ x)
        return y.reshape(shape), ports.reshape(len(ports), *y.reshape(shape).shape), span @ U

    def workloads(self, rest: list[int]) -> np.ndarray:
        """The linear functions that fix how hard the other coordinates push `rest`: `[d, count]`.

        A slow coordinate's drift is a small difference of such pushes, so they must be tested
        exactly. It sees only the faster ones settle, hence one set for each time scale.
        """
        inside = np.setdiff1d(np.arange(len(self.sites)), rest)
        own, out = self.pushes[inside][:, inside], self.pushes[rest][:, inside]
        speeds, out = np.log10(np.diag(self.pushes)), out[out.any(1)]
        shifts = 10 ** np.r_[speeds.min() - 6, np.arange(speeds.min(), speeds.max(), 2)]
        sums = np.hstack(
            list(np.linalg.solve(own.T + shifts[:, None, None] * np.eye(len(own)), out.T))
        )
        directions = leading(sums / np.linalg.norm(sums, axis=0), len(own), 1e-6)
        return np.eye(len(self.sites))[:, inside] @ directions

    def join(
        self, side: Block, j: int, functions: np.ndarray, rest: list[int]
    ) -> tuple[Block, np.ndarray, np.ndarray]:
        """`side` and coordinate j as one block, on the constant, `functions` and the workloads.

        The projection is orthogonal under the probes' covariance: it is the one that the probes
        notice least. Returns the block, its trial functions Q and its test functions V, VᵀQ = I.
        """
        site = self.sites[j]
        linear = np.zeros((len(side.linear), *site.linear.shape))
        linear[:, 0] += side.linear
        linear[0] += site.linear
        linear = linear.reshape(-1, len(self.sites))
        workloads = linear[1:] @ self.workloads(rest)
        functions = np.linalg.qr(np.hstack([workloads, functions]))[0]
        # Part the slow functions from the fast ones first, or rounding would drown their terms.
        energy = functions.T * joint_speeds(side, site)[1:] @ functions
        functions = functions @ np.linalg.eigh(energy)[1]

        Q = with_constant(functions)
        x = Q.reshape(len(side.generator), -1, Q.shape[1])
        half = (side.grams @ x.reshape(len(x), -1)).reshape(-1, *x.shape)
        weighed = (site.grams[:, None] @ half).reshape(-1, *Q.shape)
        grams = (Q.T @ weighed.view(float)).view(complex)
        total, tests = grams.real.sum(0), weighed.real.sum(0)[1:, 1:]
        if self.is_stiff:
            tests = self._relaxed(side, site, tests)
            tests = tests @ np.linalg.solve(functions.T @ tests, total[1:, 1:])
        # The least change that puts the workloads among the test functions.
        nearest = np.linalg.solve(total[1:, 1:], functions.T @ workloads)
        V = with_constant(tests + (workloads - tests @ nearest) @ np.linalg.pinv(nearest))
        generator, ports, span = self.apply(side, j, x, rest)
        generator, ports = V.T @ generator, V.T @ ports

        # Make the covariance the identity, and the generator's symmetric part diagonal.
        white = np.linalg.inv(np.linalg.cholesky(total[1:, 1:] / total[0, 0]))
        inner = white @ generator[1:, 1:] @ white.T
        turn = white.T @ np.linalg.eigh(inner + inner.T)[1]
        trial, test = with_constant(turn), with_constant(turn / total[0, 0])
        generator, ports = test.T @ generator @ trial, test.T @ ports @ trial
        grams, Q = trial.T @ grams @ trial / total[0, 0], Q @ trial
        return Block(generator, ports, span, grams, Q.T @ linear, Modes.of(generator)), Q, V @ test

    def join_work(self, side: Block, j: int, count: int) -> float:
        """The nominal seconds of a `join` on `count` functions."""
        rows = len(side.generator) * len(self.sites[j].generator)
        matrices = 2 * len(side.grams) + len(side.ports)
        resolvent = 1e-8 * rows**2 + 1.6e-11 * rows**3 if self.is_stiff else 0
        return 8e-4 + 9e-10 * matrices * rows * count**2 + resolvent

    def _relaxed(self, side: Block, site: Block, tests: np.ndarray) -> np.ndarray:
        """(σ − Aᵀ)⁻¹ `tests` within the joined block, for a σ midway between its time scales.

        A slow rate is a small difference of fast ones, so projecting A can turn it into growth.
        With these tests the resolvent is projected instead, in which fast functions count little.
        """
        identities = np.eye(len(side.generator)), np.eye(len(site.generator))
        terms = [(side.generator, identities[1]), (identities[0], site.generator)]
        lefts, rights = map(np.array, zip(*terms, *self.coupling(side, site), strict=True))
        shifted = np.tensordot(-lefts, rights, (0, 0)).swapaxes(1, 2).reshape(len(tests) + 1, -1)
        shifted[np.diag_indices_from(shifted)] += 1 / self.stiffness
        return np.linalg.solve(shifted[1:, 1:].T, tests)


def stiffness(rbm: "RBM") -> float:
    """The square root of the ratio between the longest and the shortest relaxation time."""
    speeds = np.sqrt(np.diag(rbm.Sigma)) / rbm.product_means
    return speeds.max() / speeds.min()


def joint_speeds(one: Block, other: Block) -> np.ndarray:
    """The speeds of the products of two blocks' functions."""
    return np.add.outer(one.speeds, other.speeds).ravel()


def leading(matrix: np.ndarray, count: int, cutoff: float) -> np.ndarray:
    """At most `count` left singular vectors, with singular values above `cutoff`."""
    U, sizes, _ = np.linalg.svd(matrix, full_matrices=False)
    return U[:, sizes > cutoff][:, :count]


def mix(weights: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """Linear combinations along the first axis."""
    flat = stack.reshape(len(stack), int(np.prod(stack.shape[1:])))
    return (weights @ flat).reshape(len(weights), *stack.shape[1:])


def with_constant(matrix: np.ndarray) -> np.ndarray:
    """diag(1, matrix)."""
    bordered = np.zeros(np.add(matrix.shape, 1))
    bordered[0, 0], bordered[1:, 1:] = 1, matrix
    return bordered
