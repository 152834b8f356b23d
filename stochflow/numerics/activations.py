"""The outputs of a two-layer network, and the gradient in its neurons, by compiled sums.

A neuron is (a, v), with k output weights first. An example is (e, z), where e has k entries.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stochflow.numerics.elementary import own_tanh
from stochflow.numerics.pairwise import DOTS, STRIDE, Plan, Term, transform

COMPILED = ("tanh", "sigmoid", "relu")
_NONE = np.empty(0)


def outputs(
    activation: str, k: int, neurons: np.ndarray, w: np.ndarray, examples: np.ndarray
) -> np.ndarray:
    """Σ_j w_j a_j activation(v_j · z), `[R, n, k]`."""
    plan = _plan(neurons.dtype.type, activation, k, neurons.shape[2], False)
    return plan(neurons, w, examples, _NONE)


def pulled_back(activation: str, k: int, neurons: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """The gradient of Σ a · e activation(v · z) over the examples, at each neuron."""
    plan = _plan(neurons.dtype.type, activation, k, neurons.shape[2], True)
    return plan(examples, np.ones((1, examples.shape[1]), neurons.dtype), neurons, _NONE)


@functools.cache
def _plan(real: type, activation: str, k: int, d: int, backward: bool) -> Plan:
    forms = [Term(0, DOTS, k, d), Term(1, DOTS, 0, k)][: 1 + backward]
    pulls = [Term(0, DOTS, 0, k), Term(1, DOTS, k, d)][: 1 + backward]
    return Plan(forms, [_activate(real, COMPILED.index(activation), backward)], pulls)


@transform
def _activate(real: Any, kind: int, backward: bool) -> Callable:
    """Activate matrix 0. On the way `backward`, also multiply matrix 1 by the slope."""
    zero, one = real(0), real(1)
    # The sigmoid is (1 + tanh(z/2)) / 2.
    scale, shift = (real(0.5), real(0.5)) if kind == 1 else (one, zero)

    def apply(m: Any, entries: int, numbers: Any) -> None:
        for i in range(entries):
            if kind == 2:
                m[i], slope = (zero, zero) if m[i] <= 0 else (m[i], one)
            else:
                h = own_tanh(scale * m[i])
                m[i], slope = shift + scale * h, scale * scale * (one - h * h)
            if backward:
                m[STRIDE + i] *= slope

    return apply
