"""100 times, inverted by stochflow and by mpmath, side by side.

python -m tests.benchmarks.inversion_speed

mpmath runs as it comes (Cohen's method, 15 digits), with Talbot's method, and in the fastest of
its methods and precisions that keeps a relative error of 1e-7.
"""

import timeit
import warnings

import mpmath
import numpy as np
from scipy import special

from stochflow_laplace import invert

T = np.linspace(0.1, 10, 100)

# Each transform takes the library that supplies its functions.
PAIRS = {
    "1/(s + ½)": (lambda s, _: 1 / (s + 0.5), np.exp(-T / 2)),
    "log(s)/s": (lambda s, m: m.log(s) / s, -np.euler_gamma - np.log(T)),
    "1/(s + √s)": (lambda s, m: 1 / (s + m.sqrt(s)), special.erfcx(np.sqrt(T))),
    "1/√(s² + 1)": (lambda s, m: 1 / m.sqrt(s * s + 1), special.j0(T)),
    "exp(−√s)/s": (lambda s, m: m.exp(-m.sqrt(s)) / s, special.erfc(0.5 / np.sqrt(T))),
}


def seconds(function, number, repeat):
    return min(timeit.repeat(function, number=number, repeat=repeat)) / number


def peer(transform, method, digits):
    with mpmath.workdps(digits):
        values = [mpmath.invertlaplace(lambda s: transform(s, mpmath), t, method=method) for t in T]
    return np.array(values, dtype=float)


def compare(name, transform, truth):
    found = invert(lambda s: transform(s, np), T)
    assert found.covers(truth).all() and found.meets(1e-7).all()
    ours = seconds(lambda: invert(lambda s: transform(s, np), T), 50, 10)

    def timed(method, digits):
        return seconds(lambda: peer(transform, method, digits), 1, 3)

    accurate = []
    for method in ("cohen", "talbot"):
        for digits in range(6, 16):
            if abs(peer(transform, method, digits) / truth - 1).max() < 1e-7:
                accurate.append(timed(method, digits))
                break
    theirs = timed("cohen", 15), timed("talbot", 15), min(accurate)
    print(f"{name:12} {1e3 * ours:7.3f}", *(f"{1e3 * x:8.0f} ({x / ours:4.0f}×)" for x in theirs))


def main():
    warnings.simplefilter("ignore")
    print("ms for 100 times: stochflow, then mpmath as it comes, with Talbot, and tuned")
    for name, pair in PAIRS.items():
        compare(name, *pair)
    print("ms for 1, 100 and 10,000 times")
    cases = [(m, "1/(s + ½)") for m in ("auto", "euler", "dehoog", "talbot", "cme", "stehfest")]
    transforms = {"1/(s + ½)": lambda s: 1 / (s + 0.5), "exp(−s)/s": lambda s: np.exp(-s) / s}
    for method, name in [*cases, ("auto", "exp(−s)/s")]:
        grids = [np.linspace(10, 0.1, n) for n in (1, 100, 10_000)]
        calls = [lambda t=t, m=method, f=transforms[name]: invert(f, t, m) for t in grids]
        print(f"{method:9} {name:10}", *(f"{1e3 * seconds(call, 1, 3):9.2f}" for call in calls))


if __name__ == "__main__":
    main()
