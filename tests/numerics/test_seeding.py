import concurrent.futures

import pytest
import torch

import stochflow as sf
from tests.support import experiment, identical

DATA = torch.linspace(-1, 1, 1000, dtype=torch.float64)
RANDOM = {"r": lambda snapshot: torch.rand(())}


class Careless(sf.Law):
    def sample(self, n, seed=0):
        return torch.randn(n, 1, dtype=torch.float64)


def build(start=0.0, **options):
    def drift(t, x):
        return DATA[torch.randint(1000, (10,))].mean() - x if t >= start else -x

    return experiment(sf.dynamics.SDE(drift, 0.0), Careless(), particles=5, **options)


@pytest.mark.parametrize("start", [0.0, 0.1])
def test_torchs_own_draws_follow_the_seed_and_leave_the_callers_generator(start):
    first = build(start, metrics=RANDOM).run()
    before = torch.manual_seed(7).get_state()
    identical(build(start, metrics=RANDOM).run(), first)
    assert torch.equal(torch.get_rng_state(), before)
    assert len(set(first["r"].values)) == 21
    assert not first["r"].equals(build(start, metrics=RANDOM, seed=1).run()["r"])


def test_the_draws_depend_neither_on_other_metrics_nor_on_the_records():
    whole = build(metrics=RANDOM).run()
    sparse = build(metrics={"other": lambda _: torch.rand(3)} | RANDOM, record_every=5).run()
    assert torch.equal(build().run().final.points, whole.final.points)
    assert torch.equal(sparse.final.points, whole.final.points)
    assert sparse["r"].equals(whole["r"][::5])


def test_a_run_that_draws_is_resumed_exactly(tmp_path):
    build(metrics=RANDOM, steps=7).run(checkpoint=tmp_path / "run.nc")
    resumed = build(metrics=RANDOM).run(checkpoint=tmp_path / "run.nc")
    identical(resumed, build(metrics=RANDOM).run())


def test_runs_in_threads_do_not_disturb_each_other():
    def make(seed):
        return build(1e9 * (seed % 2), seed=seed, steps=300)

    before = torch.get_rng_state()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        together = sf.sweep(make, pool, seed=range(4))
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(together.final.points, sf.sweep(make, seed=range(4)).final.points)


def test_the_step_of_a_model_that_draws_is_still_judged():
    noisy = sf.dynamics.SDE(lambda t, x: DATA[torch.randint(1000, (10,))].mean() - 19 * x, 1.0)
    with pytest.raises(sf.RunError, match="too large"):
        experiment(noisy, dt=0.1, steps=60).run()
    with pytest.raises(sf.InputError, match="draws its own random numbers"):
        sf.Experiment(noisy, 0.0, particles=10, until=1.0).run()
