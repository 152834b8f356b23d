"""One record of each metric, in a run whose particles stand still in a harmonic well.

Our time includes the loop around it. A JAX peer also takes its records in one compiled loop.
What concerns only the target is prepared once on both sides. A sampled target has N points, but
at most 10,000 for the distances that sort and 1,000 for those that see pairs. Left out:

- exact transport for d > 1, which only calls POT;
- N = 10⁶ where all pairs count, as they do for neighbours from d = 10 on;
- neighbours among fewer than 1.9^d points, which are refused;
- `exact` for d > 1, which it refuses; and `particles` and `acceptance`, which d does not affect.

`particles`, `acceptance` and `exact` do no arithmetic on the particles, and have no peer. KeOps
is not timed, since it loses to blocked JAX on kernel sums.
"""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
import torch

import stochflow as sf
from stochflow import metrics as m
from tests.benchmarks.matrix import estimators as peers
from tests.benchmarks.matrix import runs, scripts
from tests.benchmarks.matrix.cells import SIZES, Cell, Row, repeated

TAU, PROJECTIONS = 0.5, 32
SETTINGS = {"type": "mean-field-langevin", "sigma": 1, "functional": "quadratic"}
MODEL = sf.dynamics.MeanFieldLangevin(sf.functionals.Quadratic(), 1.0)


def cell(built_in, table, rivals, n, d, dtype, own=None, tolerance=None):
    """`rivals` map the points to a call. The user's class is a subclass, unless it is given."""
    x, values = runs.scripted(MODEL, n, d, dtype).replace(steps=0).run().final.points.numpy(), []

    def checked(work):
        """The untimed first call of each side must agree with that of the built-in."""
        values.append(np.array(work(1), dtype))
        scripts.require_close(values[-1], values[0], dtype == "float64" and tolerance)
        return work

    def ours(metric):
        experiment = runs.scripted(MODEL, n, d, dtype, metrics={"value": metric})
        return checked(runs.recording(experiment))

    def command():
        experiment = runs.from_file(SETTINGS, n, d, dtype, metrics={"value": table})
        return checked(runs.recording(experiment))

    def theirs(rival):
        call = rival(x)
        return checked(getattr(call, "work", None) or repeated(call))

    kind = type(built_in)
    fields = [getattr(built_in, field.name) for field in kind.__attrs_attrs__]
    sides = {
        "built-in": partial(ours, built_in),
        "subclass": partial(ours, own or type("Own", (kind,), {})(*fields)),
        "command": command,
    }
    return Cell(sides, {name: partial(theirs, rival) for name, rival in rivals.items()})


class Energy(sf.Metric):
    def __call__(self, snapshot):
        return snapshot.measure.integrate(0.5 * snapshot.measure.points.square().sum(-1))


class Centre(sf.Metric):
    def __call__(self, snapshot):
        return snapshot.measure.integrate(snapshot.measure.points)


class Spread(sf.Metric):
    def __call__(self, snapshot):
        mu = snapshot.measure
        return mu.integrate((mu.points - mu.mean()[..., None, :]).square())


class Depth(sf.Metric):
    def __call__(self, snapshot):
        return snapshot.measure.integrate(wells)


def in_both(f, numpy):
    """`f(library, x)` in JAX, and in NumPy if that can win at this size."""
    in_jax = {"JAX": partial(peers.jitted, partial(f, jnp))}
    return in_jax | ({"NumPy": lambda x: partial(f, np, x)} if numpy else {})


def sample(size, d):
    """A target, and its table in a file."""
    law = {"type": "normal", "loc": [0.5] * d, "scale": 0.8}
    target = sf.laws.Sample(sf.laws.Normal(law["loc"], 0.8), size, 1)
    table = {"type": "sample", "law": law, "size": size, "seed": 1}
    return target, table, target.measure.points.numpy()


def objective(*size):
    in_jax = partial(peers.jitted, lambda x: 0.5 * (x * x).sum() / len(x))
    rivals = {"NumPy": peers.half_square, "JAX": in_jax}
    return cell(m.Objective(), "objective", rivals, *size, Energy())


def mean(*size):
    rivals = {"NumPy": peers.mean, "JAX": partial(peers.jitted, lambda x: x.mean(0))}
    return cell(m.Mean(), "mean", rivals, *size, Centre())


def variance(*size):
    rivals = {"NumPy": peers.variance, "JAX": partial(peers.jitted, lambda x: x.var(0))}
    return cell(m.Variance(), "variance", rivals, *size, Spread())


def wells(x):
    return ((x * x - 1) ** 2).sum(-1)


class Wells(m.Expectation):
    def __init__(self):
        super().__init__(wells)


runs.offer("metric", "wells", f"{__name__}:Wells")


def expectation(n, *size):
    rivals = in_both(lambda _, x: wells(x).mean(), n < 10**6)
    return cell(m.Expectation(wells), "wells", rivals, n, *size, Depth())


