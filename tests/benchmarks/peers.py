"""The same work in other libraries, each in the fastest form that its manual gives."""

import contextlib
import io
import types

import diffrax
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import ot
import torch
import torchsde

jax.config.update("jax_enable_x64", True)


def diffrax_euler(drift, sigma, x0, dt, steps):
    """A compiled solve, with the Brownian path that is fastest for fixed steps."""
    x0 = jnp.asarray(x0)

    @jax.jit
    def solve(x0, key):
        path = diffrax.UnsafeBrownianPath(jax.ShapeDtypeStruct(x0.shape, x0.dtype), key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, _: drift(x)),
            diffrax.ControlTerm(
                lambda t, x, _: lineax.DiagonalLinearOperator(jnp.full_like(x, sigma)), path
            ),
        )
        t0, t1, dt0 = (jnp.asarray(t, x0.dtype) for t in (0, dt * steps, dt))
        return diffrax.diffeqsolve(
            terms,
            diffrax.Euler(),
            t0,
            t1,
            dt0,
            x0,
            adjoint=diffrax.ForwardMode(),
            max_steps=steps + 8,
        ).ys

    return lambda: solve(x0, jax.random.key(0)).block_until_ready()


def diffrax_adaptive(solver, drift, diffusion, x0, until, apart):
    """`solve(tolerance)` gives the last points, with steps of their own if they are `apart`.

    The drift is Stratonovich's. The Brownian tree is as shallow as steps of `until` / 1,024 allow.
    """
    is_plain = isinstance(solver, diffrax.Heun)
    area = diffrax.BrownianIncrement if is_plain else diffrax.SpaceTimeLevyArea

    def path(x0, key, tolerance):
        tree = diffrax.VirtualBrownianTree(0, until, until / 1024, x0.shape, key, area)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, _: drift(x)),
            diffrax.ControlTerm(lambda t, x, _: lineax.DiagonalLinearOperator(diffusion(x)), tree),
        )
        controller = diffrax.PIDController(
            tolerance, tolerance, pcoeff=0.1, icoeff=0.3, dtmin=until / 1024, error_order=2
        )
        options = {"stepsize_controller": controller, "max_steps": 1100, "throw": False}
        return diffrax.diffeqsolve(terms, solver, 0, until, until / 256, x0, **options).ys[0]

    x0, key = jnp.asarray(x0), jax.random.key(0)
    keys = jax.random.split(key, len(x0)) if apart else key
    solve = jax.jit(jax.vmap(path, (0, 0, None)) if apart else path)
    return lambda tolerance: np.asarray(solve(x0, keys, tolerance))


def jax_euler(drift, sigma, x0, dt, steps):
    x0 = jnp.asarray(x0)

    @jax.jit
    def solve(x0, key):
        def step(x, key):
            return x + dt * drift(x) + sigma * dt**0.5 * jax.random.normal(
                key, x.shape, x.dtype
            ), None

        return jax.lax.scan(step, x0, jax.random.split(key, steps))[0]

    return lambda: solve(x0, jax.random.key(0)).block_until_ready()


def numpy_euler(drift, sigma, x0, dt, steps, record=lambda x: None):
    def solve():
        rng, x = np.random.default_rng(0), x0.copy()
        for _ in range(steps):
            x += dt * drift(x) + sigma * dt**0.5 * rng.standard_normal(x.shape, x.dtype)
            record(x)

    return solve


def cosine_pairwise(coefficients, atoms):
    def pull(x, y):
        difference = x[:, None] - y
        return sum(k * c * jnp.sin(k * difference) for k, c in enumerate(coefficients) if k).mean(1)

    return lambda x: pull(x, x) - pull(x, atoms)


def cosine_features(coefficients, atoms):
    """All waves are stored once, so that XLA does not compute them again for each use."""
    k = np.arange(1, len(coefficients))

    def waves(x):
        return jnp.cos(k[:, None] * x), jnp.sin(k[:, None] * x)

    def drift(x):
        (cos, sin), (a, b) = jax.lax.optimization_barrier(waves(x)), waves(jnp.asarray(atoms))
        heights = k * np.array(coefficients[1:])
        return (heights * (cos.mean(1) - a.mean(1))) @ sin - (
            heights * (sin.mean(1) - b.mean(1))
        ) @ cos

    return drift


def cosine_powers(coefficients, atoms):
    """Each wave is the last times the first, in one fused loop with no array of all waves."""

    def drift(x):
        first, theirs = jnp.exp(1j * x), np.exp(1j * atoms)
        wave, total = first, 0
        for k, c in enumerate(coefficients[1:], 1):
            gap = wave.mean() - (theirs**k).mean()
            total, wave = total + k * c * (wave * gap.conj()).imag, wave * first
        return total

    return drift


