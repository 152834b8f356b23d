"""The GPU's tests, and then its benchmark.

python -m tests.benchmarks.gpu [WORD ...]

With words, only the rows that hold one of them are timed, and nothing else is done.
"""

import os
import subprocess
import sys
import time

import torch

from tests.benchmarks.gpu import races, scale

TESTS = [
    "tests/compiler/gpu",
    "tests/experiment/run/test_devices.py",
    "tests/sums/test_device_grid.py",
]


def main(words):
    began = time.perf_counter()
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TORCHINDUCTOR_COMPILE_THREADS="1")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__, flush=True)
    failed = not words and subprocess.call([sys.executable, "-m", "pytest", "-qn", "auto", *TESTS])
    races.report(words)
    if not words:
        scale.first_runs()
        scale.many_particles()
    print(f"All this took {time.perf_counter() - began:.0f} s.")
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
