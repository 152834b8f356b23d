"""The GPU path. torch's meta device holds no data, so it shows any step that reads or copies."""

import pytest
import torch

import stochflow as sf
from stochflow import functionals as f
from stochflow import kernels as k
from stochflow.functionals.replay import HostWatch, Replay, is_frozen
from tests.support import close, cloud, experiment, final, langevin, needs_gpu

FIT = f.MMD(k.Gaussian([1, 2]) + k.Cosine([1, 1]), cloud(0, 5, 2)) + f.Quadratic([1, 2])
RUNS = [
    (langevin(FIT, prior=sf.laws.Normal([0, 1])), "euler-maruyama"),
    (langevin(f.Potential(lambda x: x.cos().sum(-1)), space=sf.Box(-9, 9)), "heun"),
    (langevin(f.Interaction(k.Laplace(0.1) * k.Gaussian()), space=sf.Torus()), "sra1"),
    (langevin(FIT), "mala"),
    (sf.dynamics.Underdamped(FIT, 1, 1), "baoab"),
    (sf.dynamics.SDE(lambda t, x: -x, [[1, 0], [1, 1]], "matrix"), "tamed"),
    (langevin(f.TwoLayerNetwork([0, 1, 2], [1, 0, 1], batch_size=2)), "leimkuhler-matthews"),
]


def dimension(dynamics):
    return getattr(getattr(dynamics, "functional", None), "dimension", 2)


@pytest.mark.parametrize(("dynamics", "name"), RUNS)
@torch.no_grad()
def test_a_step_neither_reads_from_the_device_nor_copies_to_it(dynamics, name):
    integrator, mu = (
        sf.component("integrator", name)(),
        cloud(0, 9, dimension(dynamics), batch=(2,), space=dynamics.space),
    )
    mu = dynamics.lift(mu, sf.Noise(0, mu.points))
    start, like = integrator.start(dynamics, mu, sf.Noise(0, mu.points, 0.01)), mu.points.to("meta")
    integrator.step(dynamics, start, 0.0, 0.01, sf.Noise(0, mu.points, 0.01))
    state = sf.State(mu.like(like), {key: value.to("meta") for key, value in start.extras.items()})
    noise = sf.Noise(0, like, 0.01)
    for noise.step in range(2):
        with HostWatch(like.device) as watch:
            state = integrator.step(dynamics.minibatch(noise), state, 0.0, 0.01, noise)
    assert watch.touches == []
    assert state.measure.points.is_meta


def test_the_loop_reads_nothing_between_records():
    def reads(steps):
        with HostWatch(torch.device("cpu")) as watch:
            final(langevin(FIT), dimension=2, steps=steps, check_step=False)
        return len(watch.touches)

    reads(1)
    assert reads(60) == reads(20) > 0


def test_no_users_code_is_frozen_into_a_graph():
    class Mine(k.Gaussian):
        pass

    assert is_frozen(FIT)
    assert not is_frozen(FIT + f.Potential(torch.cos))
    assert not is_frozen(f.Interaction(2 * Mine()))


@pytest.mark.parametrize("faithful", [True, False])
def test_a_graph_is_kept_only_if_it_gives_the_eager_result(faithful):
    replayed = []

    def record(function, example):
        return lambda x: replayed.append(1) or function(x if faithful else example)

    replay = Replay(f.Quadratic(2), mu := cloud(0, 5), record)
    for step in range(20):
        close(replay(mu.points + step), 2 * (mu.points + step))
    assert len(replayed) == (5 if faithful else 1)


@needs_gpu
@pytest.mark.parametrize(("dynamics", "name"), RUNS)
def test_a_gpu_gives_the_result_of_the_cpu(dynamics, name):
    options = {
        "integrator": name,
        "dimension": dimension(dynamics),
        "steps": 40,
        "metrics": {"m": sf.metrics.Mean()},
    }
    cpu, gpu = (experiment(dynamics, device=device, **options).run() for device in ("cpu", "cuda"))
    close(gpu.final.points.cpu(), cpu.final.points, 1e-8)
    close(gpu["m"].values, cpu["m"].values, 1e-8)


@needs_gpu
def test_a_small_run_on_a_gpu_uses_a_graph():
    final(langevin(FIT), dimension=2, steps=40, device="cuda")
    assert FIT._replay.run.__name__ == "replay"
