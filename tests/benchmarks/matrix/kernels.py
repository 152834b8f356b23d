"""Euler's steps of the MMD flow to ten atoms, for each kernel. Length scales are √d.

The subclass is the same formula as a `profile` or as `features`. "bare" is a Gaussian written as a
`Kernel.__call__`. At N = 10⁶ only the routes that cost O(N) are timed, and at d = 100 without
torch, which loses to JAX there. Two more cells pass 10¹⁰ terms a step and have no matrix products:
"cosine" at N = 10⁴ and d = 100, and the subclass of "polynomial" at N = 10⁶ and d = 100.
"""

import functools
import itertools
import math

import jax.numpy as jnp
import numpy as np
import torch

import stochflow as sf
from stochflow import kernels as k
from tests.benchmarks import peers
from tests.benchmarks.matrix import forces, runs, scripts
from tests.benchmarks.matrix.cells import Cell, Row
from tests.benchmarks.matrix.runs import cloud

SERIES, FREQUENCIES = (0.7, 0.2, 0.1), 32


def atoms_in(d):
    return np.random.default_rng(3).standard_normal((10, d)) + 0.5


def flow(ours, table, drifts, n, d, dtype):
    """The cell of Langevin dynamics for the functionals `ours`, by interface, and for a `table`.

    `drifts` maps each peer to a function of (library, x).
    """
    x0 = cloud(n, d, dtype)
    few = x0[:500]
    drifts = {name: f for name, f in drifts.items() if name != "torch" or n * d < 10**8}
    for functional, drift in itertools.product(ours.values(), drifts.values()):
        with torch.no_grad(), np.errstate(all="ignore"):
            gradient = functional.gradient(sf.Measure(few).like(torch.from_numpy(few)))
            scripts.require_close(drift(np, few), -gradient.numpy())

    def scripted(functional):
        dynamics = sf.dynamics.MeanFieldLangevin(functional, 1.0)
        return runs.stepping(runs.scripted(dynamics, n, d, dtype))

    def peer(name, drift):
        if name.startswith("JAX"):
            return scripts.jax_euler(functools.partial(drift, jnp), x0)
        if name == "torch":
            return scripts.numpy_euler(lambda x: drift(torch, torch.from_numpy(x)).numpy(), x0)
        return scripts.numpy_euler(functools.partial(drift, np), x0)

    sides = {name: functools.partial(scripted, functional) for name, functional in ours.items()}
    if table:
        settings = {"type": "mean-field-langevin", "sigma": 1, "functional": table}
        sides["command"] = lambda: runs.stepping(runs.from_file(settings, n, d, dtype))
    return Cell(sides, {name: functools.partial(peer, name, f) for name, f in drifts.items()})


def mmd(built_in, own, table, drifts, n, d, dtype):
    atoms = atoms_in(d)
    kernels = {"built-in": built_in, "subclass": own}
    ours = {name: sf.functionals.MMD(kernel, atoms) for name, kernel in kernels.items() if kernel}
    table = table and {"type": "mmd", "kernel": table, "target": atoms}
    return flow(ours, table, {name: toward(f, atoms) for name, f in drifts.items()}, n, d, dtype)


def toward(drift, atoms):
    return lambda xp, x: drift(xp, x, xp.asarray(atoms, dtype=x.dtype))


class OfDistance(sf.StationaryKernel):
    def __init__(self, formula, length):
        self.formula, self.length = formula, length

    def profile(self, difference):
        return self.formula((difference / self.length).square().sum(-1))


class Bare(sf.Kernel):
    def __init__(self, length):
        self.length = length

    def __call__(self, x, y):
        squares = (x[..., :, None, :] - y[..., None, :, :]).square().sum(-1)
        return torch.exp(-squares / (2 * self.length**2))


def in_jax(slope, n, d, smooth):
    """In the plane, a smooth kernel may be faster by matrix products."""
    forms = {"JAX": False} | ({"JAX by products": True} if smooth and d == 2 else {})
    return {name: forces.radial(slope, math.sqrt(d), f) for name, f in forms.items() if n < 10**6}


def radial(table, formula, slope, *, smooth=False, line=None):
    """`table(length)` names the kernel. A `smooth` one has a grid, and `line` is a sorting peer."""

    def cell(n, d, dtype):
        length = math.sqrt(d)
        if n == 10**6 and d > 1 + smooth:
            return None
        own = OfDistance(formula, length) if smooth or n < 10**6 else None
        drifts = in_jax(slope, n, d, smooth)
        if line and d == 1:
            drifts = {"NumPy": line} | (drifts if n == 100 else {})
        if slope is bell and (n, d) == (10**4, 2):
            keops = peers.keops_mmd(lambda z: (-(z | z) / 4).exp() * z / 2, atoms_in(d))
            drifts["KeOps"] = lambda xp, x, atoms: keops(x)
        return mmd(build(table(length)), own, table(length), drifts, n, d, dtype)

    return Row(cell)


def build(table):
    if isinstance(table, list):
        return list(map(build, table))
    if not isinstance(table, dict):
        return table
    arguments = {name: build(value) for name, value in table.items() if name != "type"}
    return sf.component("kernel", table["type"])(**arguments)


def named(name, times=1):
    return lambda length: {"type": name, "lengthscale": times * length}


def bell(xp, r2):
    return xp.exp(-0.5 * r2)


