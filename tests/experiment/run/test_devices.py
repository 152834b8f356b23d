"""The GPU path. torch's meta device holds no data, so it shows any step that reads or copies."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import stochflow as sf
from stochflow import functionals as f
from stochflow import kernels as k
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


def test_the_loop_reads_nothing_between_records():
    def reads(steps):
        with HostWatch(torch.device("cpu")) as watch:
            final(langevin(FIT), dimension=2, steps=steps, check_step=False, compiled=False)
        return len(watch.touches)

    reads(1)
    assert reads(60) == reads(20) > 0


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
