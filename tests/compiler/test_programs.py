"""Random compositions of torch's operations, and their gradients, against torch itself."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as nn

import stochflow as sf
from tests.compiler.support import gradient, program
from tests.support import close, seeds


def matrix(rows, columns):
    return torch.linspace(-1, 2, rows * columns, dtype=torch.float64).view(rows, columns).sin()


def in_place(x):
    total = torch.zeros_like(x)
    total += x
    total[..., 0] *= 2
    total[..., 1::2] -= x[..., :1]
    return total


def through_a_reshape(x):
    y = x.clone(memory_format=torch.contiguous_format)
    y.flatten(-2)[..., 1::3] = 0.5
    return y


def masked(x):
    y = x.clone()
    y[y > 0.5] = 0.25
    return y


def gaps(x):
    return x[..., :, None, :] - x[..., None, :, :]


def layers(x):
    return torch.tanh(x @ matrix(x.shape[-1], 17)) @ matrix(17, x.shape[-1])


def likelihood(x):
    logits = x @ matrix(x.shape[-1], 29)
    law = torch.distributions.Bernoulli(logits=logits, validate_args=False)
    return x + law.log_prob((matrix(1, 29)[0] > 0).double()).mean(-1, keepdim=True)


def covariance(x):
    centred = x - x.mean(-2, keepdim=True)
    return x @ (centred.mT @ centred) / x.shape[-2]


def triangular(x):
    lower = matrix(d := x.shape[-1], d).tril(-1) / d + torch.eye(d)
    return torch.linalg.solve_triangular(lower, x.mT, upper=False).mT


def whitened(x):
    z = x.tanh()
    spread = z.mT @ z / x.shape[-2] + torch.eye(x.shape[-1])
    return x @ torch.linalg.cholesky(spread) + x @ torch.linalg.cholesky(spread, upper=True)


def normalised(x):
    weight = matrix(1, x.shape[-1])[0]
    return nn.layer_norm(x, x.shape[-1:], weight, -weight, 0.1) + nn.layer_norm(
        x, x.shape[-2:], eps=1
    )


# Each maps [..., N, d] to the same shape.
OPERATIONS = [
    *(torch.sin, torch.tanh, torch.sigmoid, torch.erf, torch.atan, nn.softplus, nn.gelu),
    *(in_place, through_a_reshape, masked, layers, likelihood, covariance, triangular),
    *(whitened, normalised),
    lambda x: x * x / (1 + x.abs()),
    lambda x: (1 + x * x).log() - (-x * x).exp(),
    lambda x: torch.where(x > 0.1, x, 0.3 * x).clamp(-2, 3),
    lambda x: x.roll(1, -1) - x.flip(-1),
    lambda x: x.roll(-2, -2) + x.flip(-2),
    lambda x: torch.cat([x[..., 1:], x[..., :1] * 2], -1),
    lambda x: torch.stack([column * k for k, column in enumerate(x.unbind(-1), 1)], -1) / 9,
    lambda x: nn.pad(x, (1, 1))[..., 2:] + x,
    lambda x: x.cumsum(-1) / 4,
    lambda x: x * x[..., :3].prod(-1, keepdim=True),
    lambda x: x.softmax(-1) + x.log_softmax(-2),
    lambda x: x - x.logsumexp(-1, keepdim=True),
    lambda x: x / (1 + x.norm(dim=-1, keepdim=True)),
    lambda x: x - x.mean(-2, keepdim=True) * x.var(-2, keepdim=True, correction=0),
    lambda x: x + x.amax(-2, keepdim=True) - x.min(-1, keepdim=True).values,
    lambda x: x + x.sum() / x.numel(),
    lambda x: x / len(x),
    lambda x: x + x[..., :1, :] * x[..., -1:],
    lambda x: x[..., torch.arange(x.shape[-1]) * 5 % x.shape[-1]],
    lambda x: x.gather(-1, x.argmax(-1, keepdim=True)) - x,
    lambda x: x.flatten(-2).roll(1, -1).view(x.shape),
    lambda x: x.mT.reshape(x.shape),
    lambda x: x.sort(-2).values + x,
    lambda x: torch.einsum("...ni,ij,...nj->...n", x, matrix(*x.shape[-1:] * 2), x)[..., None] - x,
    lambda x: (torch.diag_embed(x) + x[..., None]).diagonal(0, -2, -1),
    lambda x: (gaps(x) * (-gaps(x).square().sum(-1, keepdim=True)).exp()).mean(-2),
    lambda x: (-torch.cdist(x, x + 1, 2, "donot_use_mm_for_euclid_dist")).softmax(-1) @ x,
]
programs = st.lists(st.sampled_from(range(len(OPERATIONS))), min_size=1, max_size=4)
shapes = st.tuples(st.sampled_from([None, None, 2, 13]), st.sampled_from([1, 5, 13, 37]))


def composed(indices):
    def f(x):
        first = x
        for k in indices:
            x = OPERATIONS[k](x)
        return x + 0.5 * first

    return f


def points(seed, replicas, n, d):
    shape = (n, d) if replicas is None else (replicas, n, d)
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("k", range(len(OPERATIONS)))
@pytest.mark.parametrize(("replicas", "n", "d"), [(None, 37, 3), (2, 20, 14)])
def test_each_operation_and_its_gradient(k, replicas, n, d):
    def both(x):
        return OPERATIONS[k](x) + gradient(lambda z: OPERATIONS[k](z).sin())(x)

    compiled, x = (
        program(both, points(0, replicas, n, d), replicas=replicas),
        points(1, replicas, n, d),
    )
    close(compiled([x])[0], both(x), 1e-11)


def test_a_matrix_that_is_no_longer_definite_is_left_to_torch():
    def root(x):
        return x @ torch.linalg.cholesky(torch.eye(2) + x.mean(0).diag_embed())

    compiled = program(root, x := points(0, None, 40, 2))
    close(compiled([x])[0], root(x))
    assert not compiled.calls and compiled([x - 3]) is None


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize(("n", "d"), [(64, 10), (301, 6)])
def test_a_loop_that_is_cut_at_its_functions_gives_the_same_sums(n, d, dtype):
    def force(x):
        r = (gaps(x).square().sum(-1, keepdim=True) + 0.1).sqrt()
        height = (torch.where(r < 3, r.log(), r.cos()) - r).exp() * r
        return (
            (height * gaps(x) / r).sum(-2) + height.amax(-2) + (-(torch.cdist(x, x) ** 2)).exp() @ x
        )

    x, y = (points(seed, None, n, d).to(dtype) for seed in (0, 1))
    close(program(force, x)([y])[0], force(y), 1e-12 if dtype is torch.float64 else 1e-4)


@settings(max_examples=120)
@given(programs, shapes, st.sampled_from([1, 2, 5, 13]), st.booleans(), seeds)
def test_a_random_program_is_torchs_also_at_extreme_values(indices, shape, d, differentiate, seed):
    f = gradient(composed(indices)) if differentiate else composed(indices)
    compiled = program(f, points(seed, *shape, d), replicas=shape[0])
    x = points(seed + 1, *shape, d)
    if (found := compiled([x])) is not None:
        close(found[0], f(x), 1e-9, atol=1e-12)
    for extreme in () if differentiate else (math.nan, math.inf, -math.inf, 1e150):
        x[..., 0, 0] = extreme
        if (found := compiled([x])) is not None:
            finite = f(x).isfinite()
            assert torch.equal(found[0].isfinite(), finite)
            is_stable = finite & (abs(f(x * (1 + 1e-15)) - f(x)) < 1e-9 * abs(f(x)))
            assert torch.allclose(found[0][is_stable], f(x)[is_stable], 1e-6, 1e-9)


@given(programs, st.sampled_from([2, 13]), st.sampled_from(["float64", "float32"]))
def test_a_run_of_a_random_drift_is_torchs_far_from_its_start(indices, d, dtype):
    def f(x):
        return composed(indices)(x.double()).to(x.dtype)

    dynamics = sf.dynamics.McKeanVlasov(lambda t, x, mu: 0.01 * f(x).tanh() + 30 * t - x, 0.1)
    options = {"particles": 19, "dimension": d, "dt": 0.1, "steps": 30, "check_step": False}
    experiment = sf.Experiment(dynamics, sf.laws.Normal(), seed=1, dtype=dtype, **options)
    result, plain = experiment.run(), experiment.replace(compiled=False).run()
    assert result.routes["step"].startswith("compiled")
    close(result.final.points, plain.final.points, 1e-9 if dtype == "float64" else 1e-3)


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, slope):
        return slope.clamp(-3, 3)


def without_gradient(x):
    with torch.no_grad():
        wall = (x - 2.5).relu()
    return wall * x - x


def hooked(x):
    x = x * 1
    if x.requires_grad:
        x.register_hook(lambda slope: slope.clamp(-3, 3))
    return -x * x / 2


@pytest.mark.parametrize("f", [without_gradient, hooked, lambda x: -(Clipped.apply(x) ** 2) / 2])
def test_autograds_special_cases_count_even_if_they_are_idle_at_the_start(f):
    start = expected = torch.ones(32, 1, dtype=torch.float64)
    for _ in range(300):
        expected = expected - 0.01 * gradient(f)(expected)
    dynamics = sf.dynamics.MeanFieldLangevin(sf.functionals.Potential(f), 0.0)
    close(
        sf.Experiment(dynamics, start, dt=0.01, steps=300, check_step=False).run().final.points,
        expected,
    )
