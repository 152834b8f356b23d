import numpy as np
import pytest
import torch

from stochflow.distances.loops.sorting import sort_rows


@pytest.mark.parametrize("shape", [(1, 600_001), (3, 200_001), (1001, 600)])
def test_threads_sort_as_one_thread_does(shape, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    x = np.random.default_rng(0).normal(size=shape).round(3)
    x[0, 5] = np.nan
    assert np.array_equal(sort_rows(x.copy()), np.sort(x), equal_nan=True)
