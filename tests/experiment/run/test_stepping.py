"""Compiled steps are those of torch, whatever the model does."""

import dataclasses
import math

import pytest
import torch

import stochflow as sf
from stochflow.dynamics import SDE, McKeanVlasov, MeanFieldLangevin, Underdamped
from stochflow.experiment.run.course import Course
from stochflow.experiment.run.setting import Setting, running
from stochflow.experiment.run.timetable import EqualSteps
from stochflow.functionals import Potential, Quadratic
from tests.support import close, experiment, langevin

WELL = Potential(lambda x: ((x**2 - 1) ** 2 / 4).sum(-1))
COUPLED = Potential(lambda x: x.square().sum(-1) ** 2 / 8 + x[..., 0] * x[..., -1])
WAVE = Potential(lambda x: x.cos().sum(-1))
ROUGH = SDE(lambda t, x: t - x**3, lambda t, x: (1 + t + x * x) ** 0.5 / 2)


class Spread(sf.Functional):
    def value(self, mu):
        return mu.variance().sum(-1)


class Momentum(sf.Integrator):
    """Keeps a tensor for each particle, one for each replica and one for all."""

    def start(self, dynamics, measure, noise):
        x = measure.points
        return sf.State(measure, {"v": 0 * x, "mean": measure.mean(), "age": x.new_zeros(())})

    def step(self, dynamics, state, t, dt, noise):
        mu, old = state.measure, state.extras
        v = 0.9 * old["v"] + dynamics.drift(t, mu) + noise.normal("shared", (1,))[..., None]
        x = mu.points + dt * (v - old["mean"][..., None, :] / (1 + old["age"]))
        x = x + noise.uniform()[..., None] * noise.increment() * (noise.step % 7 < 5)
        return state.moved(x, v=v, mean=mu.mean(), age=old["age"] + dt)


def pieces(t, x):
    return -x if t < 0.105 else x.sin() * min(t, 0.15)


CASES = {
    "constant": (MeanFieldLangevin(Quadratic([1, 2, 3]), 1.0), {}),
    "cooling": (MeanFieldLangevin(WELL, temperature=sf.schedules.Logarithmic()), {}),
    "prior": (MeanFieldLangevin(Spread() + COUPLED, 1.0, prior=sf.laws.Normal(1, 2)), {}),
    "torus": (MeanFieldLangevin(WAVE, 3.0, space=sf.Torus()), {}),
    "box": (Underdamped(WELL, 1, 30, space=sf.laws.Box([0, 0, -math.inf], 1)), {}),
    "kinetic": (Underdamped(WELL, 1, 1), {"integrator": "heun"}),
    "branches": (SDE(pieces, lambda t, x: 1 + t), {}),
    "matrix": (SDE(-1.0, [[1, 2], [3, 4], [5, 6]], "matrix"), {"brownian_dt": 0.0025}),
    "stratonovich": (SDE(0.0, lambda t, x: x.sin(), "scalar", "stratonovich"), {}),
    "law": (McKeanVlasov(lambda t, x, mu: -x, lambda t, x, mu: mu.variance()[..., None, :]), {}),
    "tamed": (ROUGH, {"integrator": "tamed"}),
    "milstein": (ROUGH, {"integrator": "milstein"}),
    "heun": (ROUGH, {"integrator": "heun"}),
    "sra1": (MeanFieldLangevin(WELL, sf.schedules.Power()), {"integrator": "sra1"}),
    "memory": (MeanFieldLangevin(WELL, 1.0), {"integrator": "leimkuhler-matthews"}),
    "mala": (MeanFieldLangevin(COUPLED, 1.0), {"integrator": sf.integrators.MALA(warmup=9)}),
    "mala together": (MeanFieldLangevin(Spread() + WELL, 1.0), {"integrator": "mala"}),
    "extras": (MeanFieldLangevin(WELL, 1.0), {"integrator": Momentum()}),
}


def build(dynamics, **options):
    options = {"particles": 37, "dimension": 3, "dt": 0.01, "steps": 20, "seed": 5} | options
    return sf.Experiment(dynamics, sf.laws.Uniform(), **options)


