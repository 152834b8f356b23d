"""`Neurons` beside `TwoLayerNetwork` on the same model: `python -m tests.benchmarks.neurons`.

The ratio is the time of the second over that of the first.
"""

from functools import partial

import torch

import stochflow as sf
from tests.benchmarks.race import Race, report
from tests.functionals.test_neurons import Neuron
from tests.support import langevin


def race(particles, examples, inputs, outputs, batch_size, steps):
    z = sf.laws.Normal([0.0] * inputs).sample(examples)
    y = torch.sin(2 * z[:, :outputs])

    def side(network):
        sizes = {"dimension": network.dimension, "particles": particles, "steps": steps}
        return sf.Experiment(
            langevin(network, 1e-4), sf.laws.Normal(), dt=0.05, seed=0, **sizes
        ).run, steps

    general = sf.functionals.Neurons(Neuron(inputs, outputs), z, y, batch_size=batch_size)
    plain = sf.functionals.TwoLayerNetwork(z, y, batch_size=batch_size)
    return Race(side(general), {"TwoLayerNetwork": side(plain)}, 1 / 1.3)


RACES = {
    "200 neurons, 200 examples of 1 input": partial(race, 200, 200, 1, 1, None, 4000),
    "1,000 neurons, 1,000 examples of 10 inputs": partial(race, 1000, 1000, 10, 1, None, 150),
    "The same with 3 outputs, in batches of 128": partial(race, 1000, 1000, 10, 3, 128, 1000),
    "1,000 neurons, 500 examples of 50 inputs": partial(race, 1000, 500, 50, 1, None, 100),
}

if __name__ == "__main__":
    report(RACES)
