import types

import attrs
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import block_diag

import stochflow as sf
import stochflow_rbm
from stochflow import registry
from stochflow.errors import AccuracyWarning, InputError, StochflowError
from stochflow_rbm import RBM, FittedLaw, Solver
from stochflow_rbm.laws.combined import CombinedLaw
from stochflow_rbm.solvers import Auto, Tensor
from stochflow_rbm.solvers.exact import ProductTransform
from tests.rbm import families

AMPLE = 1e6  # a budget that never binds, so that no result depends on the machine's speed


def product_law(rbm, means, stretch):
    transform = ProductTransform(np.asarray(means, float), rbm.push_rates)
    return FittedLaw(rbm, transform, "guess", stretch=stretch)


class Overconfident(Solver):
    """Returns the product-form guess, and calls it exact."""

    def share(self, rbm):
        return 0.9

    def solve(self, rbm, *, rtol, budget, seed):
        return product_law(rbm, rbm.product_means, 1e-6)


class Outsider(Overconfident):
    def solve(self, rbm, *, rtol, budget, seed):
        law = Tensor().solve(rbm, rtol=rtol, budget=budget, seed=seed)
        return attrs.evolve(law, method="outsider")


class Faulty(Solver):
    def share(self, rbm):
        return 0.95

    def solve(self, rbm, *, rtol, budget, seed):
        return 1 / 0


@pytest.fixture
def install(monkeypatch):
    """Adds solvers to a copy of the registry."""

    def add(**targets):
        offers = [sf.Component("rbm-solver", name, target) for name, target in targets.items()]
        plugin = types.ModuleType("outside")
        plugin.stochflow_components = sf.hookimpl(lambda: offers)
        fresh = registry.installed.__wrapped__()
        fresh.add("outside", plugin)
        monkeypatch.setattr(registry, "installed", lambda: fresh)

    return add


@pytest.fixture(scope="module")
def side_by_side():
    """Harrison's tandem in coordinates 0 and 2, and an independent Exp(2) in coordinate 1."""
    tandem, order = families.harrison().rbm, np.ix_([0, 2, 1], [0, 2, 1])
    rbm = RBM([-1, -1, 0], np.eye(3), block_diag(tandem.R, 1)[order])
    return rbm.stationary(budget=AMPLE)


def test_a_product_form_is_answered_exactly():
    law = families.dai_zhang(400).rbm.stationary()
    assert law.method == "exact"
    assert np.allclose(law.mean().value, 1 / np.arange(1, 401), rtol=1e-10)


def test_the_first_law_that_meets_rtol_ends_the_search_and_names_its_evidence():
    law = families.harrison().rbm.stationary(budget=AMPLE)
    assert law.method == "tensor" and law.accuracy <= 1e-3
    assert law.evidence["BAR defect"] < 1e-3 and "simulation" not in law.evidence


def test_independent_blocks_are_solved_apart_and_their_sum_is_the_convolution(side_by_side):
    tail = families.harrison().tail
    exact = np.exp(-6) + quad(lambda z: 2 * np.exp(-2 * z) * tail(3 - z), 0, 3)[0]
    assert side_by_side.evidence["independent blocks"] == 2
    assert side_by_side.mean().covers([0.5, 0.5, 0.75]).all()
    assert side_by_side.covariance().value[0, 1] == 0
    assert side_by_side.tail(3.0).covers(exact) and side_by_side.tail(3.0).meets(1e-2)
    assert np.allclose(side_by_side.boundary_laplace([0, 2, 0]), [0.5, 1, 0.5], rtol=1e-4)


def test_a_law_of_blocks_survives_saving(side_by_side, tmp_path):
    side_by_side.save(tmp_path / "law.nc")
    loaded = stochflow_rbm.load(tmp_path / "law.nc")
    assert loaded.evidence == side_by_side.evidence
    assert np.allclose(loaded.tail([1, 3]).value, side_by_side.tail([1, 3]).value, rtol=1e-9)


def test_marginals_under_normal_reflection_are_exact_however_rough_the_joint_law():
    case = families.normal_reflection(30, coordinate=7)
    rough = product_law(case.rbm, 1.2 * case.means, 0.5)
    law, t = CombinedLaw(case.rbm, "guess", {}, [rough], [np.arange(30)]), 30 * case.means[7]
    assert np.allclose(law.mean().value, case.means, rtol=1e-12) and law.mean().meets(1e-9).all()
    assert law.tail(t, case.weights).covers(np.exp(-30)) and law.tail(t, case.weights).meets(1e-6)


def test_where_two_laws_contradict_each_other_the_bar_covers_both():
    rbm = families.harrison().rbm
    laws = [product_law(rbm, [0.5, 0.5], 1e-3), product_law(rbm, [0.5, 0.75], 1e-2)]
    law = CombinedLaw(rbm, "guess", {}, laws, [np.arange(2)] * 2)
    assert law.mean().covers([0.5, 0.75]).all()
    assert law.tail(2.0).covers(laws[1].tail(2.0).value)


def test_a_plugins_solver_joins_and_broken_ones_do_no_harm(install):
    install(outsider=f"{__name__}:Outsider", faulty=f"{__name__}:Faulty", lost="no_such:Solver")
    law = families.harrison().rbm.stationary(budget=AMPLE)
    assert law.method == "outsider" and "ZeroDivisionError" in law.evidence["faulty"]


def test_a_solver_whose_claim_the_bar_refutes_is_passed_over():
    law = families.harrison().rbm.stationary(Auto([Overconfident(), "tensor"]), budget=AMPLE)
    assert law.mean().covers([0.5, 0.75]).all()
    assert "misses the BAR" in law.evidence["overconfident"]


def test_when_no_solver_answers_the_error_gives_each_reason():
    with pytest.raises(StochflowError, match="no solver.*misses the BAR.*needs a product form"):
        families.harrison().rbm.stationary(Auto([Overconfident(), "exact"]))


def test_a_singular_covariance_is_solved_and_checked_by_simulation():
    # Correlation −1, with the means of the symmetric family.
    case = families.symmetric(2, -1, 0.2)
    law = case.rbm.stationary(rtol=0.05, budget=AMPLE)
    assert law.mean().covers(case.means).all()
    assert law.evidence["simulation"].startswith("agrees")


def test_a_coordinate_without_noise_goes_to_simulation():
    # Z_0 is Exp(2). Its pushes fill Z_1, which drains at a steady rate: it is busy half the
    # time, and then Exp(4), the supremum of y / 2 less the time that Y_0 takes to reach y.
    rbm = RBM([-1, -1], np.diag([1, 0]), [[1, 0], [0.5, 1]])
    law = rbm.stationary(rtol=0.1, budget=AMPLE)
    assert law.method == "simulation"
    assert law.mean()[0].covers(0.5) and law.mean()[1].covers(0.125) and law.mean().meets(0.5).all()


def test_a_missed_tolerance_is_announced_with_the_bars_that_were_reached():
    with pytest.warns(AccuracyWarning, match="not rtol = 1e-15"):
        law = families.harrison().rbm.stationary(Auto(["tensor"]), rtol=1e-15, budget=AMPLE)
    assert law.mean().covers([0.5, 0.75]).all()


def test_too_many_dependent_coordinates_are_refused():
    with pytest.raises(InputError, match="at most 300 coordinates, got 301"):
        families.wall(np.linspace(1, 2, 301), means=False).rbm.stationary()
