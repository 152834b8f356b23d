import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import stochflow as sf
from stochflow.dynamics import SDE
from stochflow.functionals import MMD, Potential, Quadratic
from tests.support import close, experiment, final, harmonic, kuramoto, langevin

MEAN = {"mean": sf.metrics.Mean()}


def test_the_first_and_last_states_are_recorded():
    result = experiment(
        dt=0.1, steps=10, record_every=4, metrics=MEAN, replicas=3, dimension=2
    ).run()
    assert result["mean"].time.values.tolist() == [0, 0.4, 0.8, 1]
    assert result["mean"].dims == ("replica", "time", "coordinate")
    close(result["mean"].values[:, -1], result.final.mean())


def test_time_does_not_round_in_float32():
    assert experiment(dt=0.1, steps=10**6, dtype=torch.float32).time(10**6) == 100_000
    times = (
        experiment(
            SDE(0, 0), 0.0, dt=0.1, steps=30_000, dtype="float32", metrics=MEAN, record_every=10_000
        )
        .run()["mean"]
        .time
    )
    assert times.values.tolist() == [0, 1000, 2000, 3000]


def test_metrics_and_records_do_not_change_a_run():
    plain = final(steps=300, check_step=False)
    watched = final(
        steps=300, record_every=7, metrics={"W": sf.metrics.Wasserstein(), "KL": sf.metrics.KL()}
    )
    assert torch.equal(plain.points, watched.points)


def test_a_drawn_seed_is_recorded_and_no_global_state_changes():
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    first, second = (experiment(seed=None, particles=200_000, steps=2).run() for _ in range(2))
    assert first.seed != second.seed
    assert torch.equal(
        first.final.points, final(seed=first.seed, particles=200_000, steps=2).points
    )
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()
    assert (before[2], torch.float32) == (torch.get_num_threads(), torch.get_default_dtype())


@pytest.mark.parametrize("kernel", [sf.kernels.Cosine([1, 1, 1]), sf.kernels.Gaussian()])
def test_the_thread_count_changes_only_rounding(kernel):
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(final(langevin(MMD(kernel, [0, 1])), particles=100_000, steps=3).points)
    finally:
        torch.set_num_threads(threads)
    close(*results, 1e-13)


def test_a_replica_does_not_depend_on_the_others():
    assert torch.equal(final(replicas=5).points[0], final().points)


def test_a_blow_up_names_its_step_and_keeps_the_records():
    with pytest.raises(sf.RunError, match=r"step 6 \(t = 0.6\).*Tamed") as caught:
        experiment(
            SDE(lambda t, x: -(x**3), 0), 10.0, dt=0.1, steps=100, record_every=4, metrics=MEAN
        ).run()
    assert caught.value.result["mean"].time.values.tolist() == [0, 0.4]


@pytest.mark.parametrize(
    "dynamics",
    [
        harmonic(190),
        harmonic(150),
        kuramoto(200),
        kuramoto(300),
        kuramoto(500),
        kuramoto(3000),
        langevin(Quadratic([1] * 29 + [190])),
    ],
)
def test_a_step_too_large_to_be_right_is_refused(dynamics):
    dimension = 30 if isinstance(getattr(dynamics.functional, "stiffness", 0), torch.Tensor) else 1
    with pytest.raises(sf.RunError, match="too large"):
        final(
            dynamics,
            sf.laws.Uniform(0, 2 * math.pi),
            particles=50,
            steps=30,
            dimension=dimension,
        )


@pytest.mark.parametrize(
    ("dynamics", "integrator"),
    [
        (harmonic(1e4), "tamed"),
        (harmonic(190), "tamed"),
        (harmonic(190), "heun"),
        (sf.dynamics.Underdamped(Quadratic(5e4), 1, 1), "baoab"),
        (sf.dynamics.Underdamped(Quadratic(100), 1, 1), "euler-maruyama"),
        (SDE(lambda t, x: 12 * x.flip(-1) * torch.tensor([1, -1]) - x, 1), "euler-maruyama"),
        (SDE(0, lambda t, x: 30 * x), "euler-maruyama"),
    ],
)
def test_other_kinds_of_instability_are_found(dynamics, integrator):
    with pytest.raises(sf.RunError, match="too large"):
        final(dynamics, dimension=2, steps=300, integrator=integrator)


def van_der_pol(t, z):
    x, v = z.unbind(-1)
    return torch.stack([v, 2 * (1 - x**2) * v - x], -1)


def lorenz(t, u):
    x, y, z = u.unbind(-1)
    return torch.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 * z / 3], -1)


@pytest.mark.parametrize(
    ("drift", "dimension", "dt"), [(van_der_pol, 2, 0.01), (lorenz, 3, 0.00005)]
)
def test_cycles_and_chaos_are_not_taken_for_instability(drift, dimension, dt):
    assert final(SDE(drift, 0.1), dimension=dimension, dt=dt, steps=40_000).points.abs().max() < 60


def test_the_discrete_algorithm_can_be_studied():
    x = final(harmonic(190), particles=20_000, steps=200, check_step=False)
    assert x.variance() == pytest.approx(1 / (190 * 0.05), rel=0.05)


