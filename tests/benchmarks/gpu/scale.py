"""The time that a first run spends compiling, and a run of 10⁸ particles."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor

import torch

import stochflow as sf
from tests.benchmarks.gpu.models import ROWS, cosine
from tests.benchmarks.gpu.races import experiment, seconds

PARTICLES = 10**8
ARRAYS = 6  # a step reads and writes the points, and the screen's two arrays


def _first_run(name):
    """What the first run takes beyond the second, when Triton has nothing in its cache."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        run = experiment(ROWS[name][0](), "float32", 8)
        run.replace(compiled=False, steps=1).run()  # starts CUDA, and loads torch's own kernels
        return seconds(run.run) - seconds(run.run)


def first_runs():
    names, spawn = [*ROWS][1:], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(4, spawn, max_tasks_per_child=1) as pool:
        for name, spent in zip(names, pool.map(_first_run, names), strict=True):
            print(f"{name}: a first run compiles for {spent:.1f} s", flush=True)


def _bandwidth():
    source = torch.rand(4 * PARTICLES, device="cuda")
    target = source.clone()
    return 20 * 2 * source.nbytes / seconds(lambda: [target.copy_(source) for _ in range(20)])


def many_particles():
    copy = _bandwidth()
    torch.cuda.reset_peak_memory_stats()
    options = {"particles": PARTICLES, "dt": 0.01, "dtype": "float32", "device": "cuda", "seed": 0}
    run = sf.Experiment(cosine(1).dynamics, sf.laws.Normal(0, 3), steps=12, **options)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run.run()
    times = sorted(event.device_time for event in profile.events() if event.name == "run")
    hottest = times[-6] * 1e-6  # the median of the longer pass
    rate, whole = ARRAYS * 4 * PARTICLES / hottest, seconds(run.replace(steps=1000).run)
    print(
        f"10⁸ particles of the cosine flow take 1,000 steps in {whole:.1f} s and "
        f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB. The hottest kernel moves "
        f"{rate / 1e12:.2f} TB/s, {rate / copy:.0%} of a plain copy's {copy / 1e12:.2f} TB/s."
    )
