"""Turns the text of a kernel into something that can be launched. Only this outlives a run."""

import functools
import hashlib
import importlib.util
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import triton

from stochflow.compiler.graph.nodes import Unsupported

OPTIONS = {"enable_fp_fusion": False}
"""The kernels say themselves which products are fused."""

# No C compiler, no room for Triton's cache, too few resources on the card, or a fault of Triton's.
_BUILD_ERRORS = (triton.TritonError, RuntimeError, OSError, subprocess.CalledProcessError)


@functools.cache
def _folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="stochflow-")


@functools.lru_cache(maxsize=512)
def loaded(source: str) -> Any:
    """The kernel `run` of a module. Triton reads a kernel's text from its file."""
    name = f"kernel_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    path = Path(_folder().name, f"{name}.py")
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.run


def build(launches: Sequence[Callable[[], object]], device: torch.device) -> None:
    """Make these launches of no programs side by side, so that their kernels get built."""

    def make(launch: Callable[[], object]) -> None:
        with torch.cuda.device(device):
            launch()

    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(make, launches if device.type == "cuda" else ()))
    except _BUILD_ERRORS as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise Unsupported(
            f"Triton cannot build it: {type(error).__name__}: {cause:.200}"
        ) from error
