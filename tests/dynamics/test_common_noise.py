import pytest
import torch

import stochflow as sf
from tests.support import close, experiment, within_errors


def flock(sigma=0.8, common=0.5, **options):
    def pull(t, x, mu):
        return mu.mean()[..., None, :] - x

    return sf.dynamics.McKeanVlasov(pull, sigma, common_diffusion=common, **options)


@pytest.mark.parametrize(
    "span",
    [
        {"until": 2},
        *({"dt": 0.02, "steps": 100, "integrator": name} for name in ("tamed", "sra1", "heun")),
    ],
)
def test_the_mean_of_a_flock_diffuses_by_both_noises(span):
    result = sf.Experiment(flock(), 0.0, particles=8, replicas=4000, seed=0, **span).run()
    assert result.routes["step"].startswith("compiled")
    assert within_errors(result.final.mean() ** 2, (0.5**2 + 0.8**2 / 8) * 2)
    spread = 0.8**2 / 2 * (1 - torch.e**-4) * 7 / 8  # which the common noise leaves alone
    assert within_errors(result.final.variance(), spread, bias=0.004)


@pytest.mark.parametrize(
    "model",
    [
        flock(0.0, lambda t, x, mu: 0.3 * x),
        flock(0.0, lambda t, x, mu: x.sqrt(), space=sf.Box(0)),
        flock([[0.0], [0.0]], [[1.0, 0.5, 0], [0, 1, 2]], noise="matrix"),
        sf.dynamics.FeynmanKac(flock(0.0), lambda t, x, mu: 0.0),
    ],
)
def test_with_no_noise_of_their_own_particles_stay_together(model):
    points = experiment(model, 1.0, particles=700, dimension=2, replicas=2).run().final.points
    close(points, points[:, :1].expand_as(points))
    assert (points[0, 0] != points[1, 0]).all()
    sf.testing.check(model, dimension=2)


def test_what_would_misread_common_noise_refuses_it():
    with pytest.raises(sf.InputError, match="density is itself random"):
        sf.density.evolve(flock(), sf.density.Grid((-9, 9), 64), sf.laws.Normal(), [1.0])
    with pytest.raises(sf.InputError, match="Itô's form"):
        flock(common=lambda t, x, mu: x, calculus="stratonovich")
