"""Whole runs by Triton's kernels, against the same runs on the CPU."""

import math

import pytest
import torch

import stochflow as sf
from stochflow import functionals as f
from stochflow import kernels as k
from stochflow.experiment.run.accuracy.limited import LimitedHeun
from tests.compiler.gpu.support import DEVICE, both_runs, by_triton
from tests.support import close, cloud, experiment, langevin, needs_gpu

FIT = f.MMD(k.Gaussian([1, 2]) + k.Cosine([1, 1]), cloud(0, 5, 2)) + f.Quadratic([1, 2])
WELL = f.Potential(lambda x: x.cos().sum(-1))
DATA = cloud(1, 70, 20).points
NETWORK = f.TwoLayerNetwork(DATA, DATA[:, 0].sin())


def consensus(t, x, mu):
    weights = (-x.square().sum(-1, keepdim=True)).softmax(-2)
    return (weights * x).sum(-2, keepdim=True) - x


def forced(t, x):
    return math.sin(20 * t) - x if t < 0.015 else -2 * x


MODELS = {
    "pairs and features": (langevin(FIT, prior=sf.laws.Normal([0, 1])), {}),
    "walls": (langevin(WELL, space=sf.Box(-9, 9)), {"integrator": "heun"}),
    "torus": (
        langevin(f.Interaction(k.Cosine([1, -2])), space=sf.Torus()),
        {"integrator": "sra1", "replicas": 2},
    ),
    "acceptance": (langevin(WELL), {"integrator": "mala", "replicas": 3}),
    "velocities": (sf.dynamics.Underdamped(WELL, 1, 1), {"integrator": "baoab"}),
    "matrix": (
        sf.dynamics.SDE(lambda t, x: -x, [[1, 0], [1, 1]], "matrix"),
        {"integrator": "tamed"},
    ),
    "minibatch": (
        langevin(f.TwoLayerNetwork([0, 1, 2], [1, 0, 1], batch_size=2)),
        {"integrator": "leimkuhler-matthews", "dimension": 3},
    ),
    "network": (langevin(NETWORK), {"dimension": NETWORK.dimension, "steps": 2}),
    "softmax": (sf.dynamics.McKeanVlasov(consensus, 0.3), {"particles": 300}),
    "time": (sf.dynamics.SDE(forced, 0.5), {"brownian_dt": 0.005, "check_step": False}),
    "limited": (langevin(WELL), {"integrator": LimitedHeun(1.0, torch.ones(2), counts=True)}),
    "weights": (langevin(f.Interaction(k.Gaussian())), {"initial": cloud(2, 40, 2, weighted=True)}),
    "exits": (
        sf.dynamics.SDE(0, 9, space=sf.Box(-4, 4, walls="absorbing")),
        {"dimension": 1, "check_step": False},
    ),
    "common": (sf.dynamics.McKeanVlasov(0, 1, common_diffusion=2), {"check_step": False}),
    "sort": (sf.dynamics.McKeanVlasov(lambda t, x, mu: x.sort(-2).values - 2 * x, 1), {}),
}


SINGLE = MODELS if DEVICE == "cuda" else ["walls", "softmax", "network"]  # the interpreter is slow


@pytest.mark.parametrize(
    ("name", "dtype"), [*((x, "float64") for x in MODELS), *((x, "float32") for x in SINGLE)]
)
def test_a_run_has_the_particles_and_records_of_the_cpu(name, dtype):
    dynamics, options = MODELS[name]
    metrics = {"mean": sf.metrics.Mean(), "variance": sf.metrics.Variance()}
    defaults = {"dimension": 2, "steps": 3, "record_every": 2, "dtype": dtype, "metrics": metrics}
    gpu, cpu = both_runs(experiment(dynamics, **defaults | options))
    tolerance = 1e-11 if dtype == "float64" else 2e-5
    close(gpu.final.points.cpu(), cpu.final.points, tolerance)
    for name in metrics:
        assert "on the GPU" in gpu.routes[f"metric {name}"]
        close(gpu[name].values, cpu[name].values, tolerance, tolerance)


@pytest.mark.parametrize("every", [1, 2, 3, 7])
@pytest.mark.parametrize("coupling", [0, 1])
def test_steps_and_records_keep_their_numbers_from_stretch_to_stretch(every, coupling, monkeypatch):
    def drift(t, x, mu):
        return math.sin(20 * t) - (x - mu.mean() if coupling else x)

    monkeypatch.setattr("stochflow.compiler.gpu.plans._STRETCH", 4)
    metrics = {"timed": lambda snapshot: snapshot.time * snapshot.measure.mean()}
    options = {"steps": 23, "record_every": every, "metrics": metrics, "check_step": False}
    gpu, cpu = both_runs(experiment(sf.dynamics.McKeanVlasov(drift, 0), **options))
    close(gpu["timed"].values, cpu["timed"].values)


class Draws(sf.Integrator):
    def step(self, dynamics, state, t, dt, noise):
        return state.moved(noise.normal("own").flip(-2) + noise.uniform("own", noise.shape))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("d", [1, 2, 3, 4, 6, 13])
def test_the_noise_is_that_of_the_cpu(d, dtype):
    options = {"dimension": d, "dtype": dtype, "steps": 2, "check_step": False}
    options["replicas"] = 2 if d < 4 else None
    gpu, cpu = both_runs(experiment(integrator=Draws(), seed=2**63 + 2**31 + 5, **options))
    close(gpu.final.points.cpu(), cpu.final.points, 2e-15 if dtype == "float64" else 5e-7, 0)


@needs_gpu
def test_a_run_to_a_time_takes_the_steps_of_the_cpu():
    run = sf.Experiment(langevin(WELL), sf.laws.Normal(), particles=40, until=2, seed=0)
    gpu, cpu = both_runs(run)
    close(gpu.final.points.cpu(), cpu.final.points, 1e-8)


def test_a_step_whose_guard_fails_is_taken_again_by_its_own_branch():
    def drift(t, x):
        return torch.ones_like(x) if x.max() < 0.045 else -100 * x

    gpu, cpu = both_runs(
        experiment(sf.dynamics.SDE(drift, 0), [[0.0]] * 3, steps=9, check_step=False)
    )
    close(gpu.final.points.cpu(), cpu.final.points)


def test_a_kernel_that_disagrees_with_torch_is_dropped(monkeypatch):
    from stochflow.compiler.gpu import noise

    monkeypatch.setattr(noise, "_box_muller", lambda u, v, is_left: (u, v))
    with by_triton():
        result = experiment(steps=4, device=DEVICE).run()
    assert result.routes["step"].startswith("torch, since its compiled form disagreed with torch")
    close(result.final.points.cpu(), experiment(steps=4).run().final.points)
