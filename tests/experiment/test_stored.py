"""Files written in each released format version. They must open for ever, so never rewrite them."""

import shutil
from pathlib import Path

import stochflow as sf
from tests.support import close, experiment, harmonic

STORED = Path(__file__).with_name("stored")


def build(stiffness, steps=4):
    metrics = {"mean": sf.metrics.Mean()}
    return experiment(
        harmonic(stiffness, 0.5), [1.0, 2.0], dt=0.1, steps=steps, record_every=2, metrics=metrics
    )


def test_a_sweep_of_version_1_opens_whole():
    stored, fresh = sf.load(STORED / "sweep-1.nc").sel(stiffness=2), build(2).run()
    close(stored["mean"].values, fresh["mean"].values)
    close(stored.final.points, fresh.final.points)
    assert stored.provenance["parameters"]["dynamics"]["functional"]["stiffness"] == 2


def test_a_checkpoint_of_version_1_is_extended(tmp_path):
    path = shutil.copy(STORED / "checkpoint-1.nc", tmp_path)
    close(build(1, 8).run(checkpoint=path)["mean"].values, build(1, 8).run()["mean"].values)