def pot_metrics(target):
    """KL on a fixed histogram, and POT's W1 and W2 to a sample."""
    masses, edges = np.histogram(target, 100)

    def record(x):
        counts = np.histogram(x, edges)[0]
        p, q = (z[(counts > 0) & (masses > 0)] for z in (counts, masses))
        return p @ np.log(p / q), ot.emd2_1d(x, target, metric="cityblock"), ot.emd2_1d(x, target)

    return record


def sorted_metrics(target):
    """The same from one sort, for equal weights and a sorted target of the same size."""
    edges = np.r_[-np.inf, target[len(target) // 40 :: len(target) // 40], np.inf]

    def record(x):
        x = np.sort(x)
        p, gaps = np.diff(np.searchsorted(x, edges)) / len(x), x - target
        return p[p > 0] @ np.log(40 * p[p > 0]), abs(gaps).mean(), gaps @ gaps / len(x)

    return record


def signed(x, atoms, library):
    n, m = len(x), len(atoms)
    weights = np.r_[np.full(n, 1 / n), np.full(m, -1 / m)].astype(x.dtype)
    return library.concatenate([x, atoms.astype(x.dtype)]), weights


def gaussian_blocked(atoms, block=125):
    """Blocks of rows that stay in cache. Distances and sums are matrix products."""

    def drift(x):
        y, w = signed(x, atoms, jnp)
        weighted = w[:, None] * jnp.concatenate([y, jnp.ones_like(y[:, :1])], 1)

        def rows(z):
            if x.shape[1] == 1:
                return (jnp.exp(-0.5 * (z - y.T) ** 2) * (z - y.T) * w).sum(1, keepdims=True)
            sums = (
                jnp.exp(z @ y.T - 0.5 * (z * z).sum(1)[:, None] - 0.5 * (y * y).sum(1)) @ weighted
            )
            return z * sums[:, -1:] - sums[:, :-1]

        return jax.lax.map(rows, x.reshape(-1, min(block, len(x)), x.shape[1])).reshape(x.shape)

    return drift


def keops_mmd(force, atoms):
    """The MMD drift, for a `force` that maps the symbolic x − y to −∇k."""
    with contextlib.redirect_stdout(io.StringIO()):
        import pykeops
        from pykeops.numpy import LazyTensor

        pykeops.set_verbose(False)

    def drift(x):
        y, w = signed(x, atoms, np)
        difference = LazyTensor(x[:, None]) - LazyTensor(y[None])
        return (force(difference) * LazyTensor(w[None, :, None])).sum(1)

    return drift


def diffrax_steps(solver, drift, diffusion, x0, dt):
    """`work(count)` takes that many steps of a diagonal equation, with no new compilation."""
    x0, solver = jnp.asarray(x0), getattr(diffrax, solver)()
    area = (
        diffrax.SpaceTimeLevyArea if isinstance(solver, diffrax.SRA1) else diffrax.BrownianIncrement
    )

    @jax.jit
    def solve(x0, t1):
        shape = jax.ShapeDtypeStruct(x0.shape, x0.dtype)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, _: drift(x)),
            diffrax.ControlTerm(
                lambda t, x, _: lineax.DiagonalLinearOperator(diffusion(x)),
                diffrax.UnsafeBrownianPath(shape, jax.random.key(0), area),
            ),
        )
        t0, dt0 = (jnp.asarray(t, x0.dtype) for t in (0, dt))
        adjoint = diffrax.ForwardMode()
        return diffrax.diffeqsolve(
            terms, solver, t0, t1, dt0, x0, adjoint=adjoint, max_steps=None
        ).ys

    return lambda count: solve(x0, jnp.asarray(count * dt, x0.dtype)).block_until_ready()


def torchsde_steps(method, drift, diffusion, x0, dt):
    """The same in torchsde, whose Brownian interval is told the step."""
    equation = types.SimpleNamespace(
        noise_type="diagonal", sde_type="ito", f=lambda t, x: drift(x), g=lambda t, x: diffusion(x)
    )
    x0 = torch.from_numpy(x0)

    @torch.no_grad()
    def work(count):
        times = torch.tensor([0, count * dt], dtype=x0.dtype)
        path = torchsde.BrownianInterval(0.0, times[1].item(), x0.shape, x0.dtype, dt=dt)
        torchsde.sdeint(equation, x0, times, path, method, dt)

    return work