def tensors(state):
    return [state.measure.points, *state.extras.values()]


def is_compiled(experiment):
    return experiment.explain().startswith("step: compiled")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "size", [{"particles": 1}, {"particles": 701, "replicas": 2}, {"dtype": "float32"}]
)
def test_compiled_steps_are_torchs_however_they_are_grouped(name, size):
    dynamics, options = CASES[name]
    experiment = build(dynamics, **options, **size)
    with running(experiment, False):
        setting, table = Setting(experiment, 5, None), EqualSteps(0.01, 20, 20)
        run = Course(
            setting, experiment.integrator, table, setting.start, substeps=experiment.substeps
        )
        start, advance = run.start, run.stepper.advance
        before = [x.clone() for x in tensors(start)]
        whole = advance(start, 0, 20)
        parts = advance(advance(advance(start, 0, 1), 1, 13), 13, 20)
        assert run.stepper.route.startswith("compiled") and "torch" not in run.stepper.route
        run.stepper.variants.abandon("this is the reference")
        plain = advance(start, 0, 20)
    for a, b, c in zip(tensors(whole), tensors(parts), tensors(plain), strict=True):
        assert torch.equal(a, b)
        close(a, c, 1e-4 if "dtype" in size else 1e-11)
    assert all(map(torch.equal, before, tensors(start)))


@pytest.mark.parametrize("name", ["cooling", "prior", "mala"])
def test_threads_change_nothing(name):
    dynamics, options = CASES[name]
    experiment, threads = build(dynamics, particles=20_001, **options), torch.get_num_threads()
    assert is_compiled(experiment)
    try:
        finals = [torch.set_num_threads(k) or experiment.run().final.points for k in (1, 2)]
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*finals)


def test_code_with_effects_runs_at_every_step_on_real_tensors():
    seen = []

    def drift(t, x):
        seen.append((t, x))
        return -x

    build(SDE(drift, 1.0), steps=300).run()
    assert {round(100 * t) for t, _ in seen} >= set(range(300))
    assert all(type(x) is torch.Tensor for _, x in seen)


def test_a_number_that_a_metric_changes_is_read_at_the_next_step():
    settings = {"speed": 0.0}

    def meddle(snapshot):
        settings["speed"] += 1
        return 0

    experiment = build(SDE(lambda t, x: settings["speed"], 0.0), metrics={"m": meddle})
    experiment = experiment.replace(initial=0.0, record_every=5)
    assert is_compiled(experiment)
    settings["speed"] = 0.0
    close(experiment.run().final.points, torch.full((37, 3), 0.05 * (1 + 2 + 3 + 4)).double(), 1e-7)


@pytest.mark.parametrize("particles", [10, 20_000])
def test_a_function_that_needs_the_time_as_a_float_gets_every_time(particles):
    dynamics = SDE(lambda t, x: math.cos(t), 0.0)
    end = build(dynamics, particles=particles).replace(initial=0.0).run().final.points
    close(end, torch.full_like(end, sum(0.01 * math.cos(k / 100) for k in range(20))), 1e-13)


def test_a_step_that_cannot_be_compiled_is_taken_by_torch_and_says_where():
    dynamics = SDE(lambda t, x: -x * x.max().item() if t > 0.045 else -x, 1.0)
    result = build(dynamics).run()
    assert result.routes["step"].startswith("compiled")
    assert "torch took 15, since it takes numbers out" in result.routes["step"]
    assert "test_stepping.py:" in result.routes["step"]
    close(result.final.points, build(dynamics, compiled=False).run().final.points, 1e-13)


def test_an_error_in_a_later_step_comes_at_that_step():
    dynamics = MeanFieldLangevin(Quadratic(), lambda t: 0.125 - t)
    with pytest.raises(sf.InputError, match="t = 0.13"):
        build(dynamics, check_step=False).run()


def test_an_integrator_may_change_the_weights():
    class Selecting(sf.Integrator):
        def step(self, dynamics, state, t, dt, noise):
            mu = state.measure
            return sf.State(sf.Measure(mu.points, mu.weights * (dt * mu.points[..., 0]).exp()))

    end = build(SDE(0.0, 0.0), integrator=Selecting()).run().final
    close(end.weights, (0.2 * end.points[:, 0]).softmax(0), 1e-13)


