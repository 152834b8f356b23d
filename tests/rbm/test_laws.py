import attrs
import numpy as np
import pytest
import xarray as xr

import stochflow as sf
from stochflow_rbm import BARTransform, FittedLaw, Solver, bar, load
from stochflow_rbm.solvers import Exact
from stochflow_rbm.solvers.exact import ProductTransform
from tests.rbm.families import dai_zhang, harrison


class Unregistered(ProductTransform):
    """A product that leaves its moments to the base class."""

    mean, covariance = BARTransform.mean, BARTransform.covariance


@pytest.fixture(scope="module")
def law():
    return dai_zhang(3).rbm.stationary("exact")


def test_moments_follow_from_the_transform_alone():
    means = np.array([1e-3, 1, 1e3])
    transform = Unregistered(means, np.ones(3))
    np.testing.assert_allclose(transform.mean(50 * means), means, rtol=1e-8)
    correlation = transform.covariance(means) / np.outer(means, means)
    np.testing.assert_allclose(correlation, np.eye(3), atol=1e-8)


def test_the_residual_tells_a_solution_from_a_law_that_is_one_percent_off(law):
    assert bar.residual(law.rbm, law.transform) < 1e-12
    wrong = attrs.evolve(law.transform, means=1.01 * law.transform.means)
    assert bar.residual(law.rbm, wrong) > 1e-3


def test_a_tail_starts_at_one_and_keeps_the_shape_of_t(law):
    found = law.tail([[0, 1e-9], [1, 1e4]])
    assert found.covers([[1, 1], [1 - (1 - np.exp(-1)) ** 3, 0]]).all()
    assert ((found.value >= 0) & (found.value <= 1)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda law: law.tail(-1), "zero or positive, got -1"),
        (lambda law: law.tail(1, [1, -1, 0]), "weights must be zero or positive"),
        (lambda law: law.tail(1, [1, 1]), "one entry per coordinate, 3"),
        (lambda law: law.quantile(99), "as in 0.99; got 99"),
        (lambda law: law.laplace([-1, 0, 0]), "real parts of zero or more"),
        (lambda law: law.laplace([1, 1]), "length 3"),
        (lambda law: law.rbm.stationary("exakt"), "did you mean 'exact'"),
        (lambda law: law.rbm.stationary(rtol=0), "rtol must be positive"),
    ],
)
def test_a_bad_argument_is_named(law, call, message):
    with pytest.raises(sf.InputError, match=message):
        call(law)


def test_a_saved_law_gives_the_same_answers_and_is_not_overwritten(law, tmp_path):
    law.save(tmp_path / "law.nc")
    again = load(tmp_path / "law.nc")
    assert repr(again) == repr(law)
    assert float(again.tail(2)) == float(law.tail(2))
    with pytest.raises(sf.InputError, match="exists"):
        law.save(tmp_path / "law.nc")


def test_a_transform_that_nothing_could_load_is_not_saved(law, tmp_path):
    own = FittedLaw(law.rbm, Unregistered(**law.transform.arrays()), "mine")
    with pytest.raises(sf.StochflowError, match="register it.*rbm-transform"):
        own.save(tmp_path / "law.nc")
    assert not list(tmp_path.iterdir())


def test_another_kind_of_file_is_refused(tmp_path):
    xr.Dataset({"x": ("n", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(sf.InputError, match="not a stochflow RBM law"):
        load(tmp_path / "other.nc")


def test_the_plot_draws_the_tail(law):
    t, p = law.plot().axes[1].lines[0].get_data()
    np.testing.assert_allclose(p, 1 - (1 - np.exp(-t)) ** 3, rtol=1e-6)


class Pretender(Solver):
    """Takes every model for a product form."""

    def __init__(self, stretch=0.0):
        self.stretch = stretch

    def solve(self, rbm, *, rtol, budget, seed):
        transform = ProductTransform(rbm.product_means, rbm.push_rates)
        return FittedLaw(rbm, transform, "pretender", stretch=self.stretch)


def test_a_missed_tolerance_is_announced():
    with pytest.warns(sf.AccuracyWarning, match="pretender reached"):
        harrison().rbm.stationary(Pretender(stretch=0.5))


def test_the_contract_check_passes_a_right_solver_and_catches_a_wrong_one():
    sf.testing.check(Exact())
    with pytest.raises(AssertionError, match=r"Harrison's tandem: mean\(\).*misses"):
        sf.testing.check(Pretender(stretch=1e-3))
