import multiprocessing
import os
import random
import signal
import time

import pytest
import torch

import stochflow as sf
from stochflow.functionals import Potential
from tests.support import Reweighting, close, experiment, full_disk, identical, langevin

METRICS = {"F": sf.metrics.Objective(), "mean": sf.metrics.Mean()}
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="kills forked processes")


def setup(power=2, temperature=1.0, **options):
    dynamics = langevin(Potential(lambda x: x**power), temperature)
    return experiment(
        dynamics, **{"metrics": METRICS, "record_every": 4, "steps": 30, "replicas": 2} | options
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.nc"


@pytest.mark.parametrize(
    "integrator", ["euler-maruyama", "leimkuhler-matthews", sf.integrators.MALA(warmup=15)]
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_an_extended_run_is_the_unbroken_one(path, integrator, dtype):
    for steps in (10, 10, 30, 30):
        result = setup(steps=steps, integrator=integrator, dtype=dtype).run(checkpoint=path)
        identical(result, setup(steps=steps, integrator=integrator, dtype=dtype).run())
    identical(sf.load(path), result)


def test_a_resume_without_a_seed_adopts_the_stored_one(path):
    seed = setup(seed=None, steps=10).run(checkpoint=path).seed
    identical(setup(seed=None).run(checkpoint=path), setup(seed=seed).run())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"power": 4}, "drift .* has changed"),
        ({"dt": 0.02}, "dt was 0.01"),
        ({"seed": 1}, "seed was 0"),
        ({"temperature": 2.0}, "temperature"),
        ({"integrator": "heun"}, "integrator"),
        ({"metrics": METRICS | {"F": lambda s: s.measure.variance()[..., 0]}}, "metric 'F'"),
        ({"metrics": {}}, "metrics"),
        ({"steps": 5}, "past steps=5"),
    ],
)
def test_a_checkpoint_of_another_experiment_is_refused_and_untouched(path, change, cause):
    setup(steps=10).run(checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(sf.InputError, match=cause):
        setup(**change).run(checkpoint=path)
    assert path.read_bytes() == before


def test_an_edit_to_a_schedule_function_is_noticed(path):
    setup(temperature=lambda t: 1.0).run(checkpoint=path)
    with pytest.raises(sf.InputError, match="diffusion"):
        setup(temperature=lambda t: 2.0 if 0.1 < t < 0.13 else 1.0).run(checkpoint=path)


def test_a_damaged_checkpoint_is_refused_and_untouched(path):
    state = setup(steps=10).run(checkpoint=path).final.points.numpy().tobytes()
    whole = path.read_bytes()
    at = whole.rindex(state)
    for damaged in (
        whole[: len(whole) // 2],
        whole[:at] + b"\x01" + whole[at + 1 :],
        whole.replace(b'"step": 10', b'"step": 11'),
        b"",
    ):
        path.write_bytes(damaged)
        with pytest.raises(sf.InputError, match="damaged"):
            setup().run(checkpoint=path)
        assert path.read_bytes() == damaged


def test_a_resume_does_not_get_past_a_refused_step(path):
    stiff = experiment(sf.dynamics.SDE(lambda t, x: -x * 190, 1), steps=300)
    for _ in range(2):
        with pytest.raises(sf.RunError, match="too large"):
            stiff.run(checkpoint=path)


def test_a_plain_result_is_not_overwritten_by_a_checkpoint(path):
    setup().run().save(path)
    with pytest.raises(sf.InputError, match="not a checkpoint"):
        setup().run(checkpoint=path)


def terminate():
    signal.raise_signal(signal.SIGTERM)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("fail", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (interrupt, KeyboardInterrupt), (terminate, SystemExit)],
)
def test_an_interruption_keeps_the_records_and_can_be_resumed(path, fail, error):
    def fragile(snapshot):
        if snapshot.time > 0.15:
            fail()
        return snapshot.measure.mean()

    with pytest.raises(error) as caught:
        setup(metrics=METRICS | {"mean": fragile}).run(checkpoint=path)
    for partial in (caught.value.result, sf.load(path)):
        assert partial["F"].time.values.tolist() == [0, 0.04, 0.08, 0.12]
    resumed, whole = setup().run(checkpoint=path), setup().run()
    assert torch.equal(resumed.final.points, whole.final.points)
    close(resumed["mean"].values, whole["mean"].values)  # torch took the first of these
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@needs_fork
def test_twenty_kills_at_random_moments_lose_nothing(path):
    long, rng, reached = setup(steps=2000, integrator="mala"), random.Random(0), []
    unbroken = long.run()
    unbroken.save(path.with_name("unbroken.nc"))

    def work():
        torch.set_num_threads(1)
        long.run(checkpoint=path, checkpoint_every=0)  # nearly always in the middle of a write

    for _ in range(20):
        stamp = path.stat().st_mtime_ns if path.exists() else None
        (child := multiprocessing.get_context("fork").Process(target=work)).start()
        while child.is_alive() and (not path.exists() or path.stat().st_mtime_ns == stamp):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.08))
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        reached.append(sf.load(path).provenance["step"])
    assert reached == sorted(reached) and reached[-1] > reached[0]
    identical(long.run(checkpoint=path), unbroken)
    assert sorted(file.name for file in path.parent.iterdir()) == ["run.nc", "unbroken.nc"]


@pytest.mark.parametrize("metrics", [{}, METRICS])
def test_a_resumed_run_keeps_the_weights_that_its_integrator_changed(path, metrics):
    whole = setup(integrator=Reweighting(), metrics=metrics)
    whole.replace(steps=10).run(checkpoint=path)
    identical(resumed := whole.run(checkpoint=path), unbroken := whole.run())
    assert torch.equal(resumed.final.weights, unbroken.final.weights)


def test_a_full_disk_loses_neither_the_finished_run_nor_the_last_checkpoint(path):
    setup(steps=10).run(checkpoint=path)
    with pytest.raises(OSError, match="free some space") as caught, full_disk(1000):
        setup().run(checkpoint=path)
    identical(caught.value.result, setup().run())
    identical(setup().run(checkpoint=path), setup().run())


def test_a_full_disk_does_not_hide_why_a_run_stopped(path):
    fragile = {"m": lambda snapshot: snapshot.measure.mean() * (1 / (snapshot.time < 0.1))}
    with pytest.raises(ZeroDivisionError) as caught, full_disk(1000):
        setup(metrics=fragile).run(checkpoint=path)
    assert "not up to date" in caught.value.__notes__[0]
