import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import stochflow as sf
from stochflow.numerics import elementary
from stochflow.numerics.philox import draw, draw_plain, philox
from tests.support import close, within_errors

DTYPES = [torch.float64, torch.float32]


def noise(seed=0, shape=(1000, 1), dtype=torch.float64, **options):
    return sf.Noise(seed, torch.empty(shape, dtype=dtype), **options)


def test_philox_gives_the_known_answers_of_random123():
    assert philox(0, 0, 0, 0, 0, 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox(*[0xFFFFFFFF] * 6) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)


@given(
    st.integers(0, 2**64 - 1),
    st.integers(1, 1200),
    st.integers(0, 2**31),
    st.booleans(),
    st.sampled_from(DTYPES),
)
def test_compiled_numbers_are_the_plain_ones(seed, size, step, normal, dtype):
    arguments = (
        seed,
        5,
        range(step, step + 2),
        range(1, 4),
        size,
        normal,
        torch.empty(0, dtype=dtype),
    )
    close(draw(*arguments), draw_plain(*arguments), 1e-13 if dtype == torch.float64 else 1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_draws_have_their_law_and_its_tails(dtype):
    source = noise(shape=(400_000, 1), dtype=dtype)
    z, u = source.normal()[:, 0].double(), source.uniform().double()
    assert stats.kstest(z, "norm").pvalue > 1e-3
    assert stats.kstest(u, "uniform").pvalue > 1e-3
    assert within_errors(z**4, 3)
    assert within_errors((z.abs() > 3.5).double(), 2 * stats.norm.sf(3.5))
    assert u.min() > 0 and u.max() < 1


def test_particles_replicas_steps_streams_and_seeds_are_independent():
    source = noise(1, (2, 20_001, 1))
    first = source.normal()
    columns = [
        first[0, 1:],
        first[0, :-1],
        first[1, 1:],
        source.normal("other")[0, 1:],
        source.increment()[0, 1:],
    ]
    columns += [source.uniform()[0, 1:, None], noise(2**32 + 1, (20_001, 1)).normal()[1:]]
    source.step = 1
    matrix = torch.cat([*columns, source.normal()[0, 1:]], 1)
    for values in (matrix, matrix.square()):
        assert (values.T.corrcoef() - torch.eye(8)).abs().max() < 4.5 / math.sqrt(20_000)


def test_a_number_does_not_depend_on_what_else_is_drawn():
    whole, part = noise(shape=(5, 101, 3)), noise(shape=(2, 7, 3), first_replica=3)
    for whole.step in range(40):
        numbers = whole.normal()
    part.step = 39
    assert torch.equal(part.normal(), numbers[3:, :7])


def test_a_coarse_step_sums_the_fine_path():
    fine, coarse = noise(dt=0.25), noise(dt=1.0, substeps=4)
    position, area = 0, 0
    for fine.step in range(4):
        area, position = area + 0.25 * position + fine.integral(), position + fine.increment()
    close(coarse.increment(), position)
    close(coarse.integral(), area)


def test_the_integral_of_the_path_has_its_joint_law():
    source = noise(shape=(100_000, 1), dt=2.0)
    assert within_errors(source.integral() ** 2, 8 / 3)
    assert within_errors(source.integral() * source.increment(), 2)


@given(st.floats(-0.25, 0.25), st.floats(1e-300, 1e300), st.floats(0, 590))
def test_elementary_functions_match_the_c_library(turns, positive, exponent):
    angle = 2 * math.pi * turns
    assert np.allclose(
        elementary.half_circle(2 * turns), (math.cos(angle), math.sin(angle)), rtol=0, atol=3e-15
    )
    assert math.isclose(elementary.log(positive), math.log(positive), rel_tol=2e-15)
    assert math.isclose(elementary.decay(exponent), math.exp(-exponent), rel_tol=2e-15)
