import pytest
import torch

import stochflow as sf
from tests.support import experiment, harmonic, langevin

WELLS = langevin(sf.functionals.Potential(lambda x: (x.abs() - 3).square().sum(-1) * 2))
METRICS = {
    "mean": sf.metrics.Mean(),
    "own": lambda snapshot: snapshot.measure.mean(),
    "square": sf.metrics.Expectation(lambda x: x**2),
}


def run(dynamics, **options):
    options = {"dt": 0.02, "steps": 1500, "record_every": 5, "metrics": METRICS} | options
    return experiment(dynamics, **options)


def test_chains_that_keep_to_their_wells_give_no_average_unless_they_agree_on_it(tmp_path):
    run(WELLS, steps=700).run(checkpoint=tmp_path / "run.nc")
    resumed = run(WELLS).run(checkpoint=tmp_path / "run.nc")
    assert resumed.dataset.equals(run(WELLS).run().dataset)
    result = sf.load(tmp_path / "run.nc")
    for name in ("mean", "own"):
        with pytest.raises(sf.InputError, match="chains disagree.*run longer"):
            result.average(name)
    assert result.average("square").covers(9 + 0.25 / (1 - 0.04))


@pytest.mark.parametrize("replicas", [2, 10])
def test_replicas_in_different_wells_give_no_average(replicas):
    start = torch.tensor([3.0, -3.0]).repeat(replicas // 2).reshape(-1, 1, 1)
    with pytest.raises(sf.InputError, match="replicas disagree"):
        run(WELLS, initial=start).run().average("mean")


def test_chains_and_replicas_that_mix_are_averaged():
    assert run(harmonic(), replicas=8).run().average("mean").covers(0.0)


def test_chains_with_fixed_weights_are_compared_too():
    start = sf.Measure([3.0, -3.0] * 10, weights=range(1, 21))
    with pytest.raises(sf.InputError, match="chains disagree"):
        run(WELLS, initial=start).run().average("mean")
