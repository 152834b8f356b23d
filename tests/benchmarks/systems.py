"""What populations, exits and a gradient through a run cost.

python -m tests.benchmarks.systems [populations] [exits] [gradient]
"""

import resource
import subprocess
import sys
import time

import torch

import stochflow as sf
from tests.benchmarks.race import Race, measure


def own_part(mu):
    return mu.integrate(lambda x: (x**4 / 4 - x**2 / 2).sum(-1))


def coupled(x, y):
    return own_part(x) + (x.mean() * y.mean()).sum(-1)


class Alone(sf.Functional):
    def value(self, mu):
        return own_part(mu) + mu.mean().square().sum(-1) / 2


def populations():
    """Two populations against one of their total size."""
    game = sf.dynamics.Populations({"x": coupled, "y": lambda x, y: coupled(y, x)}, 0.5)
    single, start = sf.dynamics.MeanFieldLangevin(Alone(), temperature=0.5), sf.laws.Normal()
    for total in (2000, 20_000, 1_000_000):
        for share in (0.5, 0.6, 0.9):
            sizes = {"x": round(share * total), "y": round((1 - share) * total)}
            options = {"dt": 0.005, "steps": 10**8 // total, "dimension": 2, "seed": 0}
            two = sf.Experiment(game, {"x": start, "y": start}, particles=sizes, **options)
            one = sf.Experiment(single, start, particles=total, **options)
            times = measure(Race((two.run, 1), {"one": (one.run, 1)}), rounds=2)
            print(f"{sizes}: {times['stochflow'] / times['one']:.2f}× one population", flush=True)


def exits():
    """The mean time that Brownian motion takes to leave (−1, 1), which is 1."""
    model = sf.dynamics.SDE(0.0, 1.0, space=sf.Box(-1, 1, walls="absorbing"))
    run = sf.Experiment(model, 0.0, particles=10**6, dt=0.01, steps=1400, seed=0)
    began, times = time.perf_counter(), run.run().exit_times.values
    print(f"{times.mean():.4f} ± {times.std() / 1000:.4f} in {time.perf_counter() - began:.1f} s")


def one_gradient():
    depth = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    well = sf.functionals.Potential(lambda x: (depth * (x**2 - 1) ** 2).sum(-1))
    model = sf.dynamics.MeanFieldLangevin(well, temperature=0.5)
    run = sf.Experiment(model, sf.laws.Normal(), particles=10_000, dt=0.001, steps=5000, seed=0)
    run.replace(steps=3).run(differentiable=True)
    began = time.perf_counter()
    run.run(differentiable=True).final.variance().sum().backward()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"gradient {depth.grad:.12f} in {time.perf_counter() - began:.1f} s and {peak:.2f} GB")


def gradient():
    """5,000 steps of 10⁴ particles, in a process of their own, whose peak memory counts."""
    subprocess.check_call([sys.executable, "-m", __spec__.name, "one_gradient"])


if __name__ == "__main__":
    for name in sys.argv[1:] or ["gradient", "populations", "exits"]:  # a child inherits the peak
        globals()[name]()
