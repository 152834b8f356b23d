"""The neural solver as users call it."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stochflow.errors import AccuracyWarning, InputError, StochflowError
from stochflow.transforms import Estimate
from stochflow_rbm import RBM, Solver, load, work
from stochflow_rbm.solvers import Neural
from stochflow_rbm.solvers.neural import solver
from stochflow_rbm.solvers.neural.chain.training import ChainTraining
from tests.rbm.families import dai_zhang, disguised, harrison, network

TIMES = np.geomspace(0.01, 30, 12)


class Unchecked(Solver):
    """A check that costs nothing, for tests that read only values."""

    def solve(self, rbm, *, rtol, budget, seed):
        unknown = Estimate(0, np.inf)
        return SimpleNamespace(
            method="none", evidence={"work": 0}, mean=lambda: unknown, tail=lambda t, w: unknown
        )


def fit(rbm, *, seed=0, budget=1e6, **options):
    return Neural(**{"check": Unchecked(), **options}).solve(
        rbm, rtol=1e-3, budget=budget, seed=seed
    )


def tail_error(law, case, last):
    t = np.arange(1.0, last + 1)
    return np.mean(abs(law.tail(t).value / case.tail(t) - 1))


@pytest.fixture
def clock(monkeypatch):
    """Time as the solver sees it: one second for each look."""
    monkeypatch.setattr(solver, "time", SimpleNamespace(monotonic=itertools.count().__next__))


def test_the_published_form_learns_the_dai_zhang_tail_from_a_cold_start():
    case = dai_zhang(2)
    law = fit(case.rbm, components=1, steps=2000, cold_start=True, check="exact")
    assert tail_error(law, case, 10) < 0.05
    assert law.tail(TIMES).covers(case.tail(TIMES)).all()
    assert law.mean().covers(case.means).all()
    assert law.accuracy < 0.05


def test_the_chain_learns_the_dependent_law_of_harrisons_tandem_from_a_cold_start():
    case = disguised(harrison(), seed=3)
    law, t = fit(case.rbm, components=4, steps=350, cold_start=True).fit, np.arange(1.0, 6)
    assert law.mean().value == pytest.approx(case.means, rel=5e-3)
    assert law.covariance().value[0, 1] * case.weights.prod() == pytest.approx(3 / 32, rel=0.03)
    assert law.tail(t, case.weights).value == pytest.approx(case.tail(t), rel=0.02)


@pytest.mark.parametrize("steps", [1, 300])
def test_error_bars_cover_a_dependent_law_that_the_network_cannot_express(steps):
    case = harrison()
    law = fit(case.rbm, components=1, steps=steps, check="tensor")
    assert law.covariance().value[0, 1] == 0
    assert law.covariance()[0, 1].covers(3 / 32)
    assert law.mean().covers(case.means).all()
    assert law.tail(TIMES).covers(case.tail(TIMES)).all()
    assert law.quantile(1 - case.tail(3.0)).covers(3.0)


@pytest.mark.parametrize(("d", "steps"), [(1, 1), (1, 30), (4, 1), (4, 15)])
def test_poor_training_is_reported_and_its_error_bars_cover_the_truth(d, steps):
    case = disguised(dai_zhang(d), seed=steps)
    with pytest.warns(AccuracyWarning, match="neural reached"):
        law = case.rbm.stationary(Neural(steps=steps))
    assert law.mean().covers(case.means).all()
    assert law.covariance().covers(np.diag(case.means**2)).all()
    assert law.tail(TIMES, case.weights).covers(case.tail(TIMES)).all()
    assert law.quantile(1 - case.tail(4.0), case.weights).covers(4.0)


@settings(max_examples=6)
@given(st.integers(2, 5), st.integers(0, 1000), st.integers(1, 60))
def test_the_published_methods_transform_is_that_of_a_probability_law(d, seed, steps):
    rbm, rng = network(d, seed).rbm, np.random.default_rng(seed)
    law = fit(rbm, components=1, steps=steps, seed=seed)
    direction = rng.random(d) / rbm.product_means
    on_ray = np.log(law.laplace(np.linspace(0, 20, 30)[:, None] * direction).real)
    assert on_ray[0] == pytest.approx(0, abs=1e-12)
    assert (np.diff(on_ray) <= 1e-12).all()
    assert (np.diff(on_ray, 2) >= -1e-12).all()
    theta = (rng.exponential(size=(50, d)) + 10j * rng.normal(size=(50, d))) * direction
    assert (abs(law.laplace(theta)) <= law.laplace(theta.real).real + 1e-12).all()
    assert law.boundary_laplace(np.zeros(d)) == pytest.approx(rbm.push_rates)
    assert (np.diff(law.tail(TIMES * rbm.product_means.sum()).value) <= 0).all()


@pytest.mark.parametrize("cold_start", [False, True])
def test_no_value_depends_on_the_units_of_space_time_or_push(cold_start):
    rbm, space, push, time = network(3).rbm, np.array([1e-7, 3, 1e5]), [7e3, 1e-4, 1], 3e-9
    other = RBM(
        time * space * rbm.mu,
        time * np.outer(space, space) * rbm.Sigma,
        np.outer(space, push) * rbm.R,
    )
    first, second = (fit(model, steps=10, cold_start=cold_start) for model in (rbm, other))
    assert second.mean().value == pytest.approx(space * first.mean().value, rel=1e-4)
    assert second.tail(9, 1 / space).value == pytest.approx(first.tail(9).value, rel=1e-4)


def test_the_seed_alone_decides_the_fit_and_global_state_is_left_alone():
    rbm, before = dai_zhang(2).rbm, torch.get_rng_state()
    first, other = (fit(rbm, steps=5, seed=seed).mean().value for seed in (1, 2**32 + 1))
    assert torch.equal(torch.get_rng_state(), before)
    assert (first != other).all()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            again = fit(rbm, steps=5, seed=1, check="exact").mean().value
    finally:
        torch.set_default_dtype(torch.float32)
    assert (again == first).all()


def test_a_saved_law_gives_the_same_answers(tmp_path):
    law = fit(dai_zhang(2).rbm, steps=50, check="exact")
    law.save(tmp_path / "law.nc")
    loaded = load(tmp_path / "law.nc")
    assert str(loaded.tail(TIMES)) == str(law.tail(TIMES))
    assert (loaded.boundary_laplace([1, 2j]) == law.boundary_laplace([1, 2j])).all()


def test_a_small_budget_plans_fewer_updates_and_ends_like_a_run_of_that_many(monkeypatch):
    monkeypatch.setattr(work.time, "thread_time", lambda: 0.0)  # a machine that is fast enough
    short = fit(dai_zhang(2).rbm, budget=0.15)
    taken = int(short.evidence["updates"].split()[0])
    assert 5 < taken < 100
    assert (fit(dai_zhang(2).rbm, steps=taken).mean().value == short.mean().value).all()


@pytest.mark.usefixtures("clock")
def test_an_interrupted_run_resumes_bit_for_bit(tmp_path, monkeypatch):
    rbm, advance, taken = dai_zhang(2).rbm, ChainTraining.advance, []
    whole = fit(rbm, steps=30)

    def interrupted(self, *arguments):
        taken.append(self.step)
        if len(taken) == 18:
            raise KeyboardInterrupt
        return advance(self, *arguments)

    monkeypatch.setattr(ChainTraining, "advance", interrupted)
    options = {"steps": 30, "checkpoint": tmp_path / "run.nc", "checkpoint_every": 5}
    with pytest.raises(KeyboardInterrupt):
        fit(rbm, **options)
    for _ in range(2):  # the second finds the training done
        assert (fit(rbm, **options).mean().value == whole.mean().value).all()
    assert taken == [*range(18), *range(15, 30)]
    assert [path.name for path in tmp_path.iterdir()] == ["run.nc"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rbm": harrison().rbm}, "another model"),
        ({"rbm": dai_zhang(3).rbm}, "another model"),
        ({"components": 2}, "components = 5, not 2"),
        ({"cold_start": True}, "cold_start = False"),
        ({"seed": 1}, "seed = 0"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_left_untouched(tmp_path, change, message):
    path = tmp_path / "run.nc"
    options = {"rbm": dai_zhang(2).rbm, "steps": 1, "checkpoint": path}
    fit(**options)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        fit(**options | change)
    assert path.read_bytes() == before


def test_a_file_that_is_no_checkpoint_is_refused_and_left_untouched(tmp_path):
    path, rbm = tmp_path / "notes.txt", dai_zhang(2).rbm
    path.write_text("mine")
    with pytest.raises(InputError, match="not a neural checkpoint"):
        fit(rbm, checkpoint=path)
    assert path.read_text() == "mine"
    with pytest.raises(InputError, match="is a folder"):
        fit(rbm, checkpoint=tmp_path)


def test_divergence_is_an_error_and_spares_the_checkpoint(tmp_path):
    path, rbm = tmp_path / "run.nc", dai_zhang(2).rbm
    fit(rbm, steps=1, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(StochflowError, match="lower learning_rate"):
        fit(rbm, steps=30, learning_rate=1e200, checkpoint=path)
    assert path.read_bytes() == before


def test_progress_goes_to_standard_error_on_request(capsys):
    fit(dai_zhang(2).rbm, steps=3)
    assert capsys.readouterr() == ("", "")
    fit(dai_zhang(2).rbm, steps=3, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "3/3" in err


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("components", 0),
        ("components", 1000),
        ("steps", 2.5),
        ("batch", -1),
        ("learning_rate", float("nan")),
        ("cold_start", "no"),
        ("device", "gpu"),
        ("device", "cuda:99"),
        ("checkpoint", True),
        ("checkpoint_every", 0),
    ],
)
def test_a_bad_option_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=name):
        Neural(**{name: value})


def test_models_that_the_network_cannot_take_are_refused():
    with pytest.raises(InputError, match=r"Sigma\[1\]\[1\] = 0"):
        fit(RBM([-1, -1], np.diag([1, 0]), np.eye(2)))
    with pytest.raises(InputError, match="components must be at most 28 for 40 coordinates"):
        fit(dai_zhang(40).rbm, components=29)
    with pytest.raises(InputError, match="at most 128 coordinates, got 129"):
        fit(dai_zhang(129).rbm)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_run_begun_on_a_gpu_ends_on_a_cpu(tmp_path):
    case = dai_zhang(2)
    options = {"components": 1, "checkpoint": tmp_path / "run.nc"}
    assert tail_error(fit(case.rbm, steps=3000, device="cuda", **options), case, 10) < 0.05
    assert tail_error(fit(case.rbm, steps=3010, **options), case, 10) < 0.05
