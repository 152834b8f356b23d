"""Runs on a GPU. torch's meta device holds no data, so it shows any step that reads or copies."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import stochflow as sf
from stochflow import compiler, registry, sums
from stochflow import functionals as f
from stochflow import kernels as k
from stochflow import metrics as m
from stochflow.experiment.run.placement import Placement
from tests.compiler.support import gradient
from tests.support import close, cloud, experiment, final, harmonic, identical, langevin, needs_gpu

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


class HostWatch(TorchDispatchMode):
    """Lists the operations that read from the device or copy to it."""

    def __init__(self, device):
        super().__init__()
        self.device, self.touches = device, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, torch.Tensor)]
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        copies = (
            t.device != self.device and (t.ndim or "copy" in function.name()) for t in tensors
        )
        if waits & set(function.tags) or any(copies):
            self.touches.append(function.name())
        return result


def dimension(dynamics):
    return getattr(getattr(dynamics, "functional", None), "dimension", 2)


@pytest.mark.parametrize(("dynamics", "name"), RUNS)
def test_a_step_in_torch_neither_reads_from_the_device_nor_copies_to_it(dynamics, name):
    integrator = registry.instance("integrator", name)
    mu = cloud(0, 9, dimension(dynamics), batch=(2,), space=dynamics.space)
    mu = dynamics.lift(mu, sf.Noise(0, mu.points))
    with torch.no_grad(), compiler.Cache().opened(), pytest.MonkeyPatch.context() as patch:
        start = integrator.start(dynamics, mu, noise := sf.Noise(0, mu.points, 0.01))
        integrator.step(dynamics, start, 0.0, 0.01, noise)  # makes the checks that need values
        examine, like = sums.examine, mu.points.to("meta")
        patch.setattr(
            sums,
            "examine",
            lambda k, x, **more: examine(k, torch.empty(x.shape).double(), **more),
        )
        extras = {key: value.to("meta") for key, value in start.extras.items()}
        state, noise = sf.State(mu.like(like), extras), sf.Noise(0, like, 0.01)
        for noise.step in range(2):
            with HostWatch(like.device) as watch:
                state = integrator.step(dynamics.minibatch(noise), state, 0.0, 0.01, noise)
    assert watch.touches == []
    assert state.measure.points.is_meta


def test_the_loop_reads_nothing_between_records():
    def reads(steps):
        with HostWatch(torch.device("cpu")) as watch:
            final(langevin(FIT), dimension=2, steps=steps, check_step=False, compiled=False)
        return len(watch.touches)

    reads(1)
    assert reads(60) == reads(20) > 0


def written_for_the_cpu():
    """A model whose data, module and distribution all lie on the CPU."""
    data, layer = cloud(3, 40, 2).points, torch.nn.Linear(2, 3, dtype=torch.float64)
    prior = torch.distributions.Normal(torch.zeros(2), torch.ones(2), validate_args=False)

    def potential(x):
        energy = torch.zeros(x.shape[:-1], dtype=x.dtype, device=x.device)
        energy += torch.tensor([0.5])
        energy = energy + (x @ data.T).sigmoid().mean(-1) + layer(x).tanh().sum(-1)
        return energy - prior.log_prob(x).sum(-1)

    return langevin(f.Potential(potential))


def test_tensors_of_the_cpu_follow_the_particles():
    force = gradient(written_for_the_cpu().functional.f)
    x = torch.empty(9, 2, dtype=torch.float64, device="meta")
    with Placement(x.device):
        assert force(x).is_meta
        recording = compiler.record(
            lambda xs, *_: [force(xs[0])], [x], compiler.Proof(), compiler.Sizes(9)
        )
    assert recording.reads("outside")


def test_without_triton_a_gpu_stays_in_torch_and_says_so(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert compiler.obstacle_on(torch.device("cuda")) == "Triton is not installed"


def on_both(run, **options):
    return run.replace(device="cuda").run(**options), run.run(**options)


@needs_gpu
@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("dynamics", "name"), RUNS)
def test_a_gpu_gives_the_result_of_the_cpu(dynamics, name, compiled):
    options = {"integrator": name, "dimension": dimension(dynamics), "compiled": compiled}
    gpu, cpu = on_both(experiment(dynamics, steps=140, metrics={"m": m.Mean()}, **options))
    assert ("on the GPU" in gpu.routes["step"]) == compiled
    close(gpu.final.points.cpu(), cpu.final.points, 1e-8)
    close(gpu["m"].values, cpu["m"].values, 1e-8)


@needs_gpu
def test_a_model_that_was_written_for_the_cpu_is_compiled_unchanged():
    gpu, cpu = on_both(experiment(written_for_the_cpu(), dimension=2))
    assert gpu.routes["step"] == "compiled into 1 pass on the GPU"
    close(gpu.final.points.cpu(), cpu.final.points)


@needs_gpu
def test_a_kernel_may_hold_tensors_on_the_gpu():
    class Scaled(sf.StationaryKernel):
        def __init__(self, device):
            self.rates = torch.tensor([1.0, 2.0], device=device)

        def profile(self, z):
            return (-(z * self.rates).square().sum(-1)).exp()

    gpu, cpu = (
        final(langevin(f.Interaction(Scaled(x)), space=sf.Torus()), dimension=2, device=x)
        for x in ("cuda", "cpu")
    )
    close(gpu.points.cpu(), cpu.points)


@needs_gpu
@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize(
    "metrics",
    [
        lambda _: [m.Objective(), m.FreeEnergy(), m.Entropy(), m.GibbsResidual(), m.Particles(5)],
        lambda nu: [m.KL(), m.KL(nu), m.Expectation(abs), m.KSD(), m.MMD(k.Gaussian(), nu)],
        lambda nu: [m.Wasserstein(nu, p=1), m.SlicedWasserstein(nu), m.Sinkhorn(nu, 1.0)],
    ],
)
def test_metrics_have_the_values_of_the_cpu(metrics, d):
    named = {str(j): metric for j, metric in enumerate(metrics(cloud(4, 60, d)))}
    gpu, cpu = on_both(experiment(dimension=d, particles=200, metrics=named, record_every=10))
    for name in named:
        close(gpu[name].values, cpu[name].values, 1e-5, 1e-7)
    assert gpu.plot().axes
    assert gpu.plot_final().axes


@needs_gpu
@pytest.mark.parametrize("dynamics", [harmonic(), langevin(f.Interaction(k.Cosine([0, 1])))])
def test_a_run_repeats_exactly_whatever_its_records_and_resumes(dynamics, tmp_path):
    options = {"particles": 300_000, "steps": 333, "dtype": "float32", "device": "cuda"}
    run = experiment(dynamics, metrics={"v": m.Variance()}, record_every=3, **options)
    whole = run.run()
    run.replace(steps=100).run(checkpoint=tmp_path / "run.nc")
    identical(run.run(checkpoint=tmp_path / "run.nc"), whole)
    for every in (1, 37):
        other = run.replace(record_every=every).run()
        assert torch.equal(other.final.points, whole.final.points)
        assert other["v"].sel(time=1.11).equals(whole["v"].sel(time=1.11))
    close(whole["v"].values, run.replace(device="cpu").run()["v"].values, 1e-4)


@needs_gpu
def test_a_compiled_step_reads_nothing_from_the_device(monkeypatch):
    reads = []

    def count(steps):
        reads.clear()
        final(langevin(FIT), dimension=2, steps=steps, check_step=False, device="cuda")
        return len(reads)

    item = torch.Tensor.item
    monkeypatch.setattr(torch.Tensor, "item", lambda x: reads.append(1) or item(x))
    count(10)
    assert count(20_000) < count(10) + 200  # a few for each block of steps, and for the audits


@needs_gpu
def test_a_sweep_a_gradient_and_the_step_error_are_those_of_the_cpu():
    def found(device):
        def build(stiffness):
            return experiment(harmonic(stiffness), metrics={"v": m.Variance()}, device=device)

        stiffness = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
        build(stiffness).run(differentiable=True).final.variance().sum().backward()
        bias = build(1.0).run().step_error("v")
        return sf.sweep(build, stiffness=[1.5, 2.5])["v"].values, stiffness.grad, bias.values

    for gpu, cpu in zip(found("cuda"), found("cpu"), strict=True):
        close(gpu, cpu, 1e-7)


@needs_gpu
def test_a_run_too_large_for_the_card_is_refused():
    particles = torch.cuda.mem_get_info()[1] // 40
    with pytest.raises(sf.InputError, match="GB are free"):
        final(particles=particles, device="cuda")
