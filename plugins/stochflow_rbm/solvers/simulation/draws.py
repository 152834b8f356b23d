"""Random numbers in single precision, by SplitMix64 (Steele, Lea and Flood 2014).

A simulation needs two for each coordinate and step, and these cost a third of a nanosecond.
Each function fills an array of even length from a `key`, and returns the next key.
"""

import numpy as np

from stochflow.jit import inline, serial
from stochflow_rbm.solvers.simulation.elementary import half_circle32, log32

_GAP = np.uint64(0x9E3779B97F4A7C15)


@inline
def _words(key: np.uint64) -> tuple[np.int32, np.int32]:
    bits = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return np.int32(bits >> np.uint64(32)), np.int32(bits)


@inline
def _exponential(word: np.int32) -> np.float32:
    uniform = (np.float32(np.int32(word & 0x7FFFFFFF)) + np.float32(0.5)) * np.float32(2.0**-31)
    return -log32(uniform)


@serial
def fill_exponential(key: np.uint64, out: np.ndarray) -> np.uint64:
    first, second = out[: len(out) // 2], out[len(out) // 2 :]
    for i in range(len(first)):
        key += _GAP
        high, low = _words(key)
        first[i], second[i] = _exponential(high), _exponential(low)
    return key


@serial
def fill_normal(key: np.uint64, out: np.ndarray) -> np.uint64:
    first, second = out[: len(out) // 2], out[len(out) // 2 :]
    for i in range(len(first)):
        key += _GAP
        high, low = _words(key)
        radius = np.sqrt(np.float32(2) * _exponential(high))
        radius = -radius if high < 0 else radius
        cosine, sine = half_circle32(np.float32(low) * np.float32(2.0**-32))
        first[i], second[i] = radius * cosine, radius * sine
    return key
