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


def two_layers(x):
    return torch.tanh(x @ matrix(x, x.shape[-1], 150)) @ matrix(x, 150, x.shape[-1])


def attention(x):
    return (x @ x.mT / 9).softmax(-1) @ x


def layers_for_each_pair(x):
    hidden = torch.tanh(gaps(x) @ matrix(x, x.shape[-1], 13))
    return torch.tanh(hidden @ matrix(x, 13, 14)).sum((-1, -2))


def long_totals(x):
    hidden = torch.tanh(x @ matrix(x, x.shape[-1], 45))
    return hidden.sum(-2) + hidden.amax(-2)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize(
    ("f", "n", "d"),
    [
        (two_layers, 40, 18),
        (attention, 70, 17),
        (layers_for_each_pair, 33, 2),
        (long_totals, 50, 3),
    ],
)
def test_products_and_tables_across_the_threads(f, n, d, dtype, monkeypatch):
    monkeypatch.setattr("stochflow.compiler.gpu.launches.MAX_PROGRAMS", 2)  # several tiles each
    x = points(1, None, n, d)
    close(evaluated(f, x.to(dtype)), f(x), 200 * torch.finfo(dtype).eps)


FUNCTIONS = "exp expm1 log log1p sqrt rsqrt sin cos tanh atan erf erfc lgamma round trunc ceil"


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_the_elementary_functions_also_at_nan_and_infinity(dtype):
    def table(x):
        columns = [getattr(torch, name)(x) for name in FUNCTIONS.split()[:6]]
        ordinary = x.nan_to_num(1, 1, 1).abs() + 0.25
        columns += [getattr(torch, name)(ordinary) for name in FUNCTIONS.split()[6:]]
        return torch.cat([*columns, ordinary**x, x.remainder(0.75), x.copysign(-x)], -1)

    x = torch.tensor([math.nan, math.inf, -math.inf, 0, *torch.linspace(-9, 9, 73)], dtype=dtype)
    tolerance = 60 * torch.finfo(dtype).eps
    found, expected = evaluated(table, x[:, None]), table(x[:, None])
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def test_a_nan_reaches_a_maximum_over_particles():
    x = points(0, None, 300, 2)
    x[200, 0] = math.nan
    assert evaluated(lambda x: x.amax(0), x).isnan().tolist() == [True, False]


def test_a_kernel_gives_up_on_a_value_beyond_its_formula():
    x = points(0, None, 300, 1)
    assert evaluated(torch.sin, x) is not None
    x[299] = 1e20
    assert evaluated(torch.sin, x) is None
