import math

import numpy as np
import pytest
import torch

import stochflow as sf
from stochflow.dynamics import Populations
from stochflow.metrics import Mean, Of, Variance
from tests.support import close, cloud, experiment, langevin, within_errors

NORMAL = sf.laws.Normal()


def payoff(x, y):
    """E[x²/2 + 2xy − y²/2 + x], whose saddle has the means −0.2 and −0.4."""
    own = x.integrate(x.points**2 / 2 + x.points) - y.integrate(y.points**2 / 2)
    return (own + 2 * x.mean() * y.mean()).sum(-1)


def game(temperature=0.5):
    return Populations({"x": payoff, "y": lambda x, y: -payoff(x, y)}, temperature)


def play(dynamics=None, particles=40, **options):
    initial = options.pop("initial", {"x": NORMAL, "y": NORMAL})
    return experiment(dynamics or game(), initial, particles=particles, **options)


@pytest.mark.parametrize("particles", [6000, {"x": 6000, "y": 2500}])
def test_a_game_settles_at_its_mixed_equilibrium(particles):
    start = {"x": NORMAL, "y": 1.0}
    run = sf.Experiment(game({"x": 0.5, "y": 0.2}), start, particles=particles, until=8, seed=0)
    result = run.run()
    assert result.routes["step"].startswith("compiled")
    for name, mean, variance in (("x", -0.2, 0.5), ("y", -0.4, 0.2)):
        points = result.final[name].points
        assert points.shape == (particles if particles == 6000 else particles[name], 1)
        assert within_errors(points, mean, 5)
        assert within_errors((points - mean) ** 2, variance, bias=0.005)


def test_its_density_has_the_same_equilibrium():
    law = sf.density.evolve(
        game(),
        sf.density.Grid([(-6, 6)] * 2, 96),
        {"x": NORMAL, "y": sf.laws.Normal(1, 0.5)},
        [12.0],
    )[0]
    close(law.mean(), [-0.2, -0.4], 0, 2e-3)
    close(law.variance(), [0.5, 0.5], 0, 1e-2)


@pytest.mark.parametrize("compiled", [True, False])
def test_sizes_and_dimensions_may_differ_and_only_real_particles_are_felt(compiled):
    def gap(x, y):
        return (x.mean().sum(-1) - y.integrate(y.points**2).sum(-1)) ** 2 / 2

    x, y = cloud(0, 9, 3, batch=(2,)).points, cloud(1, 4, 2, 0.5, batch=(2,)).points
    model, options = (
        Populations({"x": gap, "y": gap}, 0),
        {"check_step": False, "compiled": compiled},
    )
    final = experiment(model, {"x": x, "y": y}, **options).run().final
    for _ in range(20):
        excess = (x.mean(1).sum(-1) - y.square().mean(1).sum(-1))[:, None, None]
        x, y = x - 0.01 * excess, y + 0.01 * excess * 2 * y
    close(final["x"].points, x)
    close(final["y"].points, y)


def test_kernels_and_functionals_serve_inside_an_energy():
    kernel = sf.kernels.Gaussian()
    within = sf.functionals.Interaction(kernel)

    def energy(x, y):
        return within.value(x) - x.integrate(kernel.convolve(y, x.points))

    x, y = cloud(0, 5, 2), cloud(1, 12, 2)
    model = Populations({"x": energy}, 0, drifts={"y": 0.0})
    found = experiment(model, {"x": x.points, "y": y.points}).run().final
    alone = experiment(langevin(sf.functionals.MMD(kernel, y), 0), x.points).run().final
    close(found["x"].points, alone.points)
    close(found["y"].points, y.points)


def test_drifts_see_all_the_measures_and_keep_to_their_own_boxes():
    model = Populations(
        drifts={"prey": 1.0, "hunter": lambda t, x, mu: mu["prey"].mean()[..., None, :] - x},
        diffusion={"prey": 0.0, "hunter": lambda t, x, mu: 0.1 * x},
        space={"prey": sf.Euclidean(), "hunter": sf.Box(0, 9)},
    )
    sizes = {"prey": 3, "hunter": 4000}
    run = sf.Experiment(model, {"prey": 1.0, "hunter": 1.0}, particles=sizes, until=2, seed=0)
    final = run.run().final
    close(final["prey"].points, torch.full((3, 1), 3.0))
    assert within_errors(final["hunter"].points, 2 + math.exp(-2), bias=2e-3)
    assert final["hunter"].space == sf.Box(0, 9)