def matern(r2):
    s = (5 * r2).sqrt()
    return (1 + s + s**2 / 3) * torch.exp(-s)


def bare(n, d, dtype):
    drifts = in_jax(bell, n, d, True)
    return mmd(None, Bare(math.sqrt(d)), None, drifts, n, d, dtype) if n < 10**6 else None


class Identity(sf.FeatureKernel):
    def features(self, x):
        return x


def linear(*size):
    drifts = {"JAX": forces.linear, "NumPy": forces.linear}
    return mmd(k.Linear(), Identity(), "linear", drifts, *size)


class Squares(sf.FeatureKernel):
    def features(self, x):
        first = torch.cat([torch.ones_like(x[..., :1]), x], -1)
        return (first[..., :, None] * first[..., None, :]).flatten(-2)


def polynomial(n, d, dtype):
    drifts = {"JAX": forces.quadratic, "NumPy": forces.quadratic}
    own = Squares() if n * d < 10**8 else None
    return mmd(k.Polynomial(), own, "polynomial", drifts, n, d, dtype)


class Waves(sf.FeatureKernel):
    def __init__(self, frequencies):
        self.frequencies = frequencies

    def features(self, x):
        phases = x @ self.frequencies
        return torch.cat([phases.cos(), phases.sin()], -1) / math.sqrt(FREQUENCIES)


def random_fourier(n, d, dtype):
    table = named("random-fourier")(math.sqrt(d)) | {"frequencies": FREQUENCIES}
    frequencies = build(table)._waves(d) / math.sqrt(d)
    drift = forces.waves(frequencies.numpy().T, np.full(FREQUENCIES, 1 / FREQUENCIES))
    own = Waves(frequencies.to(getattr(torch, dtype)))
    return mmd(build(table), own, table, {"JAX": drift, "torch": drift}, n, d, dtype)


class Harmonics(sf.FeatureKernel):
    def features(self, x):
        factors = []
        for z in x.unbind(-1):
            waves = [SERIES[n] ** 0.5 * f(n * z) for n in (1, 2) for f in (torch.cos, torch.sin)]
            factors.append(torch.stack([torch.full_like(z, SERIES[0] ** 0.5), *waves], -1))
        return functools.reduce(lambda a, b: (a[..., None] * b[..., None, :]).flatten(-2), factors)


class Ripples(sf.StationaryKernel):
    def profile(self, difference):
        a, b, c = SERIES
        return (a + b * difference.cos() + c * (2 * difference).cos()).prod(-1)


def cosine(n, d, dtype):
    if n * d >= 10**6 and d > 2:
        return None
    own = Harmonics() if d <= 2 else Ripples()
    drift = forces.cosine_features(SERIES, d) if d <= 2 else forces.cosine_pairs(SERIES)
    table = {"type": "cosine", "coefficients": SERIES}
    return mmd(k.Cosine(SERIES), own, table, {"JAX": drift}, n, d, dtype)


gaussian, multiquadric, ROOT5 = named("gaussian"), named("inverse-multiquadric"), math.sqrt(5)

ROWS = {
    "gaussian": radial(gaussian, lambda r2: torch.exp(-0.5 * r2), bell, smooth=True),
    "laplace": radial(
        named("laplace"),
        lambda r2: torch.exp(-r2.sqrt()),
        lambda xp, r2: xp.exp(-xp.sqrt(r2)) / xp.sqrt(r2),
        line=forces.sorting((1, 0, 0), 1),
    ),
    "matern": radial(
        named("matern"),
        matern,
        lambda xp, r2: 5 / 3 * (1 + xp.sqrt(5 * r2)) * xp.exp(-xp.sqrt(5 * r2)),
        line=forces.sorting((0, 5 / 3, 5 / 3 * ROOT5), ROOT5),
    ),
    "inverse-multiquadric": radial(
        multiquadric,
        lambda r2: (1 + r2) ** -0.5,
        lambda xp, r2: 1 / ((1 + r2) * xp.sqrt(1 + r2)),
        smooth=True,
    ),
    "energy": radial(
        named("energy"),
        lambda r2: -r2.sqrt(),
        lambda xp, r2: 1 / xp.sqrt(r2),
        line=forces.sorting((1, 0, 0), 0),
    ),
    "cosine": Row(cosine),
    "linear": Row(linear),
    "polynomial": Row(polynomial),
    "random-fourier": Row(random_fourier),
    "sum": radial(
        lambda length: {"type": "sum", "terms": [gaussian(length), gaussian(2 * length)]},
        lambda r2: torch.exp(-r2 / 2) + torch.exp(-r2 / 8),
        lambda xp, r2: xp.exp(-r2 / 2) + xp.exp(-r2 / 8) / 4,
        smooth=True,
    ),
    "product": radial(
        lambda length: {"type": "product", "factors": [gaussian(length), multiquadric(length)]},
        lambda r2: torch.exp(-r2 / 2) / (1 + r2).sqrt(),
        lambda xp, r2: xp.exp(-r2 / 2) * (2 + r2) / ((1 + r2) * xp.sqrt(1 + r2)),
        smooth=True,
    ),
    "scaled": radial(
        lambda length: {"type": "scaled", "kernel": gaussian(length), "factor": 3},
        lambda r2: 3 * torch.exp(-0.5 * r2),
        lambda xp, r2: 3 * xp.exp(-0.5 * r2),
        smooth=True,
    ),
    "bare": Row(bare),
}
