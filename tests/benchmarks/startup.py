"""The time to a first step where the install is read-only.

    python -m tests.benchmarks.startup

A wheel goes into a scratch folder that its user cannot write to. Permissions do not bind root,
so root first gives that right up, with util-linux's `setpriv`. Times count from `import torch` on.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
SCRIPT = """
import time, torch
began = time.perf_counter()
import stochflow as sf
functional = sf.functionals.MMD(sf.kernels.Gaussian(), [0.0, 1.0])
dynamics = sf.dynamics.MeanFieldLangevin(functional, 1.0)
sf.Experiment(dynamics, sf.laws.Normal(), particles=10_000, dt=0.01, steps=1, seed=0).run()
seconds = time.perf_counter() - began

sf.distances.mmd2(torch.eye(5), -torch.eye(5), sf.kernels.Gaussian())  # compiles on demand

import gc, json, numba
loops = [x.stats for x in gc.get_objects() if type(x) is numba.core.registry.CPUDispatcher]
loaded = sum(len(loop.cache_hits) for loop in loops)
compiled = sum(len(loop.cache_misses) for loop in loops)
print(json.dumps([sf.__file__, seconds, loaded, compiled]))
"""


def install(site):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    options = ["--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([*pip, *options, Path(__file__).parents[2]], check=True)


def first_step(label, site, home, temporary):
    kept = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    done = subprocess.run(
        [*UNPRIVILEGED, sys.executable, "-c", SCRIPT],
        env=kept | {"PYTHONPATH": str(site), "HOME": str(home), "TMPDIR": str(temporary)},
        cwd=home,
        stdout=subprocess.PIPE,
        check=True,
    )
    source, seconds, loaded, compiled = json.loads(done.stdout)
    assert Path(source).is_relative_to(site), source
    assert not list(site.rglob("*.nbi")), "the install was written to"
    print(f"{label}: {seconds:.2f} s, {loaded} loops loaded and {compiled} compiled", flush=True)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        site, home, locked, temporary = (Path(scratch, x) for x in ("site", "home", "ro", "tmp"))
        install(site)
        for folder in (home, locked, temporary):
            folder.mkdir()
        subprocess.run(["chmod", "-R", "a-w", site, locked], check=True)
        for name, folder in (("writable", home), ("read-only", locked)):
            for run in ("first", "second"):
                first_step(f"{name} home, {run} run", site, folder, temporary)


if __name__ == "__main__":
    main()
