import math

import pytest
import torch

import stochflow as sf
from stochflow.dynamics import SDE, Underdamped
from stochflow.functionals import Potential, Quadratic
from tests.support import close, experiment, final, identical, langevin, within_errors

POLE, HEIGHT = [[0.0, 0.0, 1.0]], 1 / math.tanh(2) - 0.5
LIFT = Potential(lambda x: -2 * x[..., 2])


class Cylinder(sf.Space):
    def confine(self, x):
        return torch.cat([x[..., :2] / x[..., :2].norm(dim=-1, keepdim=True), x[..., 2:]], -1)

    def tangent(self, x, v):
        normal = torch.nn.functional.pad(x[..., :2], (0, 1))
        return v - normal * (normal * v).sum(-1, keepdim=True)


@pytest.mark.parametrize(
    ("model", "dt", "bias"),
    [
        (langevin(LIFT, space=sf.Sphere()), 0.005, 0.004),
        (Underdamped(LIFT, 1, 1, space=sf.Sphere()), 0.05, 0),
        (Underdamped(LIFT, 0.1, 1, space=sf.Sphere()), 0.1, 0.002),
    ],
)
def test_a_linear_potential_on_the_sphere_gives_the_mean_height_of_langevin(model, dt, bias):
    result = experiment(model, POLE, particles=40_000, dt=dt, steps=600).run()
    assert result.routes["step"].startswith("compiled")
    close(result.final.points.norm(dim=-1), torch.ones(40_000))
    assert within_errors(result.final.points[:, 2], HEIGHT, bias=bias)


@pytest.mark.parametrize("d", [2, 3, 20])
def test_brownian_motion_forgets_its_pole_at_the_rate_of_the_first_harmonic(d):
    model, pole = SDE(0, 2**0.5, space=sf.Sphere()), torch.eye(d)[:1]
    mu = final(model, pole, particles=10_000, dt=0.005 / (d - 1), steps=200)
    assert within_errors(mu.points[:, 0], math.exp(-1), bias=0.005)
    close(model.generator(lambda x: x[..., 0], 0.0, mu), (1 - d) * mu.points[:, 0])


def test_until_finds_the_step_on_a_sphere():
    model = langevin(LIFT, space=sf.Sphere())
    mu = sf.Experiment(model, POLE, particles=20_000, until=3, seed=0).run().final
    assert within_errors(mu.points[:, 2], HEIGHT, bias=0.005)


def test_a_run_on_the_sphere_takes_replicas_resumes_and_is_stored(tmp_path):
    energy = LIFT + sf.functionals.Interaction(sf.kernels.Gaussian())
    run = experiment(Underdamped(energy, 1, 1, space=sf.Sphere()), POLE, particles=30, replicas=2)
    run.replace(steps=10).run(checkpoint=tmp_path / "state.nc")
    identical(resumed := run.run(checkpoint=tmp_path / "state.nc"), run.run())
    resumed.save(tmp_path / "result.nc")
    assert sf.load(tmp_path / "result.nc").final.space == sf.Sphere()
    for component in (sf.Sphere(), run.dynamics, run.dynamics.overdamped):
        sf.testing.check(component)


@pytest.mark.parametrize("kinetic", [False, True])
def test_a_users_surface_needs_only_the_nearest_point_and_the_tangent(kinetic):
    model = Underdamped(Quadratic(2) + Potential(lambda x: -x[..., 0]), 2, 1, space=Cylinder())
    mu = final(model if kinetic else model.overdamped, [[1, 0, 0]], particles=10_000, steps=700)
    von_mises = torch.special.i1(torch.tensor(1.0)) / torch.special.i0(torch.tensor(1.0))
    assert within_errors(mu.points[:, 0], von_mises) and within_errors(mu.points[:, 2] ** 2, 0.5)


class Shell(sf.Space):
    def confine(self, x):
        return x / x.norm(dim=-1, keepdim=True)


class Oblique(sf.Space):
    def confine(self, x):
        return x / x.sum(-1, keepdim=True)

    def tangent(self, x, v):
        return v - v.mean(-1, keepdim=True)


class Ball(sf.Space):
    def confine(self, x):
        return x / x.norm(dim=-1, keepdim=True).clamp(min=1)


def test_a_space_with_an_interior_needs_no_tangent_even_from_its_wall():
    assert final(langevin(LIFT, space=Ball()), POLE, particles=50).points.norm(dim=-1).min() < 0.9


def on(space, initial=POLE, **options):
    return final(langevin(LIFT, space=space), initial, particles=50, **options)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: on(sf.Sphere(), [[0, 0, 2]]), r"initial: the point \[0.0, 0.0, 2.0\] .* Sphere"),
        (lambda: on(sf.Sphere(), [[0, 0, 0]]), "initial: .* outside Sphere"),
        (lambda: on(sf.Sphere(), sf.laws.Normal([0, 0, 0])), "initial: .* outside Sphere"),
        (lambda: on(sf.Sphere(), 1.0), "at least two coordinates"),
        (lambda: on(Shell()), r"Shell .* needs a method tangent"),
        (lambda: final(SDE(0, 1, space=Shell()), POLE), r"Shell .* needs a method tangent"),
        (lambda: Underdamped(LIFT, 1, 1, space=Shell()), "Shell.* tangent"),
        (lambda: on(Oblique()), "nearest point"),
        (lambda: on(sf.Sphere(), integrator=sf.integrators.MALA()), "MALA.*Sphere"),
        (lambda: sf.distances.entropy(on(sf.Sphere())), "Sphere"),
    ],
)
def test_what_a_surface_would_get_wrong_is_refused(attempt, cause):
    with pytest.raises(sf.InputError, match=cause):
        attempt()
