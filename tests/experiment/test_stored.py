"""Files written in each released format version. They must open for ever, so never rewrite them."""

import shutil
from pathlib import Path

import pytest
import torch

import stochflow as sf
from tests.support import Reweighting, close, experiment, harmonic, langevin

STORED = Path(__file__).with_name("stored")


def build(stiffness, steps=4):
    metrics = {"mean": sf.metrics.Mean()}
    return experiment(
        harmonic(stiffness, 0.5), [1.0, 2.0], dt=0.1, steps=steps, record_every=2, metrics=metrics
    )


def uneven(dt, particles):
    metrics = {"$m$": sf.metrics.Mean()}
    return experiment(dt=dt, particles=particles, steps=3, replicas=particles, metrics=metrics)


def tilted(steps):
    return build(1, steps).replace(integrator=Reweighting())


class Sinkhorn(sf.Functional):
    def value(self, mu):
        return sf.distances.sinkhorn(mu, [[0.0, 1.0], [2.0, 0.0], [1.0, 3.0]], 0.5)


def revised(steps, scale=1.0):
    """Uses what has changed since 0.2.0: Sinkhorn's gradient, KL of a slanted cloud, this law."""
    pareto = torch.distributions.GeneralizedPareto(0.0, 1.0, 0.125)
    slanted = (
        sf.as_law(pareto).sample(80).reshape(40, 2) @ torch.tensor([[1, 1], [0, 0.1]]).double()
    )
    metrics = {"KL": sf.metrics.KL(sf.laws.Normal(0, scale))}
    return experiment(langevin(Sinkhorn()), slanted, steps=steps, metrics=metrics)


def own_estimate(steps):
    """A user's metric, around an estimate whose value for this slanted cloud has changed."""
    slanted = sf.laws.Normal().sample(80).reshape(40, 2) @ torch.tensor([[1, 1], [0, 0.1]]).double()
    metrics = {"twice": lambda snapshot: 2 * sf.distances.entropy(snapshot.measure)}
    return experiment(harmonic(1, 0.01), slanted, steps=steps, metrics=metrics)


@pytest.mark.parametrize("version", [1, 2])
def test_a_sweep_of_uneven_runs_opens_whole(version):
    stored = sf.load(STORED / f"uneven-{version}.nc")
    assert stored["$m$"].dims == ("dt", "particles", "replica", "time", "coordinate")
    for point, run in stored.points():
        fresh = uneven(**point).run()
        close(run["$m$"].values, fresh["$m$"].values)
        close(run["$m$"].time.values, fresh["$m$"].time.values)
        close(run.final.points, fresh.final.points)


def test_a_checkpoint_of_version_1_is_extended_with_its_weights(tmp_path):
    path = shutil.copy(STORED / "weighted-checkpoint-1.nc", tmp_path)
    close(tilted(8).run(checkpoint=path).final.weights, tilted(8).run().final.weights)


def test_a_sweep_of_version_1_opens_whole():
    stored, fresh = sf.load(STORED / "sweep-1.nc").sel(stiffness=2), build(2).run()
    close(stored["mean"].values, fresh["mean"].values)
    close(stored.final.points, fresh.final.points)
    assert stored.provenance["parameters"]["dynamics"]["functional"]["stiffness"] == 2


def test_a_checkpoint_of_version_1_is_extended(tmp_path):
    path = shutil.copy(STORED / "checkpoint-1.nc", tmp_path)
    close(build(1, 8).run(checkpoint=path)["mean"].values, build(1, 8).run()["mean"].values)


def test_a_checkpoint_of_version_1_is_extended_although_its_estimates_were_revised(tmp_path):
    path = shutil.copy(STORED / "revised-checkpoint-1.nc", tmp_path)
    with pytest.raises(sf.InputError, match="the metric 'KL'"):
        revised(4, scale=2.0).run(checkpoint=path)
    resumed, fresh = revised(4).run(checkpoint=path), revised(4).run()
    close(resumed.final.points, fresh.final.points, atol=1e-6)
    close(resumed["KL"].values[3:], fresh["KL"].values[3:], 1e-4)


def test_so_is_one_whose_own_metric_calls_a_revised_estimate(tmp_path):
    path = shutil.copy(STORED / "own-metric-checkpoint-1.nc", tmp_path)
    resumed, fresh = own_estimate(4).run(checkpoint=path), own_estimate(4).run()
    assert abs(resumed["twice"][0] - fresh["twice"][0]) > 0.01
    close(resumed["twice"].values[3:], fresh["twice"].values[3:])
