"""Every kind of graph as Triton kernels, against torch on the CPU."""

import math

import pytest
import torch

from tests.compiler.gpu.support import evaluated
from tests.compiler.operations import OPERATIONS, gaps, matrix, points
from tests.compiler.support import gradient
from tests.support import close


@pytest.mark.parametrize("k", range(len(OPERATIONS)))
@pytest.mark.parametrize(("replicas", "n", "d"), [(None, 37, 3), (2, 5, 13)])
def test_each_operation_and_its_gradient(k, replicas, n, d):
    def both(x):
        return OPERATIONS[k](x) + gradient(lambda z: OPERATIONS[k](z).sin())(x)

    x = points(1, replicas, n, d)
    close(evaluated(both, x, replicas=replicas), both(x), 1e-11)
