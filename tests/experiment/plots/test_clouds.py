import numpy as np

import stochflow as sf
from tests.support import experiment

STILL = sf.dynamics.SDE(0.0, 0.0)


def test_a_figure_says_that_it_shows_two_of_many_coordinates():
    figure = experiment(dimension=5).run().plot_final()
    assert "2 of 5 coordinates" in figure.axes[0].get_xlabel()


def test_particles_and_targets_are_drawn_by_weight():
    mu = sf.Measure(np.arange(100) % 2, 1 + 8 * (np.arange(100) % 2))
    metrics = {"x": sf.metrics.Particles(50), "W": sf.metrics.Wasserstein(mu)}
    result = experiment(STILL, mu, metrics=metrics, steps=1).run()
    assert abs(result["x"].mean() - 0.9) <= 0.1
    light, heavy = result.plot_final().axes[0].collections[0].get_segments()
    assert abs(light[1, 1] / heavy[1, 1] - 1 / 9) < 0.01


def test_one_heavy_particle_among_many_is_drawn():
    points, weights = np.zeros((6000, 2)), np.ones(6000)
    points[1], weights[1] = 1, 6000
    result = experiment(STILL, sf.Measure(points, weights), steps=1).run()
    ax = result.plot_final().axes[0]
    assert ax.collections[0].get_offsets()[ax.collections[0].get_sizes().argmax()].tolist() == [
        1,
        1,
    ]
    assert ax.get_xlim()[1] > 1
