"""Random compositions of torch's operations, and their gradients, against torch itself."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stochflow as sf
from tests.compiler.operations import OPERATIONS, composed, gaps, points
from tests.compiler.support import gradient, program
from tests.support import close, seeds

programs = st.lists(st.sampled_from(range(len(OPERATIONS))), min_size=1, max_size=4)
shapes = st.tuples(st.sampled_from([None, None, 2, 13]), st.sampled_from([1, 5, 13, 37]))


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


def test_torch_can_be_called_on_an_array_too_large_to_compute_while_recording():
    def f(x):
        return (2 * x).sort(0).values

    x = points(0, None, 70_000, 1)
    close(program(f, x)([x])[0], f(x))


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
