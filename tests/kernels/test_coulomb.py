import math

import pytest
import torch

import stochflow as sf
from stochflow.functionals import Interaction, Quadratic
from stochflow.kernels import Coulomb
from stochflow.numerics.autodiff import gradient
from tests.support import close, cloud, experiment, langevin


@pytest.mark.parametrize(("d", "value"), [(1, -math.log(2)), (2, -math.log(2)), (3, 0.5)])
def test_two_charges_see_each_other_and_not_themselves(d, value):
    mu = sf.Measure(torch.eye(d)[0] * torch.tensor([[-1.0], [1.0]]))
    close(Coulomb().convolve(mu, mu.points), [value / 2] * 2, 1e-6)
    close(Interaction(Coulomb()).gradient(mu)[1, 0], -0.125 if d == 3 else -0.25, 1e-6)


@pytest.mark.parametrize(("d", "flux"), [(2, 2 * math.pi), (3, 4 * math.pi)])
def test_the_periodic_kernel_solves_poissons_equation_with_mean_zero(d, flux):
    profile, z = Coulomb().on(sf.Torus(3), d).profile, cloud(0, 30, d, 3).points
    laplacian = sum(gradient(lambda z: gradient(profile, z)[..., k], z)[..., k] for k in range(d))
    close(laplacian, torch.full((30,), flux / 3**d, dtype=torch.float64), 1e-7)
    seam = torch.cat([torch.full_like(z[:, :1], 1.5 - 1e-12), z[:, 1:]], -1)
    assert gradient(profile, seam)[:, 0].abs().max() < 1e-9
    centres = torch.cartesian_prod(*[(torch.arange(30).double() + 0.5) / 10] * d)
    assert abs(profile(centres).mean()) < 5e-4


def test_rock_salt_has_madelungs_constant():
    sites = torch.cartesian_prod(*[torch.arange(2).double()] * 3)[1:]
    profile, near = Coulomb().on(sf.Torus(2), 3).profile, 1e-5 * torch.eye(3).double()[0]
    own_images = profile(near) - 1 / near.norm()
    close(own_images + ((-1) ** sites.sum(-1) * profile(sites)).sum(), -1.7475645946, 1e-7)


@pytest.mark.parametrize(("d", "moment"), [(2, 1 / 2), (3, 3 / 5)])
def test_a_confined_gas_fills_the_unit_ball(d, moment):
    model = langevin(Interaction(Coulomb()) + Quadratic(1), 0)
    start = sf.laws.Normal([0] * d, 0.8)
    mu = experiment(model, start, particles=600, dt=0.02, steps=200).run().final
    radii = mu.points.norm(dim=-1)
    # With N charges, space falls short by about N^(−2/3).
    assert radii.square().mean() == pytest.approx(moment, abs=0.002 if d == 2 else 0.015)
    assert 0.9 < radii.max() < 1.03


def test_a_run_takes_multipoles_for_weighted_replicas_and_agrees_with_all_pairs():
    mu = cloud(0, 5000, 2, batch=(2,), weighted=True)
    run = experiment(langevin(Interaction(Coulomb())), mu, steps=1, dt=1e-4)
    result = run.run()
    assert result.routes["force of Coulomb"] == "multipoles"
    some = mu.points[:, :50]
    close(
        Coulomb().convolve_gradient(mu, mu.points)[:, :50],
        Coulomb().convolve_gradient(mu, some),
        1e-7,
    )


def test_the_gradient_of_the_energy_goes_through_the_multipoles():
    x = cloud(0, 5000, 2).points.requires_grad_()
    energy = Interaction(Coulomb())
    (slopes,) = torch.autograd.grad(energy.value(sf.Measure(x)), x)
    close(5000 * slopes[:50], energy.gradient(sf.Measure(x.detach()), x.detach()[:50]), 1e-7)


def test_coulomb_passes_the_check_and_refuses_four_dimensions():
    sf.testing.check(Coulomb())
    sf.testing.check(Coulomb(), space=sf.Torus(), dimension=2)
    with pytest.raises(sf.InputError, match="three dimensions, not in 4"):
        Coulomb().convolve(mu := cloud(0, 5, 4), mu.points)
