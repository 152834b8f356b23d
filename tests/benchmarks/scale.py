"""How runs scale: with particles, steps, replicas, threads and workers; and start-up times.

Run `python -m tests.benchmarks.scale [WORD...]`.
"""

import concurrent.futures
import subprocess
import sys
import time
from pathlib import Path

import torch

import stochflow as sf

ATOMS = [float(atom) for atom in range(-9, 10, 2)]


def double_well(x):
    return ((x**2 - 1) ** 2 / 4).sum(-1)


class Spread(sf.Functional):
    def value(self, mu):
        return mu.variance().sum(-1)


MODELS = {
    "quadratic": sf.functionals.Quadratic(),
    "user's potential": sf.functionals.Potential(double_well),
    "cosine MMD": sf.functionals.MMD(sf.kernels.Cosine([1, 1, 2 / 3, 1 / 2, 2 / 5, 1 / 3]), ATOMS),
    "Gaussian MMD": sf.functionals.MMD(sf.kernels.Gaussian(), ATOMS),
}


def experiment(model, particles, steps, **options):
    dynamics = sf.dynamics.MeanFieldLangevin(MODELS[model], 1.0)
    return sf.Experiment(
        dynamics,
        sf.laws.Normal(0, 2),
        particles=particles,
        dt=0.01,
        steps=steps,
        **{"seed": 0} | options,
    )


def seconds(call, rounds=3):
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def in_a_process(code):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout.strip()


def footprint(model, particles, steps):
    """Nanoseconds per particle and step, and the peak memory of the whole process."""
    metrics = {"G": sf.metrics.Objective(), "W2": sf.metrics.Wasserstein(ATOMS)}
    experiment(model, 10**5, 2, metrics=metrics).run()
    spent = seconds(experiment(model, particles, steps, metrics=metrics, record_every=50).run, 1)
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    print(f"{spent / particles / steps * 1e9:.1f} ns, {int(peak.split()[1]) * 1024 / 1e9:.2f} GB")


def particles():
    for model in ("cosine MMD", "Gaussian MMD"):
        for n, steps in ((10**5, 200), (10**6, 50), (10**6, 400), (10**7, 50)):
            found = in_a_process(
                f"from tests.benchmarks.scale import footprint; footprint({model!r}, {n}, {steps})"
            )
            print(f"{model}, N = {n:.0e}, {steps} steps: {found}")


def replicas():
    for model in MODELS:
        many, one = (
            seconds(experiment(model, n, 200, replicas=r).run)
            for n, r in ((100, 1000), (100_000, None))
        )
        print(f"{model}: 1,000 replicas of 100 cost {many / one:.2f} times one run of 100,000")


def threads():
    for model in MODELS:
        times = []
        for count in (1, 2):
            torch.set_num_threads(count)
            times.append(seconds(experiment(model, 10**6, 300).run))
        print(f"{model}, N = 1e6: two threads are {times[0] / times[1]:.2f} times as fast as one")


def workers():
    def sweep(count):
        with concurrent.futures.ProcessPoolExecutor(count) as pool:
            sf.sweep(
                lambda seed: experiment(
                    "cosine MMD",
                    100,
                    5000,
                    seed=seed,
                    metrics={"G": sf.metrics.Objective()},
                    record_every=10,
                ),
                pool,
                seed=range(40),
            )

    experiment("cosine MMD", 100, 10).run()
    one, two = (seconds(lambda count=count: sweep(count), 2) for count in (1, 2))
    print(
        f"40 runs of {one / 40 * 1e3:.0f} ms, with starting the pool: two workers are "
        f"{one / two:.2f} times as fast as one"
    )


def gradients():
    for n in (100, 10**4, 10**6):
        mu, spread, repeats = sf.Measure(sf.laws.Normal().sample(n)), Spread(), max(3, 10**5 // n)
        with torch.no_grad():
            value, gradient = (
                seconds(lambda f=f: [f(mu) for _ in range(repeats)])
                for f in (spread.value, spread.gradient)
            )
        print(f"N = {n:.0e}: a derived gradient costs {gradient / value:.1f} times the value")


def start_up():
    command = Path(sys.executable).with_name("stochflow")
    spent = seconds(lambda: subprocess.run([command, "--help"], check=True, capture_output=True))
    print(f"stochflow --help: {spent:.2f} s")
    script = (
        "import time, torch; began = time.perf_counter();"
        "from tests.benchmarks.scale import "
        "experiment;"
        "experiment('Gaussian MMD', 10**4, 1).run(); print(time.perf_counter() - began)"
    )
    print(
        "from torch's import to the end of a first step: "
        f"{min(float(in_a_process(script)) for _ in range(3)):.2f} s"
    )


if __name__ == "__main__":
    for part in (particles, replicas, threads, workers, gradients, start_up):
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            part()