@pytest.mark.parametrize(
    ("dynamics", "initial"),
    [
        (SDE(lambda t, x: -(x**3), 0.1), 5.0),
        (langevin(Potential(lambda x: x.abs()), 0.1), 0.123),
        (langevin(MMD(sf.kernels.Energy(), [0, 1]), 0), sf.laws.Normal()),
        (
            SDE(lambda t, x: torch.stack([x[..., 1], -25 * x[..., 0] - 10 * x[..., 1]], -1), 1),
            sf.laws.Normal([0, 0]),
        ),
    ],
)
def test_transients_kinks_and_oscillators_are_not_taken_for_instability(dynamics, initial):
    assert final(dynamics, initial, particles=200, steps=1100).points.isfinite().all()


def test_steps_lost_to_float32_name_the_dtype():
    with pytest.raises(sf.RunError, match="float32"):
        final(SDE(1e-3, 0), 1000.0, steps=10**5, dtype=torch.float32)


def test_float32_may_come_to_rest_at_a_minimum():
    x = final(SDE(lambda t, x: 1000 - x, 0), 990.0, steps=3000, dtype=torch.float32).points
    assert x.dtype == torch.float32
    assert x == pytest.approx(1000, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dt": 0}, "dt must be positive"),
        ({"dt": math.nan}, "dt must be a finite number"),
        ({"steps": 1.5}, "steps must be a whole number"),
        ({"steps": 10**10}, "over the limit"),
        ({"particles": None}, "particles is missing"),
        ({"particles": 10**12}, "needs about .* GB"),
        (
            {"particles": 10**5, "steps": 10**9, "metrics": {"x": sf.metrics.Particles()}},
            "raise record_every",
        ),
        ({"initial": [1, 2, 3], "particles": 5}, "3 points but particles=5"),
        ({"initial": [1, 2], "dimension": 2}, "dimension=2"),
        ({"initial": [0, math.inf]}, "initial.*finite"),
        ({"integrator": "euler-marayama"}, "did you mean 'euler-maruyama'"),
        ({"dtype": "float16"}, "dtype"),
        ({"device": "abacus"}, "device"),
        ({"seed": -1}, "seed"),
        ({"brownian_dt": 0.003}, "whole multiple"),
        ({"metrics": {"KL/nats": sf.metrics.KL()}}, "'KL/nats'"),
        ({"metrics": {"time": sf.metrics.Mean()}}, "'time' is taken"),
        ({"metrics": {"m": sf.metrics.Mean}}, "an instance"),
        ({"metrics": {"m": lambda s: s.measure.points.mean()}, "replicas": 2}, "leading axis"),
        ({"metrics": {"m": lambda s: "text"}}, "real numbers"),
        ({"metrics": {"m": lambda s: s.measure.points.add_(1)}}, "in place"),
        ({"dynamics": SDE(lambda t, x: x @ torch.eye(1), 1)}, "give your tensors that dtype"),
        ({"dynamics": SDE(lambda t, x: torch.sin(t) * x, 1)}, "t is a Python float"),
        ({"stop": sf.stopping.Below("W", 1)}, "stopping rule"),
        ({"dynamics": Quadratic()}, "must be a Dynamics"),
    ],
)
def test_bad_input_is_named_before_the_first_step(options, cause):
    with pytest.raises(sf.InputError, match=cause):
        experiment(**options).run()


def test_a_stopping_rule_ends_the_run_at_its_record():
    options = {
        "initial": 1.0,
        "steps": 1000,
        "record_every": 10,
        "metrics": {"F": sf.metrics.Objective()},
    }
    result = experiment(harmonic(1, 0), stop=sf.stopping.Below("F", 0.1), **options).run()
    assert result.status == "stopped by rule"
    assert result["F"][-1] < 0.1 <= result["F"][-2]
    assert (
        experiment(harmonic(0, 0), stop=sf.stopping.Plateau("F", 3), **options).run()["F"].size == 6
    )


def test_no_graph_is_kept_unless_gradients_are_asked_for():
    stiffness = torch.ones((), dtype=torch.float64, requires_grad=True)
    assert not final(langevin(Potential(lambda x: stiffness * x**2))).points.requires_grad


@pytest.mark.parametrize("integrator", ["euler-maruyama", "heun", "sra1"])
def test_gradients_pass_through_a_run(integrator):
    def loss(length, scale, sigma, start):
        functional = MMD(sf.kernels.Gaussian(length), [0, 1]) + Potential(lambda x: scale * x.cos())
        dynamics = sf.dynamics.MeanFieldLangevin(functional, sigma)
        setup = experiment(
            dynamics,
            sf.laws.Normal(start, 1),
            particles=4,
            dt=0.1,
            steps=3,
            integrator=integrator,
            metrics={"F": sf.metrics.Objective()},
        )
        result = setup.run(differentiable=True)
        return result.final.variance().sum() + result.tensor("F").sum()

    assert torch.autograd.gradcheck(
        loss,
        [torch.tensor(0.8, dtype=torch.float64, requires_grad=True) for _ in range(4)],
        fast_mode=True,
    )


def test_an_optimiser_fits_a_parameter_through_one_experiment():
    stiffness = torch.tensor(1.0, requires_grad=True)
    setup, optimiser = (
        experiment(harmonic(stiffness, 0), 1.0, dt=0.1, steps=10, check_step=False),
        torch.optim.SGD([stiffness], lr=8),
    )
    for _ in range(40):
        optimiser.zero_grad()
        (setup.run(differentiable=True).final.points - 0.8**10).square().sum().backward()
        optimiser.step()
    assert stiffness.item() == pytest.approx(2, abs=1e-3)


def test_importing_the_package_does_not_load_torch():
    code = (
        "import sys, stochflow.cli.main as m; m.main(['--help']); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
