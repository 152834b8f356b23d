"""The kernels build for an H100, whether or not there is one."""

import json
import os
import subprocess
import sys

import torch

from tests.compiler.gpu import build
from tests.compiler.gpu.support import DEVICE, by_triton, evaluated
from tests.compiler.gpu.test_kernels import layers_for_each_pair, long_totals, two_layers
from tests.compiler.gpu.test_runs import MODELS
from tests.compiler.operations import OPERATIONS, points
from tests.support import experiment

SHARED_MEMORY = 227 * 1024


def test_every_construct_builds(monkeypatch):
    from stochflow.compiler.gpu.launches import Launcher

    kernels = {}

    def note(launcher, *_):
        kernels[launcher.kernel.source] = build.described(launcher)

    monkeypatch.setattr(Launcher, "__call__", note)
    for name, dtype in (("time", "float32"), ("acceptance", "float64"), ("softmax", "float32")):
        dynamics, options = MODELS[name]
        with by_triton():
            experiment(dynamics, dimension=2, dtype=dtype, device=DEVICE, **options).explain()
    for dtype in (torch.float32, torch.float64):
        evaluated(two_layers, points(0, None, 40, 18).to(dtype))
    for f in (layers_for_each_pair, long_totals, lambda x: sum(g(x) for g in OPERATIONS[28:34])):
        evaluated(f, points(0, None, 33, 2))
    text = "".join(kernels)
    for construct in ("tl.dot(", "debug_barrier", "tl.store(doubt", ", count, 1)", "tl.max("):
        assert construct in text
    done = subprocess.run(
        [sys.executable, "-m", "tests.compiler.gpu.build"],
        input=json.dumps([*kernels.values()]),
        env={key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    built = json.loads(done.stdout)
    assert len(built) == len(kernels) + 1
    assert all(size and shared < SHARED_MEMORY for size, shared in built)