def test_metrics_say_which_population_they_measure():
    metrics = {
        "mean": Of("y", Mean()),
        "energy": Of("x", sf.metrics.Objective()),
        "film": Of("y", sf.metrics.Particles()),
        "own": lambda snapshot: payoff(**snapshot.measure),
    }
    result = play(particles={"x": 30, "y": 11}, metrics=metrics, replicas=2).run()
    close(result["mean"][:, -1].values, result.final["y"].mean())
    close(result["energy"].values, result["own"].values)
    close(result["own"][:, -1].values, payoff(**result.final))
    assert result.routes["metric own"].startswith("compiled")
    assert result["film"].shape == (2, 21, 11, 1)
    assert [ax.get_title() for ax in result.plot_final().axes] == [
        "population = x",
        "population = y",
    ]
    assert abs(result.step_error("mean")).max() < 0.02


def test_a_run_resumes_and_is_stored_and_swept_with_its_populations(tmp_path):
    run = play(particles={"x": 30, "y": 11}, metrics={"v": Of("x", Variance())}, replicas=3)
    whole = run.run()
    run.replace(steps=7).run(checkpoint=tmp_path / "run.nc")
    resumed = run.run(checkpoint=tmp_path / "run.nc")
    study = sf.sweep(lambda steps: run.replace(steps=steps), steps=[10, 20], replicas_per_task=2)
    study.save(tmp_path / "study.nc")
    assert sf.load(tmp_path / "study.nc").final["y"].points.shape == (2, 3, 11, 1)
    for other in (resumed, sf.load(tmp_path / "run.nc"), study.sel(steps=20)):
        assert other.final.keys() == {"x", "y"}
        close(other.final["y"].points, whole.final["y"].points, 1e-13)
        close(other["v"].values, whole["v"].values, 1e-13)


def test_a_population_of_one_is_drawn():
    assert len(play(particles={"x": 30, "y": 1}).run().plot_final().axes) == 2


def test_a_gradient_reaches_through_a_game():
    pull = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    model = Populations(
        {"x": lambda x: pull * x.mean()}, 0, drifts={"y": lambda t, x, mu: mu["x"].mean()}
    )
    run = play(model, {"x": 2, "y": 5}, initial={"x": 0.0, "y": 0.0}, check_step=False)
    run.run(differentiable=True).final["y"].mean().sum().backward()
    assert pull.grad == pytest.approx(-1e-4 * 19 * 20 / 2)


def test_a_coarse_step_of_a_small_stiff_population_is_refused():
    def well(stiffness):
        return lambda **mu: sum(stiffness * m.integrate(m.points**2) / 2 for m in mu.values())

    with pytest.raises(sf.RunError, match="too large"):
        play(Populations({"x": well(1), "y": well(150)}, 1), {"x": 5000, "y": 50}, steps=300).run()


def test_it_passes_the_checks_of_a_dynamics():
    sf.testing.check(game(), dimension=2)
    assert np.all(game().drift(0, sf.Measure([[0.0, 0.0]])).numpy() == [[-1, 0]])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: play(initial={"x": NORMAL}), "initial lacks the population 'y'"),
        (lambda: play(initial={"x": 0, "y": 0, "z": 0}), "initial has 'z'"),
        (lambda: play(initial=NORMAL), "initial must be a dict"),
        (lambda: play(particles={"x": 5}), "population 'y': particles is missing"),
        (lambda: game({"x": 1}), "temperature lacks the population 'y'"),
        (lambda: game(None), "'x' needs a temperature"),
        (lambda: Populations({"x": lambda a, b: 0}, 1), r"'x' takes \['a', 'b'\]"),
        (
            lambda: play(
                Populations({"x": payoff, "y": lambda y: y.points.mean()}, 1), {"x": 9, "y": 4}
            ).run(),
            "population 'y': its energy ignores the weights",
        ),
        (lambda: Of("x", Mean), r"write Mean\(\)"),
        (
            lambda: play(Populations(drifts={"x": 0, "y": lambda t, x: x}, diffusion=1)).run(),
            r"population 'y'.*takes \(t, x, mu\)",
        ),
        (lambda: play(metrics={"m": Mean()}), "must say which population"),
        (lambda: play(metrics={"m": Of("z", Mean())}).run(), "'z'"),
        (lambda: play(Populations({"x": payoff, "y": lambda y: y.points}, 1)).run(), "of 'y' must"),
        (
            lambda: play(Populations(drifts={"x": 0, "y": 0}, diffusion=1, space=sf.Box(0))).run(),
            r"initial\['x'\]: the point",
        ),
    ],
)
def test_a_slip_is_named(build, cause):
    with pytest.raises(sf.InputError, match=cause):
        build()
