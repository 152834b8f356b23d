import numpy as np
import pandas as pd
import pytest
import xarray as xr

import stochflow as sf
from tests.support import close, experiment, langevin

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


def test_measures_keep_the_names_of_their_coordinates():
    assert sf.distances.wasserstein(sf.Measure(TABLE), sf.Measure(TABLE[["y", "x"]])) == 0


def test_an_experiment_refuses_tables_whose_columns_are_in_different_orders():
    def build(in_energy, in_metric):
        flow = langevin(2 * sf.functionals.MMD(sf.kernels.Gaussian(), in_energy))
        return experiment(flow, TABLE, metrics={"W": sf.metrics.Wasserstein(in_metric)})

    assert build(TABLE, TABLE).run()["W"][0] == 0
    for tables in ((TABLE, TABLE[["y", "x"]]), (TABLE[["y", "x"]], TABLE)):
        with pytest.raises(sf.InputError, match="one order"):
            build(*tables)


@pytest.mark.parametrize("make", [sf.laws.Normal, sf.laws.Uniform, sf.Box])
def test_parameters_whose_labels_are_in_different_orders_are_refused(make):
    with pytest.raises(sf.InputError, match="one order"):
        make(TABLE.min(), TABLE.max()[::-1])


def test_nullable_and_mixed_columns_are_numbers():
    close(sf.Measure(TABLE.convert_dtypes().assign(flag=True)).mean(), [1.0, 7.0, 1.0])
    with pytest.raises(sf.InputError, match="must be finite"):
        sf.Measure(TABLE.convert_dtypes().shift())
