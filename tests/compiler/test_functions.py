"""Every elementwise function against torch, from the subnormals to infinity."""

import math

import pytest
import torch
from torch.nn import functional as nn

from tests.compiler.support import gradient, program

SIZES = [1e-30, 1e-9, 1e-3, 0.3, 0.5, 1, 1.5, 2, 3, 7.9, 8.1, 19, 30, 80, 700, 1e5, 1e30]
SPECIAL = [0, -0.0, math.inf, -math.inf, math.nan, *SIZES, *(-size for size in SIZES)]

UNARY = """
    abs neg sign sqrt rsqrt reciprocal square exp exp2 expm1 log log2 log10 log1p sin cos tan asin
    acos atan sinh cosh tanh asinh atanh sigmoid erf erfc lgamma digamma floor ceil trunc round frac
    relu nan_to_num
"""
ACTIVATIONS = "softplus logsigmoid elu silu gelu leaky_relu hardtanh"
BINARY = """
    add sub mul div pow maximum minimum fmod remainder floor_divide atan2 hypot logaddexp xlogy
    copysign
"""
FUNCTIONS = {name: getattr(torch, name) for name in UNARY.split()}
FUNCTIONS |= {name: getattr(nn, name) for name in ACTIVATIONS.split()}
FUNCTIONS |= {f"power {p}": lambda x, p=p: x**p for p in (-2, -0.5, 0, 1.5, 3, 0.37)}
precisions = pytest.mark.parametrize("dtype", [torch.float64, torch.float32])


def agrees_wherever_it_holds(f, *columns):
    """A program may give up on an extreme value. It must not give up on ordinary ones."""
    compiled = program(f, *(column[:1] for column in columns))
    expected = f(*(column.double() for column in columns)).to(columns[0].dtype)
    info, given_up = torch.finfo(expected.dtype), 0
    for k, exact in enumerate(expected.tolist()):
        row = [column[k : k + 1] for column in columns]
        if (found := compiled(row)) is None:
            given_up += all(1e-3 <= x.item() <= 100 for x in row)
            continue
        value, plain = found[0].item(), f(*row).item()
        size = max(abs(x.nan_to_num(0, 0, 0).item()) for x in row)
        slack = (
            info.eps * (100 + min(8 * size, 8000)) * (abs(exact) + min(size, 1)) + 100 * info.tiny
        )
        is_torchs = value == plain or (math.isnan(value) and math.isnan(plain))
        assert is_torchs or value == exact or abs(value - exact) <= slack, (row, value, exact)
    assert given_up == 0


@precisions
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_one_number(name, dtype):
    x = torch.cat([torch.tensor(SPECIAL), torch.linspace(-6, 6, 97) * 1.01]).to(dtype)
    agrees_wherever_it_holds(FUNCTIONS[name], x)


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"digamma"}))
def test_its_derivative(name):
    x = torch.linspace(-6, 6, 97, dtype=torch.float64) * 1.01
    agrees_wherever_it_holds(gradient(FUNCTIONS[name]), x)


@precisions
@pytest.mark.parametrize("name", BINARY.split())
def test_a_function_of_two_numbers(name, dtype):
    values = torch.tensor([0, math.inf, -math.inf, math.nan, 1, -1, 2, -3, 0.3, -7.7, 1e-9, 1e9])
    agrees_wherever_it_holds(
        getattr(torch, name), *torch.cartesian_prod(values, values).to(dtype).T
    )
