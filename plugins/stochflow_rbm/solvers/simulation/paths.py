"""The compiled loop. Levels 0, 1 and 2 follow one Brownian path with steps h, 4h and 16h.

`LANES` independent paths lie side by side on the last axis, in single precision, so that every
loop vectorises.
"""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from stochflow.jit import inline, serial
from stochflow_rbm.reflection import push
from stochflow_rbm.solvers.simulation.draws import fill_exponential, fill_normal
from stochflow_rbm.solvers.simulation.lanes import LANES, ROWS, Sparse, aligned, multiply

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

RATIO = 4
LEVELS = 3
STRIDE = RATIO ** (LEVELS - 1)

NOISE, PUSHED, TOTAL, MARTINGALE, SLACK = range(LEVELS, LEVELS + 5)
FIELDS = SLACK + LEVELS
"""What a stride leaves after z at each level. Of level 0: the Brownian increment, the push in the
last step, the sum of z over the steps, and that of the martingale part of the change in z². Then
∫ z dY at each level, which is zero for the true process."""

_ZERO, _HALF, _TWO = np.float32(0), np.float32(0.5), np.float32(2)
_SETTLED, _ROUNDING = np.float32(1e-3), np.float32(1e-6)
_SWEEPS = 40


class Scheme(NamedTuple):
    """One step of the model, with each Z_j in a `unit` that it moves in a step, and R_jj = 1.

    The pushes of the other faces on Z_j are spread over the step at their mean rate, `carried`:
    it counts as part of the `drift` while the minimum is drawn, and only the rest comes at once.
    So a step of any length keeps the marginals of a product form nearly right.
    """

    unit: np.ndarray
    shocks: Sparse
    R: Sparse
    pushes: np.ndarray  # Rᵀ
    drift: np.ndarray  # this and the next two are `[d · LANES]`
    carried: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, rbm: "RBM", step: float) -> Self:
        variance, pushes = step * np.diag(rbm.Sigma), step * rbm.R * rbm.push_rates
        unit = np.where(variance > 0, np.sqrt(variance), abs(pushes).sum(1))
        shocks = np.linalg.qr(np.sqrt(step) * rbm.volatility.T / unit).R.T  # triangular
        pushes /= unit[:, None]
        own = np.diag(pushes)
        R, vectors = pushes / own, np.array([-own, pushes.sum(1) - own, variance > 0], "f4")
        sparse = Sparse.of(shocks * (abs(shocks) > 1e-9)), Sparse.of(R)
        return cls(unit, *sparse, R.T.copy(), *vectors.repeat(LANES, 1))


@serial
def advance(z: np.ndarray, scheme: Scheme, key: np.uint64, out: np.ndarray) -> None:
    """Move z, `[LEVELS, d · LANES]`, by n strides of 16h, and fill `out`, `[n, FIELDS, d · LANES]`.

    `key` is a random number, from which all others follow.
    """
    size, padded = z.shape[1], z.shape[1] + ROWS * LANES
    normals, kicks = aligned(size), aligned(LEVELS * padded).reshape(LEVELS, padded)
    depths, rise, q = aligned(size), aligned(size), aligned(size)
    w, y = aligned(padded), aligned(size)
    for n in range(len(out)):
        stride = out[n]
        stride[LEVELS:] = 0
        for step in range(1, STRIDE + 1):
            key = fill_normal(key, normals)
            multiply(scheme.shocks, normals, kicks[0])
            _tally(z[0], kicks[0], scheme.variance, stride[TOTAL], stride[MARTINGALE])
            for level in range(1 + (step % RATIO == 0) + (step == STRIDE)):  # those that step now
                state, kick = z[level], kicks[level]
                key = fill_exponential(key, depths)
                _bridge(scheme, np.float32(RATIO**level), state, kick, depths, q, rise)
                if not _sweep(q, scheme.R, w, y):
                    _finish(q, scheme.pushes, w, y)
                longer = kicks[level + 1] if level + 1 < LEVELS else stride[NOISE]
                slack = stride[SLACK + level]
                for i in range(size):
                    end = w[i] + rise[i]
                    slack[i] += _HALF * y[i] * (state[i] + end + kick[i])
                    state[i] = end
                for i in range(size):
                    longer[i] += kick[i]
                    kick[i] = _ZERO
                if step == STRIDE:
                    for i in range(size):
                        stride[level, i] = max(state[i], _ZERO)
                    if level == 0:
                        for i in range(size):
                            stride[PUSHED, i] = y[i]


@serial
def _tally(
    z: np.ndarray, kick: np.ndarray, variance: np.ndarray, total: np.ndarray, square: np.ndarray
) -> None:
    for i in range(len(z)):
        total[i] += z[i]
        square[i] += (_TWO * z[i] + kick[i]) * kick[i] - variance[i]


@serial
def _bridge(
    scheme: Scheme,
    length: np.float32,
    z: np.ndarray,
    kick: np.ndarray,
    depths: np.ndarray,
    q: np.ndarray,
    rise: np.ndarray,
) -> None:
    """The lowest point q of the free motion in a step, and its rise from there to the end.

    The minima of correlated coordinates are drawn apart, which adds to the bias. So each level
    draws its own: with the finest level's, that part would not show in their differences.
    """
    drift, carried, variance = scheme.drift, scheme.carried, scheme.variance
    for i in range(len(z)):
        move = length * drift[i] + kick[i]
        span = np.sqrt(move * move + _TWO * length * variance[i] * depths[i])
        q[i], rise[i] = z[i] + (_HALF * (move - span) - length * carried[i]), _HALF * (move + span)


@inline
def _unsettled(w: np.float32, y: np.float32) -> np.int32:
    return np.int32(not abs(min(y, w)) - _ROUNDING * y <= _SETTLED)


@serial
def _sweep(q: np.ndarray, R: Sparse, w: np.ndarray, y: np.ndarray) -> bool:
    """`push` in all lanes by Jacobi sweeps, and whether they settled.

    w = q + R y holds to rounding even where w is a trifle below zero, so no drift is lost.
    """
    for i in range(len(q)):
        y[i] = max(-q[i], _ZERO)
    for sweep in range(_SWEEPS):
        if sweep:
            for i in range(len(q)):
                y[i] = max(y[i] - w[i], _ZERO)
        multiply(R, y, w)
        left = np.int32(0)
        for i in range(len(q)):
            w[i] += q[i]
            left = np.int32(left | _unsettled(w[i], y[i]))
        if not left:
            return True
    return False


@serial
def _finish(q: np.ndarray, pushes: np.ndarray, w: np.ndarray, y: np.ndarray) -> None:
    """`push` itself, in each lane that the sweeps left unsettled."""
    one = np.empty((3, len(pushes)))
    for lane in range(LANES):
        left = 0
        for j in range(len(pushes)):
            one[0, j] = q[j * LANES + lane]
            left |= _unsettled(w[j * LANES + lane], y[j * LANES + lane])
        if left:
            push(one[0], pushes, one[1], one[2])
            for j in range(len(pushes)):
                w[j * LANES + lane], y[j * LANES + lane] = one[1, j], one[2, j]
