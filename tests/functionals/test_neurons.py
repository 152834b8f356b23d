import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from torch import nn

import stochflow as sf
from stochflow.experiment.results.provenance import describe
from stochflow.functionals import Neurons, TwoLayerNetwork
from tests.support import close, cloud, experiment, langevin

Z = cloud(0, 40, 2).points
Y = torch.sin(2 * Z)


class Neuron(nn.Module):
    """a · tanh(w·z + b), with its parameters in that order."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.a, self.layer = nn.Parameter(torch.zeros(outputs)), nn.Linear(inputs, 1)

    def forward(self, z):
        return self.a * torch.tanh(self.layer(z))


def trained(network, **options):
    options = {"particles": 30, "dt": 0.05, "dimension": network.dimension} | options
    return experiment(langevin(network, 1e-4), sf.laws.Normal(), **options).run()


@pytest.mark.parametrize(
    ("targets", "loss", "batch_size", "replicas"),
    [(Y[:, :1], "squared", None, None), ((Y[:, 0] > 0) * 1, "cross-entropy", 8, 2)],
)
def test_a_module_that_is_a_two_layer_neuron_gives_the_same_run(
    targets, loss, batch_size, replicas
):
    plain = TwoLayerNetwork(Z, targets, "tanh", loss, batch_size)
    general = Neurons(Neuron(2, plain.targets.shape[1]), Z, targets, loss, batch_size)
    expected = trained(plain, replicas=replicas, compiled=False)
    found = trained(general, replicas=replicas)
    assert found.routes["step"].startswith("compiled")
    close(found.final.points, expected.final.points)
    close(general.predict(found.final, Z[:3]), plain.predict(found.final, Z[:3]))


def test_a_deep_module_with_frozen_parts_keeps_the_contract_and_is_left_alone():
    module = nn.Sequential(
        nn.Linear(2, 2), nn.BatchNorm1d(2, affine=False), nn.Dropout(), nn.Tanh(), nn.Linear(2, 2)
    )
    module[0].bias.requires_grad_(False)
    network = Neurons(module, Z[:9], Y[:9])
    assert network.dimension == 10
    sf.testing.check(network)
    assert module.training and module[0].weight.dtype == torch.float32

    mu = cloud(1, 1, 10)
    own = [p for p in module.double().eval().parameters() if p.requires_grad]
    nn.utils.vector_to_parameters(mu.points[0], own)
    close(network.predict(mu, Z), module(Z).detach())


def test_examples_may_be_images_or_codes():
    images, codes = cloud(2, 12, 9).points.reshape(12, 1, 3, 3), torch.arange(12.0) * 3
    convolution = nn.Sequential(nn.Conv2d(1, 1, 3), nn.Flatten())
    found = trained(Neurons(convolution, images, Y[:12, 0], batch_size=4), dtype="float32", steps=3)
    assert found.final.points.shape == (30, 10)

    class Table(nn.Embedding):
        def forward(self, z):
            return super().forward(z[:, 0].long())

    mu = cloud(3, 5, 34)
    close(Neurons(Table(34, 1), codes, Y[:12, 0]).predict(mu, codes)[:, 0], mu.mean()[::3])


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (nn.Linear(2, 3), r"does not fit the targets.*\[4, 3\].*\[4, 2\]"),
        (nn.Linear(5, 2), r"cannot be a neuron for inputs of shape \[4, 2\]"),
        (nn.Tanh(), "no trainable parameters"),
        (torch.tanh, "module must be a Module"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(module, cause):
    with pytest.raises(sf.InputError, match=cause):
        Neurons(module, Z, Y)


@pytest.mark.parametrize("build", [TwoLayerNetwork, lambda *a, **k: Neurons(Neuron(1, 1), *a, **k)])
def test_data_far_from_unit_scale_are_learnt_in_their_own_units(build):
    """Like a geyser's: minutes of waiting near 70, and eruptions of two lengths, in seconds."""
    rng = np.random.default_rng(0)
    waiting = rng.normal(rng.choice([54, 80], 120), 6)
    seconds = 120 + 140 / (1 + np.exp((67 - waiting) / 3)) + rng.normal(0, 15, 120)

    def explained(network):
        mu = trained(network, steps=200, check_step=False).final
        return (
            1 - np.mean((network.predict(mu, waiting)[:, 0].numpy() - seconds) ** 2) / seconds.var()
        )

    assert explained(build(waiting, seconds, standardise=True)) > 0.85
    assert explained(build(waiting, seconds, standardise=False)) < 0.1


def test_only_columns_that_are_off_scale_are_standardised():
    data = torch.stack([Z[:, 0], 1e-3 * Z[:, 1], torch.ones(40)], 1)
    seen = TwoLayerNetwork(data, Y).inputs
    assert torch.equal(seen[:, ::2], data[:, ::2])
    close(seen[:, 1].std(correction=0), 1.0)
    close(TwoLayerNetwork(Z, Y, standardise=True).targets.std(0, correction=0), [1.0, 1.0])


@pytest.mark.parametrize("build", [TwoLayerNetwork, lambda *a: Neurons(Neuron(2, 2), *a)])
def test_predict_matches_columns_by_label(build):
    table = pd.DataFrame(Z.numpy(), columns=["area", "age"])
    network, mu = build(table, Y), cloud(1, 6, 5)
    expected, swapped = network.predict(mu, Z), table[["age", "area"]]
    for inputs in (swapped, xr.DataArray(swapped), table.set_axis(["p", "q"], axis=1)):
        close(network.predict(mu, inputs), expected)
    close(build(xr.DataArray(table), Y).predict(mu, xr.DataArray(swapped).T), expected)
    for labels in (["age", "price"], ["age", "age"]):
        with pytest.raises(sf.InputError, match="columns do not match"):
            network.predict(mu, table.set_axis(labels, axis=1))
    assert describe(network).keys() == describe(build(Z, Y)).keys()
    assert not any("columns" in key for key in describe(network))


def test_a_module_is_not_given_other_units_unasked():
    hours, line = torch.arange(1.0, 41.0), nn.Linear(1, 1, bias=False)
    for inputs, targets, off in ((hours, Y[:, 0], "inputs"), (Z[:, 0], hours, "targets")):
        with pytest.raises(sf.InputError, match=f"the {off} are far.*=True.*standardise=False"):
            Neurons(line, inputs, targets)
    network = Neurons(line, hours, 2 * hours, standardise=False)
    close(network.value(sf.Measure([[2.0]])), 0.0)


def test_a_loss_that_pools_the_examples_is_refused_with_a_remedy():
    with pytest.raises(sf.InputError, match='pass loss="squared", or else your own'):
        Neurons(Neuron(2, 2), Z, Y, loss=nn.MSELoss())
    with pytest.raises(sf.InputError, match="one value for each example"):
        TwoLayerNetwork(Z, Y, loss=nn.functional.mse_loss).value(cloud(1, 6, 5))
