import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from stochflow_laplace.arrays import windows

X = np.arange(120.0).reshape(3, 2, 20)


@pytest.mark.parametrize("x", [X, X[..., 3:14], X.T.copy().T * 1j, X[0, 0, ::-1], X % 3 > 0])
@pytest.mark.parametrize(("length", "step"), [(1, 1), (5, 1), (5, 4), (11, 50)])
def test_windows_are_those_of_numpy_in_any_memory_layout(x, length, step):
    expected = sliding_window_view(x, length, -1)[..., ::step, :]
    np.testing.assert_array_equal(windows(x, length, step), expected, strict=True)
