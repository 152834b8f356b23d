import numpy as np
import pytest
import torch

import stochflow as sf
from stochflow_rbm import RBM
from tests.rbm.families import harrison


def final_points(rbm, **options):
    experiment = sf.Experiment(rbm, initial=0.0, seed=0, **options)
    return experiment.run(progress=False).final.points.numpy()


def test_one_step_of_any_size_is_exact_in_one_dimension():
    # Without drift, Z(t) has the law of |W(t)|.
    points = final_points(RBM(0, 4, 1), particles=40_000, dt=1.0, steps=1)
    assert abs(points.mean() - 2 * np.sqrt(2 / np.pi)) < 4 * points.std() / 200


def test_harrisons_tandem_settles_at_its_stationary_means():
    points = final_points(harrison().rbm, particles=4000, dt=0.01, steps=600)
    assert (points >= 0).all()
    assert (abs(points.mean(0) - [0.5, 0.75]) < 4 * points.std(0) / np.sqrt(4000)).all()


def test_other_integrators_push_obliquely_too():
    rbm = RBM([-1, 2], np.zeros((2, 2)), [[1, 0], [-1, 1]])
    points = final_points(rbm, integrator="euler-maruyama", particles=2, dt=0.1, steps=10)
    np.testing.assert_allclose(points, [[0, 1], [0, 1]], atol=1e-12)


def test_the_push_is_differentiable():
    x = torch.tensor([[-1.0, 3.0], [-1.0, 0.5], [1.0, 1.0]], dtype=torch.float64)
    assert torch.autograd.gradcheck(harrison().rbm.space.displacement, x.requires_grad_())


def test_the_reflecting_integrator_refuses_other_dynamics():
    sde = sf.dynamics.SDE(lambda t, x: -x, lambda t, x: 1.0)
    with pytest.raises(sf.InputError, match="runs an RBM"):
        sf.Experiment(sde, integrator="reflecting", initial=0.0, particles=2, dt=0.1, steps=1)
