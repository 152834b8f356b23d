import concurrent.futures
import os

import pytest
import torch

import stochflow as sf
from stochflow.experiment.sweeps.sweep import SweepWarning
from stochflow.functionals import MMD, Potential
from tests.support import experiment, harmonic, identical, langevin

METRICS = {"F": sf.metrics.Objective(), "W": sf.metrics.Wasserstein([0, 1])}


def build(stiffness=1.0, **options):
    return experiment(
        langevin(Potential(lambda x: stiffness * x**2 / 2)),
        **{"metrics": METRICS, "replicas": 3} | options,
    )


def dying(marker, once):
    """Kills its worker in the middle of the run with stiffness 2."""

    def make(stiffness):
        def metric(snapshot):
            if stiffness == 2 and snapshot.time > 0.1 and not (once and marker.exists()):
                marker.touch()
                os._exit(1)
            return snapshot.measure.mean()

        return build(stiffness, metrics={"mean": metric})

    return make


def test_a_sweep_labels_its_axes_and_holds_each_run(tmp_path):
    kernels = [sf.kernels.Gaussian(), sf.kernels.Linear()]

    def make(kernel, temperature):
        return experiment(langevin(MMD(kernel, [0, 1]), temperature), metrics=METRICS)

    sf.sweep(make, kernel=kernels, temperature={"cold": 0.1, "hot": 1, "hotter": 2}).save(
        tmp_path / "sweep.nc"
    )
    result = sf.load(tmp_path / "sweep.nc")
    assert result["F"].dims == ("kernel", "temperature", "time")
    assert result.axes["kernel"] == ["Gaussian(lengthscale=1.0)", "Linear()"]
    assert result.final.points.shape == (2, 3, 50, 1)
    identical(result.sel(kernel=kernels[1]).sel(temperature="hot"), make(kernels[1], 1).run())
    assert len(result.plot().axes) == 4


def test_a_sweep_over_dt_and_size_keeps_every_record_and_measure(tmp_path):
    def make(dt, particles, replicas):
        return build(
            dt=dt,
            steps=round(0.3 / dt),
            particles=particles,
            replicas=replicas,
            metrics=METRICS | {"m": sf.metrics.Mean()},
        )

    sf.sweep(make, dt=[0.1, 0.01], particles=[5, 20], replicas=[None, 2]).save(
        tmp_path / "sweep.nc"
    )
    result = sf.load(tmp_path / "sweep.nc")
    assert (abs(result["F"].time - 0.3) < 1e-9).sum() == 1
    for point, run in result.points():
        identical(
            run, make(**point | {"replicas": None if point["replicas"] == "None" else 2}).run()
        )
    with pytest.raises(sf.InputError, match="pick one"):
        _ = result.final


def test_a_point_that_fails_costs_no_other():
    def make(stiffness):
        return experiment(
            harmonic(stiffness), metrics=METRICS, steps=100, dt=0.01 if stiffness else 0
        )

    with pytest.warns(SweepWarning, match="2 of 3 points failed"):
        result = sf.sweep(make, stiffness=[0, 1, 190])
    identical(result.sel(stiffness=1), make(1).run())
    assert [point["stiffness"] for point, _ in result.failures] == [0, 190]
    assert "dt must be positive" in repr(result)
    assert result.sel(stiffness=190)["F"].size > 1
    assert result.plot().axes and len(result.plot_final().axes) == 1
    with pytest.raises(sf.InputError, match="dt must be positive"):
        sf.sweep(make, stiffness=[0])


def test_a_sweep_that_is_started_again_skips_what_is_done_but_not_what_changed(tmp_path):
    first = sf.sweep(
        lambda stiffness: build(stiffness, seed=None), checkpoint=tmp_path, stiffness=[1, 2]
    )
    stamps = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    second = sf.sweep(
        lambda stiffness: build(stiffness, seed=None),
        checkpoint=tmp_path,
        stiffness=[3.0, 2.0, 1.0],
    )
    identical(second.sel(stiffness=2), first.sel(stiffness=2))
    with pytest.raises(sf.InputError, match="different experiment"):
        sf.sweep(
            lambda stiffness: build(2 * stiffness, seed=None), checkpoint=tmp_path, stiffness=[1, 2]
        )
    assert stamps == {file: file.stat().st_mtime_ns for file in stamps}


@pytest.mark.parametrize(
    "pool", [concurrent.futures.ThreadPoolExecutor, concurrent.futures.ProcessPoolExecutor]
)
def test_workers_give_the_serial_result_on_one_thread_each(pool):
    def make(stiffness):
        return build(
            stiffness,
            metrics=METRICS
            | {"threads": lambda s: torch.full(s.measure.batch, torch.get_num_threads())},
        )

    threads, serial = torch.get_num_threads(), sf.sweep(make, stiffness=[1, 2])
    with pool(2) as executor:
        spread = sf.sweep(make, executor, replicas_per_task=2, stiffness=[1, 2])
    assert torch.equal(spread.final.points, serial.final.points)
    assert spread["W"].equals(serial["W"])
    assert (spread["threads"] == 1).all()
    assert torch.get_num_threads() == threads


def test_a_point_that_kills_its_process_costs_no_other(tmp_path):
    with concurrent.futures.ProcessPoolExecutor(2) as pool, pytest.warns(SweepWarning):
        result = sf.sweep(dying(tmp_path / "died", once=False), pool, stiffness=[1, 2, 3, 4])
    assert [point for point, _ in result.failures] == [{"stiffness": 2}]


def test_a_cancelled_task_costs_no_other():
    class Cancelling(concurrent.futures.ThreadPoolExecutor):
        submitted = 0

        def submit(self, *arguments):
            self.submitted += 1
            if self.submitted != 2:
                return super().submit(*arguments)
            (future := concurrent.futures.Future()).cancel()
            return future

    with Cancelling(1) as pool, pytest.warns(SweepWarning, match="cancelled"):
        result = sf.sweep(build, pool, stiffness=[1, 2, 3])
    assert [point for point, _ in result.failures] == [{"stiffness": 2}]
    identical(result.sel(stiffness=3), build(3).run())


def test_a_dask_cluster_gives_the_serial_result_and_survives_the_loss_of_a_worker(tmp_path):
    from distributed import Client, LocalCluster

    make = dying(marker := tmp_path / "died", once=True)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
        ) as cluster,
        Client(cluster) as client,
    ):
        survived = sf.sweep(make, client, stiffness=[1, 2, 3])
        assert marker.exists()
        again = sf.sweep(make, client.get_executor(), replicas_per_task=1, stiffness=[1, 2, 3])
    for result in (survived, again):
        identical(result, sf.sweep(make, stiffness=[1, 2, 3]))


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ({"a": 1}, "list of values"),
        ({"a": []}, "no values"),
        ({"a": [1, 1]}, "repeats"),
        ({"time": [1]}, "taken"),
        ({"F": [1]}, "both"),
        ({"a": range(10**12)}, "limit"),
        ({"a": ["\0"]}, "cannot be stored"),
        ({"a": range(999), "b": range(999)}, "limit"),
    ],
)
def test_bad_axes_are_named(axes, cause):
    with pytest.raises(sf.InputError, match=cause):
        sf.sweep(lambda **_: build(), **axes)
