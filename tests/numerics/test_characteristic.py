import math

import pytest
import torch

from stochflow.numerics.characteristic import plain_wave_sums, wave_sums
from tests.support import close, cloud


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
@pytest.mark.parametrize(("batch", "n", "d"), [((), 1, 1), ((2, 3), 131, 2), ((), 1001, 19)])
def test_compiled_wave_sums_equal_the_plain_ones(batch, n, d, dtype, rtol):
    x, v, w = (cloud(seed, n, d, batch=batch).points.to(dtype) for seed in range(3))
    arguments = x, w[..., 0], v, cloud(3, d, 5, 0.1, batch).points.to(dtype)
    close(wave_sums(*arguments), plain_wave_sums(*(z.double() for z in arguments)), rtol)
    x[..., 0, 0] = math.nan
    assert wave_sums(*arguments).isnan().all()
