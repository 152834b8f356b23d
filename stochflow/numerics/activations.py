"""The outputs of a two-layer network, and the gradient in its neurons, by compiled sums.

A neuron is (a, v), with k output weights first. An example is (e, z), where e has k entries.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics import autodiff
from stochflow.numerics.elementary import own_tanh
from stochflow.numerics.formulas import Formula, interpret, recorder
from stochflow.numerics.fusion.derivatives import matches
from stochflow.numerics.fusion.expressions import Node
from stochflow.numerics.pairwise import DOTS, STRIDE, Plan, Term, transform

COMPILED = ("tanh", "sigmoid", "relu")
Activation = str | Formula
_NONE = np.empty(0)


def outputs(
    activation: Activation, k: int, neurons: np.ndarray, w: np.ndarray, examples: np.ndarray
) -> np.ndarray:
    """Σ_j w_j a_j activation(v_j · z), `[R, n, k]`."""
    step, numbers = stage(neurons.dtype.type, activation, False)
    return _plan(step, k, neurons.shape[2], False)(neurons, w, examples, numbers)


def pulled_back(
    activation: Activation, k: int, neurons: np.ndarray, examples: np.ndarray
) -> np.ndarray:
    """The gradient of Σ a · e activation(v · z) over the examples, at each neuron."""
    step, numbers = stage(neurons.dtype.type, activation, True)
    ones = np.ones((1, examples.shape[1]), neurons.dtype)
    return _plan(step, k, neurons.shape[2], True)(examples, ones, neurons, numbers)


def recorded(owner: object, f: Callable[[Tensor], Tensor], real: type) -> Formula | None:
    """Any other activation, if the vector machine can run it."""

    def agrees(formula: Formula) -> bool:
        neurons = np.c_[np.ones(8), np.geomspace(0.01, 9, 8) * [1, -1, 1, -1, 1, -1, 1, -1]]
        neurons = neurons.astype(real)
        found = pulled_back(formula, 1, neurons[None], np.ones((1, 1, 2), real))[0]
        expected = torch.stack(autodiff.value_and_gradient(f, torch.tensor(neurons[:, 1])), -1)
        return matches(torch.from_numpy(found).to(expected), expected, expected)

    tapes = recorder(owner)
    return tapes.current(
        f, real, lambda: Formula(tapes.tape(real, 1), lambda z: f(z[..., 0])), agrees
    )


def stage(real: type, activation: Activation, backward: bool) -> tuple[Any, np.ndarray]:
    """The transform that applies the activation, and its numbers."""
    if isinstance(activation, str):
        return _activate(real, COMPILED.index(activation), backward), _NONE
    return interpret(real, 0, 0, False), activation.numbers(_activated, backward)


def _activated(f: Formula, backward: bool) -> list[Node]:
    return [f.value, f.slopes(f.value)[0] * f.entry(1)][: 1 + backward]


@functools.cache
def _plan(step: Any, k: int, d: int, backward: bool) -> Plan:
    forms = [Term(0, DOTS, k, d), Term(1, DOTS, 0, k)][: 1 + backward]
    pulls = [Term(0, DOTS, 0, k), Term(1, DOTS, k, d)][: 1 + backward]
    return Plan(forms, [step], pulls)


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
