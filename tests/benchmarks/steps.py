"""How well the error from the time step is controlled, and what that costs.

python -m tests.benchmarks.steps until FIRST COUNT    # are the laws within rtol?
python -m tests.benchmarks.steps fixed FIRST COUNT    # which fixed steps are refused?
python -m tests.benchmarks.steps diffrax [WORD...]    # until= against its adaptive solvers
python -m tests.benchmarks.steps screen [WORD...]     # what does the screen cost a quiet run?
"""

import sys
import time

import numpy as np

import stochflow as sf
from tests.benchmarks.race import report
from tests.benchmarks.step_models import log_uniform, model

PARTICLES, RECORDS = 40_000, 8
METRICS = {
    "mean": sf.metrics.Mean(),
    "variance": sf.metrics.Variance(),
    "fourth": lambda s: s.measure.integrate((s.measure.points - s.measure.mean()) ** 4),
}


def errors(result, exact, particles):
    """The error of each mean and variance, and its standard error, in spreads."""
    mean, variance = exact
    overall = variance.mean(0) + mean.var(0)
    squared = np.maximum(variance, overall / 100)
    gaps = [(result["mean"] - mean) / np.sqrt(squared), (result["variance"] - variance) / squared]
    # A run that has thrown its particles must not widen its own error bar.
    kurtosis = np.minimum(result["fourth"] / np.maximum(result["variance"], 1e-300) ** 2, 60)
    noise = [np.sqrt(variance / squared), np.sqrt(abs(kurtosis - 1)) * variance / squared]
    return abs(np.array(gaps)), np.nan_to_num(noise) / particles**0.5


def until(numbers):
    ratios = []
    for number in numbers:
        m, rtol, began = model(number), (0.01, 0.03)[number % 2], time.process_time()
        times = np.linspace(0, m.until, RECORDS + 1).tolist()
        options = {"particles": PARTICLES, "metrics": METRICS, "seed": number}
        result = sf.Experiment(m.dynamics, m.initial, times=times, rtol=rtol, **options).run()
        spent = time.process_time() - began
        error, noise = errors(result, m.moments(times), PARTICLES)
        ratios.append(max((error - 3 * noise).max(), 0) / rtol)
        print(
            f"{number}: {ratios[-1]:.2f} rtol, {spent:.1f} s, {result.routes['dt'][:45]}",
            flush=True,
        )
    print(f"{np.mean(np.array(ratios) <= 1):.1%} within rtol; the worst is {max(ratios):.2f} rtol")


def fixed(numbers):
    """A large unchecked run shows the true bias. The checked one has as few particles as users'."""
    rows = []
    for number in numbers:
        m, rng = model(number), np.random.default_rng([number, 1])
        every = max(round(m.until * m.rate / log_uniform(rng, 0.005, 2) / RECORDS), 1)
        steps, name = RECORDS * every, rng.choice([m.dynamics.default_integrator, "heun", "tamed"])
        options = {"dt": m.until / steps, "steps": steps, "record_every": every, "integrator": name}
        experiment = sf.Experiment(
            m.dynamics, m.initial, particles=PARTICLES, metrics=METRICS, seed=number, **options
        )
        try:
            result = experiment.replace(check_step=False).run()
            error, noise = errors(result, m.moments(result["mean"].time.values.tolist()), PARTICLES)
            least, most = (error - 3 * noise).max(), error.max()
        except sf.RunError:  # one of so many particles blew up, which says nothing about fewer
            continue
        try:
            verdict = (
                experiment.replace(particles=int(log_uniform(rng, 30, 10_000))).run().routes["dt"]
            )
        except sf.RunError as refusal:
            verdict = f"refused: {refusal}"
        rows.append((least, most, verdict.startswith("refused"), verdict.startswith("shadowed")))
        print(f"{number}: {name}, {steps} steps, off by {most:.3f}; {verdict[:130]}", flush=True)
    least, most, refused, shadowed = np.array(rows).T
    bad, good = least > 0.3, most < 0.03
    print(f"{int((1 - refused[bad]).sum())} of {bad.sum()} runs that are off by 30% finish")
    print(
        f"{int(refused[good].sum())} of {good.sum()} within 3% are refused, and "
        f"{int(shadowed[good].sum())} shadowed"
    )


if __name__ == "__main__":
    command, *words = sys.argv[1:]
    if command in ("until", "fixed"):
        first, count = map(int, words)
        {"until": until, "fixed": fixed}[command](range(first, first + count))
    else:
        from tests.benchmarks import step_races  # only these need the peers

        report(step_races.RACES[command], words)
