"""The gradient of a network with one output, in a single pass over its examples.

An example's error needs all neurons. While they are few, its activations can wait in the cache for
that error, and need not be computed a second time.
"""

import math
from typing import Any

import numba
import numpy as np
import torch

from stochflow.jit import serial
from stochflow.numerics.compiled import PARALLEL_NANOSECONDS, Loop, aligned, share
from stochflow.numerics.multiply import add_dots, dots
from stochflow.numerics.pairwise import STRIDE, call

MAX_NEURONS = 2**14
_EXAMPLES, _NEURONS = 32, 128  # in a block


def single_pass(
    step: Any,
    numbers: np.ndarray,
    neurons: np.ndarray,
    w: np.ndarray,
    examples: np.ndarray,
    logistic: bool,
) -> np.ndarray:
    """The gradient `[R, N, D]` of the first variation of the mean squared or `logistic` loss.

    A neuron is (a, v) and an example (label, z). The transform `step` activates matrix 0, and
    multiplies matrix 1 by the slope.
    """
    replicas, n, d = neurons.shape
    cost = replicas * n * examples.shape[1] * (0.7 + 0.04 * d)
    layers = torch.get_num_threads() if cost > PARALLEL_NANOSECONDS else 1
    out, across = np.zeros((layers, replicas, d, n)), np.ascontiguousarray(neurons.mT)
    _passes(cost, step.address, numbers, across, w * neurons[..., 0], examples, logistic, out)
    total = out[0] if layers == 1 else out.sum(0)
    total[:, 1:] *= across[:, :1]
    return np.ascontiguousarray(total.mT, neurons.dtype)


@serial
def _part(
    address: int,
    numbers: np.ndarray,
    neurons: np.ndarray,
    loads: np.ndarray,
    examples: np.ndarray,
    logistic: bool,
    count: int,
    out: np.ndarray,
) -> None:
    d, n = neurons.shape
    blocks = aligned(-(-n // _NEURONS) * 2 * STRIDE, neurons).reshape(-1, 2, STRIDE)
    errors, pulls = np.empty((_EXAMPLES, 1)), np.empty((_EXAMPLES, d), neurons.dtype)
    for start in range(0, len(examples), _EXAMPLES):
        z = examples[start : start + _EXAMPLES]
        m = len(z)
        errors[:] = 0
        for b in range(len(blocks)):
            j, end = b * _NEURONS, min(n, (b + 1) * _NEURONS)
            hidden, slopes = blocks[b, 0, : m * (end - j)].reshape(m, end - j), blocks[b, 1]
            dots((z[:, 1:], neurons[1:, j:end], hidden))
            for k in range(hidden.size):
                slopes[k] = 1
            call(address, hidden.ctypes.data, hidden.size, numbers.ctypes.data)
            add_dots((hidden, loads[j:end].reshape(-1, 1), errors[:m]))
        for i in range(m):
            f, label = errors[i, 0], z[i, 0]
            error = 1 / (1 + math.exp(-f)) - max(label, 0) if logistic else f - label
            pulls[i, 0] = error / count
            for k in range(1, d):
                pulls[i, k] = pulls[i, 0] * z[i, k]
        for b in range(len(blocks)):
            j, end = b * _NEURONS, min(n, (b + 1) * _NEURONS)
            for k, (first, last) in enumerate(((0, 1), (1, d))):
                matrix = blocks[b, k, : m * (end - j)].reshape(m, end - j)
                add_dots((pulls[:m, first:last].T, matrix, out[first:last, j:end]))


@Loop
def _passes(
    threads: int,
    address: int,
    numbers: np.ndarray,
    neurons: np.ndarray,
    loads: np.ndarray,
    examples: np.ndarray,
    logistic: bool,
    out: np.ndarray,
) -> None:
    count = examples.shape[1]
    for layer in numba.prange(len(out)):
        first, last = share(count, layer, len(out))
        for r in range(len(neurons)):
            some = examples[r, first:last]
            _part(address, numbers, neurons[r], loads[r], some, logistic, count, out[layer, r])