def test_a_stiff_run_of_many_particles_is_still_refused():
    with pytest.raises(sf.RunError, match="too large"):
        build(MeanFieldLangevin(Quadratic(190), 1.0), particles=20_000).run()


def test_a_schedule_that_overflows_is_named():
    dynamics = MeanFieldLangevin(Quadratic(), sf.schedules.Power(1e-300, -400, 1e-3))
    with pytest.raises(sf.InputError, match="sigma at t = 0.01"):
        build(dynamics).run()


def test_an_extra_that_a_metric_resets_stays_reset():
    def age(snapshot):
        value = snapshot.extras["age"].clone()
        snapshot.extras["age"].zero_()
        return value

    dynamics, options = CASES["extras"]
    result = build(
        dynamics, **options, metrics={"age": age}, record_every=5, check_step=False
    ).run()
    close(result["age"].values, [0, 0.05, 0.05, 0.05, 0.05])


@pytest.mark.parametrize("particles", [8192, 100_000])
def test_a_stiff_kind_of_particle_is_found_among_interleaved_ones(particles):
    rates = torch.tensor([1.0, 50, 190, 190]).repeat(particles // 4)
    dynamics = SDE(lambda t, x: torch.stack([-x[..., 1] * x[..., 0], 0 * x[..., 1]], -1), [1, 0])
    with pytest.raises(sf.RunError, match="too large"):
        sf.Experiment(dynamics, torch.stack([0 * rates, rates], -1), dt=0.01, steps=20).run()


def test_a_dynamics_with_a_memory_sees_only_the_whole_cloud():
    sizes = set()
    build(SDE(lambda t, x: sizes.add(x.shape) or -x, 1.0), particles=10_000).run()
    assert sizes == {(10_000, 3)}


def test_a_model_may_insist_on_its_size_and_bring_an_unhashable_space():
    @dataclasses.dataclass
    class Wall(sf.laws.Space):
        def confine(self, x):
            return x.abs()

    def f(x):
        assert x.shape[-2] == 20_000
        return x.square().sum(-1)

    dynamics = MeanFieldLangevin(Potential(f) + Quadratic(), 1.0, space=Wall())
    experiment = build(dynamics, particles=20_000, metrics={"F": sf.metrics.Objective()})
    close(experiment.run()["F"].values, experiment.run(differentiable=True)["F"].values)


def test_an_integrator_may_widen_the_dtype():
    factor = torch.ones(3, dtype=torch.float64)

    class Widening(sf.Integrator):
        def step(self, dynamics, state, t, dt, noise):
            return state.moved(state.measure.points + factor * noise.increment())

    experiment = build(SDE(0.0, 1.0), integrator=Widening(), dtype="float32")
    assert experiment.run().final.points.dtype == torch.float64


def test_a_branch_on_the_particles_is_followed_at_every_step():
    dynamics = SDE(lambda t, x: -3 * x if x.mean() > 0.5 else 1 - x, 0.1)
    experiment = build(dynamics, steps=300, check_step=False)
    result = experiment.run()
    assert "torch" not in result.routes["step"]
    close(result.final.points, experiment.replace(compiled=False).run().final.points, 1e-11)


def test_a_model_that_changes_at_every_step_is_soon_left_to_torch():
    settings = {"speed": 0.0}

    def meddle(snapshot):
        settings["speed"] += 1
        return 0

    dynamics = SDE(lambda t, x: settings["speed"], 0.0)
    result = build(dynamics, steps=100, metrics={"m": meddle}).replace(initial=0.0).run()
    assert "too often" in result.routes["step"]
    close(result.final.points, torch.full((37, 3), 0.01 * sum(range(1, 101))).double())


def test_mala_forgets_the_energies_of_a_model_that_a_metric_has_changed():
    rate = torch.ones((), dtype=torch.float64)

    def control(snapshot):
        return float(rate.fill_(4.0 if snapshot.time >= 1 else 1.0))

    dynamics = MeanFieldLangevin(Potential(lambda x: rate * (x * x / 2 + 1).sum(-1)), temperature=1)
    options = {"particles": 4000, "dimension": 1, "dt": 0.1, "steps": 60, "integrator": "mala"}
    variance = build(dynamics, metrics={"rate": control}, **options).run().final.variance()
    assert abs(variance - 0.25) < 4 * 0.25 * math.sqrt(2 / 4000)


def test_compiled_code_that_goes_wrong_late_is_found_and_its_steps_are_taken_again(monkeypatch):
    from stochflow.compiler.record import pointwise
    from stochflow.experiment.run import auditing

    monkeypatch.setitem(pointwise.ANY_DTYPE, "relu", lambda x: (x < 0).where(0, 2 * x))
    monkeypatch.setattr(auditing, "_SHARE", math.inf)
    dynamics = SDE(lambda t, x: 1 - (x - 3).relu(), 0.0)
    experiment = build(dynamics, steps=600, metrics={"mean": sf.metrics.Mean()}, record_every=50)
    result, plain = experiment.run(), experiment.replace(compiled=False).run()
    assert "disagreed with torch" in result.routes["step"]
    close(result["mean"].values, plain["mean"].values)


def test_forces_between_all_pairs_need_no_matrix_of_pairs():
    def alignment(t, x, mu):
        gaps = x[..., None, :, :] - x[..., :, None, :]
        return (gaps / (1 + gaps.square().sum(-1, keepdim=True))).mean(-2)

    experiment = build(McKeanVlasov(alignment, 0.1), particles=6000, steps=2, check_step=False)
    with torch.profiler.profile(profile_memory=True) as profile:
        assert experiment.run().routes["step"] == "compiled into 1 pass"
    assert max(event.cpu_memory_usage for event in profile.events()) < 8 * 6000**2 / 10


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.device("meta")])
def test_torchs_modes_change_no_run(mode):
    def run():
        functional = sf.functionals.MMD(sf.kernels.Gaussian(), [[0.0, 0, 1]]) + WELL
        return build(MeanFieldLangevin(functional, 0.5))

    experiment = run()
    with mode():
        final = (run() if mode is torch.inference_mode else experiment).run().final.points
    assert torch.equal(final, experiment.run().final.points)


