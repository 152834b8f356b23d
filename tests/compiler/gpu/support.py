"""Runs the generated kernels on a GPU if there is one, and else in Triton's interpreter."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch

from stochflow.compiler import frame
from stochflow.compiler.gpu.backend import Gpu
from tests.compiler.support import program

pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@contextlib.contextmanager
def by_triton():
    """Code for `DEVICE` is Triton's in this block."""
    if DEVICE == "cuda":
        yield
    else:
        with mock.patch.object(frame, "backend_for", Gpu), np.errstate(all="ignore"):
            yield


def evaluated(f, *tensors, replicas=None):
    """`f(*tensors)` by kernels that were recorded at other values, or `None` if they give up."""
    there = [x.to(DEVICE) for x in tensors]
    with by_triton(), torch.autograd.set_multithreading_enabled(False):
        found = program(f, *(x.flip(-1) for x in there), replicas=replicas)(there)
    return found and found[0].cpu()


def both_runs(experiment):
    """The results from Triton's kernels and from the CPU's code."""
    with by_triton():
        result = experiment.replace(device=DEVICE).run()
    assert "on the GPU" in result.routes["step"], result.routes["step"]
    return result, experiment.run()
