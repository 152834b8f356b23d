import numpy as np
import pandas as pd
import pytest
import xarray as xr

import stochflow as sf
from tests.support import close

TABLE = pd.DataFrame({"x": [0.0, 1.0, 2.0], "y": [5.0, 7.0, 9.0]}, index=["a", "b", "c"])
ARRAY = xr.DataArray(TABLE, dims=("site", "feature"))
WEIGHTS = pd.Series({"c": 3.0, "a": 1.0, "b": 0.0})


@pytest.mark.parametrize("points", [TABLE, ARRAY])
@pytest.mark.parametrize("weights", [WEIGHTS, xr.DataArray(WEIGHTS, dims="site")])
def test_weights_go_to_the_rows_with_their_labels(points, weights):
    close(sf.Measure(points, weights).mean(), [1.5, 8.0])


@pytest.mark.parametrize(
    ("mu", "nu"), [(TABLE, TABLE[["y", "x"]]), (ARRAY, ARRAY.T), (ARRAY, ARRAY[:, ::-1])]
)
def test_coordinates_are_compared_by_name(mu, nu):
    assert sf.distances.wasserstein(mu, nu) == 0


def test_the_axes_of_a_result_are_read_by_name():
    points = xr.DataArray(TABLE.to_numpy().T, dims=("coordinate", "particle"))
    close(sf.Measure(points).mean(), [1.0, 7.0])


def test_a_networks_targets_go_with_their_inputs():
    assert sf.functionals.TwoLayerNetwork(TABLE, WEIGHTS).targets.flatten().tolist() == [1, 0, 3]


def test_labels_that_match_in_part_and_masked_entries_are_refused():
    with pytest.raises(sf.InputError, match="align them"):
        sf.distances.wasserstein(TABLE, TABLE.rename(columns={"y": "z"}))
    with pytest.raises(sf.InputError, match="masked"):
        sf.Measure(np.ma.masked_equal([1, -999], -999))
