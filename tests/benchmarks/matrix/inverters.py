"""1/(s + √s), inverted at N times from 0.1 to 10. Inversion has no d, float32 or file.

A peer has the same method, or Cohen's beside `auto`, at the least precision or number of terms
that reaches the row's error. mpmath loops over the times, so it runs on 20 and is scaled. It has
neither Euler's method nor CME, for which the peer is the bare formula in NumPy, a block of times
at once. No peer gives an error bar. Ours includes one, which costs an inversion by `auto`.
"""

import warnings
from functools import partial

import mpmath
import numpy as np
from scipy import special

import stochflow as sf
import stochflow_laplace as laplace
from stochflow_laplace.rule import FixedRule
from tests.benchmarks.matrix.cells import Cell, Row, repeated

SIZES = [(n, 1, "float64") for n in (100, 10**4, 10**6)]
FEW = np.linspace(0.1, 10, 20)


def transform(s, library=np):
    return 1 / (s + library.sqrt(s))


def reaches(values, t, error):
    return abs(values / special.erfcx(np.sqrt(t)) - 1).max() <= error


def in_mpmath(method, t, error):
    def invert(digits):
        with mpmath.workdps(digits):
            one = partial(mpmath.invertlaplace, lambda s: transform(s, mpmath), method=method)
            return np.array([one(time) for time in FEW], float)

    digits = next(k for k in range(5, 16) if reaches(invert(k), FEW, error))
    work = repeated(partial(invert, digits))
    work.scale = len(t) / len(FEW)
    return {"mpmath": lambda: work}


def in_numpy(kind, t, error):
    def invert(nodes, weights, t):
        blocks = np.split(1 / t, range(400, len(t), 400))
        return np.concatenate([(transform(r[:, None] * nodes) @ weights).real * r for r in blocks])

    def formula(terms):
        nodes = (rule := kind(terms=terms)).nodes()
        return nodes, rule.combine(np.eye(terms)) - 1j * rule.combine(1j * np.eye(terms))

    formulas = map(formula, range(21, 81))
    least = next(found for found in formulas if reaches(invert(*found, FEW), FEW, error))
    return {"NumPy": lambda: repeated(partial(invert, *least, t))}


class Midpoint(FixedRule):
    """The manual's example: the midpoint rule on the Bromwich line, with a smooth cut-off."""

    def nodes(self):
        return 10 + 1j * np.pi * (np.arange(60) + 0.5)

    def combine(self, values):
        k = np.arange(60)
        return -np.exp(10) * values.imag @ ((-1) ** k * np.exp(-((k / 40) ** 10)))


def cell(name, peer, error, n, *_):
    """For `auto`, the user's class is a rule of their own. The others are subclassed."""
    t, kind = np.linspace(0.1, 10, n), sf.component("inverter", name)

    def side(method):
        def invert(t):
            with warnings.catch_warnings(action="ignore", category=sf.AccuracyWarning):
                return laplace.invert(transform, t, method).value

        assert reaches(invert(FEW), FEW, error)
        return repeated(partial(invert, t))

    own = Midpoint() if name == "auto" else type("Own", (kind,), {})()
    return Cell({"built-in": partial(side, name), "subclass": partial(side, own)}, peer(t, error))


ROWS = {
    name: Row(partial(cell, name, peer, error), SIZES)
    for name, peer, error in [
        ("auto", partial(in_mpmath, "cohen"), 1e-7),
        ("euler", partial(in_numpy, laplace.Euler), 1e-10),
        ("dehoog", partial(in_mpmath, "dehoog"), 1e-10),
        ("talbot", partial(in_mpmath, "talbot"), 1e-10),
        ("cme", partial(in_numpy, laplace.CME), 6e-5),
        ("stehfest", partial(in_mpmath, "stehfest"), 1e-6),
    ]
}
