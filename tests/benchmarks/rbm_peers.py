"""What a researcher would write in place of the solvers: plain simulations with time averages.

Both step the free motion, draw each coordinate's bridge minimum, and solve for the pushes.
"""

import time

import numba
import numpy as np

from stochflow_rbm.reflection import push
from stochflow_rbm.solvers.simulation.times import Times

BATCHES = 50


@numba.njit(fastmath=True)
def _path(z, drift, shocks, pushes, rng, states, thinning):
    d, variance = len(z), (shocks**2).sum(0)
    move, lowest, q, w, y = np.empty(d), np.empty(d), np.empty(d), np.empty(d), np.empty(d)
    for n in range(len(states) * thinning):
        for j in range(d):
            move[j] = drift[j]
        for k in range(d):
            normal = rng.standard_normal()
            for j in range(d):
                move[j] += normal * shocks[k, j]
        for j in range(d):
            span = np.sqrt(move[j] ** 2 + 2 * variance[j] * rng.standard_exponential())
            lowest[j] = (move[j] - span) / 2
            q[j] = z[j] + lowest[j]
        push(q, pushes, w, y)
        for j in range(d):
            z[j] = states[n // thinning, j] = max(w[j], 0.0) + move[j] - lowest[j]


def compiled_seconds(rbm, means):
    """The seconds that one compiled path needs for a relative standard error of 1, in the worst
    mean and in the tail of the sum at P = 0.01. For an error ε, divide by ε².

    The step is a tenth of the fastest time scale. Its bias, of some percent, is not counted. Where
    that step is too slow to measure the variance, a longer one measures it.
    """
    times, rng, d = Times.of(rbm, means), np.random.default_rng(0), rbm.dimension
    states, thinning, step = np.empty((110_000, d)), max(4, 200 // d), 0.1 * times.quick.min()
    used = max(step, 2000 * times.slow / (len(states) * thinning))
    model = rbm.mu * used, np.ascontiguousarray(rbm.volatility.T * used**0.5), rbm.R.T.copy()
    z = means.copy()
    _path(z, *model, rng, states[:1], 1)
    began = time.process_time()
    _path(z, *model, rng, states, thinning)
    seconds = (time.process_time() - began) * used / step / 1.1
    states = states[10_000:]
    rare = states.sum(1) > np.quantile(states.sum(1), 0.99)
    batches = np.c_[states, rare].reshape(BATCHES, -1, d + 1).mean(1)
    variances = batches.var(0, ddof=1) / BATCHES / (batches.mean(0) + 1e-300) ** 2
    return seconds * variances[:-1].max(), seconds * variances[-1]


def numpy_means(rbm, step, paths, warm_up, steps):
    """Each path's time average, by NumPy in single precision."""
    rng, shape = np.random.Generator(np.random.SFC64(0)), (paths, rbm.dimension)
    drift, shocks = np.float32(rbm.mu * step), np.float32(rbm.volatility.T * step**0.5)
    pushes, depth = np.float32(rbm.R / np.diag(rbm.R)).T, np.float32(2 * step * np.diag(rbm.Sigma))
    z, total = np.zeros(shape, "f4"), np.zeros(shape)
    for n in range(warm_up + steps):
        move = drift + rng.standard_normal(shape, "f4") @ shocks
        q = z + (move - np.sqrt(move**2 + depth * rng.standard_exponential(shape, "f4"))) / 2
        y = np.maximum(-q, 0)
        for _ in range(3 * (rbm.dimension > 1)):
            y = np.maximum(y - q - y @ pushes, 0)
        z += move + y @ pushes
        if n >= warm_up:
            total += z
    return total / steps


def numpy_seconds(rbm, means):
    """ε ↦ the seconds that `numpy_means` needs for a root mean square relative error ε.

    It is projected from the measured cost, variance and bias, at the best step for each ε. The
    bias is taken to fall like the step, and the warm-up to cost nothing.
    """
    step, paths, warm_up, steps = 0.05, 8192 // rbm.dimension, 400, 2000
    began = time.process_time()
    errors = numpy_means(rbm, step, paths, warm_up, steps) / means - 1
    seconds = (time.process_time() - began) * steps / (warm_up + steps)
    variance = errors.var(0).mean() / paths
    bias = np.sqrt(max((errors.mean(0) ** 2).mean() - variance, 0)) * (rbm.dimension > 1)

    def needed(error):
        ratio = min(error / (3**0.5 * bias + 1e-300), 10)
        return seconds / ratio * variance / (error**2 - (ratio * bias) ** 2)

    return needed