def test_a_second_run_sees_parameters_and_code_that_have_changed():
    def well(x):
        return x.square().sum(-1)

    stiffness = torch.ones((), dtype=torch.float64, requires_grad=True)
    experiments = [
        build(MeanFieldLangevin(functional, 1.0), dimension=1, metrics={"m": metric})
        for functional, metric in (
            (Quadratic(stiffness), sf.metrics.Wasserstein()),
            (Potential(well), sf.metrics.Objective()),
        )
    ]
    before = [experiment.run()["m"].values for experiment in experiments]
    stiffness.data.fill_(9.0)
    well.__code__ = (lambda x: 5 * x.square().sum(-1)).__code__
    fresh = experiments[0].replace(dynamics=MeanFieldLangevin(Quadratic(9.0), 1.0))
    close(experiments[0].run()["m"].values, fresh.run()["m"].values)
    close(experiments[1].run()["m"].values[0], 5 * before[1][0])


def test_a_sweep_over_a_parameter_reuses_the_machine_code():
    from stochflow.compiler.cpu.machine import compiled

    def run(depth, particles):
        potential = Potential(lambda x: depth * (x * x - 1.5).square().sum(-1))
        build(MeanFieldLangevin(potential, depth), particles=particles).run()

    run(0.3, 500)
    misses = compiled.cache_info().misses
    run(0.4, 700)
    assert compiled.cache_info().misses == misses


def test_rounding_in_a_float32_parameter_is_no_disagreement_with_torch():
    law = torch.distributions.Gamma(3.0, 2.0)
    energy = sf.functionals.Potential(lambda x: -law.log_prob(x).sum(-1))
    model, start = langevin(energy, space=sf.Box(0)), sf.laws.Uniform(0.5, 2)
    run = experiment(model, start, particles=64, dt=0.1, steps=2, integrator=sf.integrators.HMC(10))
    assert run.run().routes["step"].startswith("compiled")
