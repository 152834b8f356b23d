import numpy as np
import pytest

from stochflow.numerics.sorting import sort_rows, sorted_with_order

RNG = np.random.default_rng(0)
ROWS = {
    "normal": RNG.normal(size=(1, 100_001)),
    "float32": RNG.normal(size=(3, 20_001)).astype(np.float32),
    "short": RNG.normal(size=(50, 7)),
    "many rows": RNG.normal(size=(301, 600)),
    "ties": RNG.normal(size=(2, 5000)).round(1),
    "one value": np.ones((1, 500)),
    "heavy tails": RNG.standard_cauchy((2, 5000)) ** 5,
    "all scales": RNG.choice([-1, 1], (1, 5000)) * 10 ** RNG.uniform(-300, 300, (1, 5000)),
    "last bits": 1 + RNG.integers(0, 40, (1, 5000)) * 2.0**-52,
    "subnormal": np.c_[RNG.integers(0, 40, (1, 5000)) * 5e-324, 1],
    "a range that overflows": RNG.uniform(-1, 1, (1, 500)) * 1.7e308,
    "infinity": np.c_[RNG.normal(size=(2, 500)), [np.inf, 0]],
    "NaN": np.c_[np.ones((2, 500)), [0, np.nan], np.ones(2)],
}


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_rows_are_sorted_as_numpy_sorts_them(rows):
    expected, (ascending, order) = np.sort(rows), sorted_with_order(rows)
    for found in (sort_rows(rows.copy()), ascending, np.take_along_axis(rows, order, 1)):
        assert np.array_equal(found, expected, equal_nan=True)
    assert (np.sort(order) == np.arange(rows.shape[1])).all()