def entropies(n, d, finish):
    """Each way to find neighbours that can win at this size."""
    ways = {
        "NumPy": peers.by_sorting if d == 1 else peers.by_products if d > 2 or n == 100 else None,
        "cKDTree": peers.by_tree if d == 2 or (d > 2 and n == 100) else None,
    }

    def rival(radii, x):
        entropy, energy = peers.entropy(radii, x), peers.half_square(x)
        return partial(finish, entropy, energy)

    return {name: partial(rival, radii) for name, radii in ways.items() if radii}


def entropy(n, d, dtype):
    return cell(m.Entropy(), "entropy", entropies(n, d, lambda h, _: h()), n, d, dtype)


def free_energy(n, d, dtype):
    rivals = entropies(n, d, lambda h, energy: energy() - TAU * h())
    return cell(m.FreeEnergy(), "free-energy", rivals, n, d, dtype)


def kl(n, d, dtype):
    log_z = d / 2 * math.log(2 * math.pi * TAU)
    rivals = entropies(n, d, lambda h, energy: max(energy() / TAU + log_z - h(), 0))
    rivals = rivals if d > 1 else {"NumPy": partial(peers.binned_kl, math.sqrt(TAU))}
    return cell(m.KL(), "kl", rivals, n, d, dtype)


def score(x):
    return x * (-1 / TAU)


def gibbs_residual(n, d, dtype):
    waves = (sf.laws.Normal(torch.zeros(d)).sample(32).numpy().T / math.sqrt(d)).astype(dtype)
    rivals = in_both(lambda library, x: peers.gibbs_residual(library, score, waves, x), True)
    return cell(m.GibbsResidual(), "gibbs-residual", rivals, n, d, dtype)


def wasserstein(n, d, dtype):
    target, table, y = sample(min(n, 10**4), d)
    rivals = {"NumPy": partial(peers.sliced, None, y), "POT": partial(peers.pot_line, y)}
    table = {"type": "wasserstein", "target": table}
    return cell(m.Wasserstein(target), table, rivals, n, d, dtype)


def sliced_wasserstein(n, d, dtype):
    target, table, y = sample(min(n, 10**4), d)
    directions = sf.laws.Normal(torch.zeros(d)).sample(PROJECTIONS).numpy()
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    rivals = {"NumPy": partial(peers.sliced, directions, y)}
    table = {"type": "sliced-wasserstein", "target": table, "projections": PROJECTIONS}
    return cell(m.SlicedWasserstein(target, 2, PROJECTIONS), table, rivals, n, d, dtype)


def sinkhorn(n, d, dtype):
    (target, table, y), epsilon = sample(min(n, 1000), d), 0.25 * d
    ways = {"NumPy": peers.scaled_transport} | ({"POT": peers.pot_transport} if n == 100 else {})
    rivals = {name: partial(peers.sinkhorn, epsilon, y, transport=f) for name, f in ways.items()}
    table = {"type": "sinkhorn", "target": table, "regularisation": epsilon}
    return cell(m.Sinkhorn(target, epsilon), table, rivals, n, d, dtype, tolerance=1e-5)


def mmd(n, d, dtype):
    target, table, y = sample(min(n, 1000), d)
    rivals = {"JAX": lambda x: peers.jitted(peers.mmd(jnp, y, x), x)}
    if n == 100:
        rivals["NumPy"] = lambda x: partial(peers.mmd(np, y, x), x)
    table = {"type": "mmd", "kernel": {"type": "gaussian", "lengthscale": d**0.5}, "target": table}
    return cell(m.MMD(sf.kernels.Gaussian(d**0.5), target), table, rivals, n, d, dtype)


def ksd(n, d, dtype):
    rivals = in_both(lambda library, x: peers.ksd(library, score, x), n == 100)
    return cell(m.KSD(), "ksd", rivals, n, d, dtype)


LINE, PAIRS = [size for size in SIZES if size[1] == 1], [size for size in SIZES if size[0] < 10**6]
NEIGHBOURS = [size for size in SIZES if size[1] <= 2 or size[:2] == (10**4, 10)]

ROWS = {
    "objective": Row(objective),
    "free-energy": Row(free_energy, NEIGHBOURS),
    "entropy": Row(entropy, NEIGHBOURS),
    "gibbs-residual": Row(gibbs_residual),
    "mean": Row(mean),
    "variance": Row(variance),
    "expectation": Row(expectation),
    "particles": Row(partial(cell, m.Particles(), "particles", {}), LINE),
    "acceptance": Row(partial(cell, m.Acceptance(), "acceptance", {}), LINE),
    "kl": Row(kl, NEIGHBOURS),
    "wasserstein": Row(wasserstein, LINE),
    "sliced-wasserstein": Row(sliced_wasserstein),
    "sinkhorn": Row(sinkhorn, PAIRS),
    "mmd": Row(mmd, PAIRS),
    "ksd": Row(ksd, PAIRS),
    "exact": Row(partial(cell, m.Exact(m.KL()), {"type": "exact", "metric": "kl"}, {}), LINE),
}
