"""Records that are taken a block at a time are those that would be taken one by one."""

import math

import pytest
import torch

import stochflow as sf
from tests.support import Reweighting, experiment, harmonic, identical

METRICS = {
    "KL": sf.metrics.KL(),
    "to Weibull": sf.metrics.KL(torch.distributions.Weibull(1.0, 1.7)),
    "mean": sf.metrics.Mean(),
    "W1": sf.metrics.Wasserstein(p=1),
    "W3": sf.metrics.Wasserstein([-1.0, 0.5, 2.0], 3),
    "entropy": sf.metrics.Entropy(),
}


def never(records):
    """A stopping rule has each record taken on its own."""
    return False


@pytest.mark.parametrize(
    "options",
    [
        {"particles": 333, "initial": sf.laws.Uniform(2, 3), "dt": 1e-4},
        {"replicas": 3, "record_every": 2},
        {"dtype": "float32"},
        {"dynamics": harmonic(temperature=sf.schedules.Power(1, 0.5))},
        {"integrator": Reweighting()},
    ],
)
def test_metrics_that_sort_give_the_same_bits_in_a_block(options):
    run = experiment(steps=301, metrics=METRICS, check_step=False, **options)
    identical(run.run(), run.replace(stop=never).run())


@pytest.mark.parametrize("dt", [0.01, math.pi / 300])
def test_other_algorithms_read_the_kept_particles_at_their_times(dt):
    metrics = {
        "free energy": sf.metrics.FreeEnergy(),
        "KL": sf.metrics.KL(),
        "sliced": sf.metrics.SlicedWasserstein([[0.0, 1.0], [2.0, 0.5]]),
    }
    cooling = harmonic(temperature=sf.schedules.Power(1, 0.5))
    run = experiment(cooling, dimension=2, dt=dt, steps=150, metrics=metrics)
    identical(run.run(), run.replace(stop=never).run())


def test_a_block_of_records_takes_one_sort(monkeypatch):
    sorted_rows, sort = [], sf.distances.line.sort_rows
    monkeypatch.setattr(
        sf.distances.line, "sort_rows", lambda x: sorted_rows.append(len(x)) or sort(x)
    )
    experiment(steps=2000, metrics={name: METRICS[name] for name in ("KL", "W1", "W3")}).run()
    assert len(sorted_rows) < 200 and sum(sorted_rows) < 2100
