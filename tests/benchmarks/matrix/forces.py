"""MMD drifts as a researcher would write them. Each is a function of (library, x, atoms)."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

ROWS = 125  # of a block of pairs, which then stays in cache


def signed(xp, x, atoms):
    w = np.r_[np.ones(len(x)) / len(x), -np.ones(len(atoms)) / len(atoms)]
    return xp.concatenate([x, atoms]), w.astype(x.dtype)


def blocked(xp, f, *arrays, rows=ROWS):
    if xp is np or len(arrays[0]) <= rows:
        return f(*arrays)
    blocks = [a.reshape(-1, rows, *a.shape[1:]) for a in arrays]
    return jax.lax.map(lambda block: f(*block), blocks).reshape(arrays[0].shape)


def kept(xp, values):
    """Stops XLA from computing the values again for each use."""
    return jax.lax.optimization_barrier(values) if xp is jnp else values


def radial(slope, length, products=False):
    """For `slope(xp, r²)` = −k′(r) / r. Matrix `products` serve d > 2 in any case."""

    def drift(xp, x, atoms):
        y, w = signed(xp, x / length, atoms / length)

        def by_coordinates(z):
            gaps = [z[:, k, None] - y[:, k] for k in range(x.shape[1])]
            r2 = sum(gap * gap for gap in gaps)
            pull = xp.where(r2 > 0, slope(xp, r2), 0) * w
            return xp.stack([(pull * gap).sum(1) for gap in gaps], 1)

        def by_products(z):
            r2 = (z * z).sum(1)[:, None] + (y * y).sum(1) - 2 * z @ y.T
            # Only in many dimensions is a point's own distance the only small one.
            pull = xp.where(r2 > 1e-4, slope(xp, r2), 0) if x.shape[1] > 2 else slope(xp, abs(r2))
            sums = pull @ loads
            return z * sums[:, -1:] - sums[:, :-1]

        loads = w[:, None] * xp.concatenate([y, xp.ones_like(y[:, :1])], 1)
        rows = by_products if products or x.shape[1] > 2 else by_coordinates
        return blocked(xp, rows, y[: len(x)]) / length

    return drift


def sorting(quadratic, rate):
    """On the line, for −k′(r) = quadratic(r) exp(−rate r), by running sums. NumPy only."""
    a, b, c = quadratic

    def behind(y, w):
        growth = np.exp(rate * y) if rate else 1
        total = 0
        for k, factor in enumerate((a + y * (b + c * y), -b - 2 * c * y, c) if b else (a,)):
            terms = w * growth * y**k if k else w * growth
            total = total + factor * (terms.cumsum() - terms)
        return total / growth

    def drift(xp, x, atoms):
        y, w = signed(np, x[:, 0].astype(float), atoms[:, 0])
        order = y.argsort()
        y, w, out = y[order], w[order], np.empty_like(y, x.dtype)
        out[order] = behind(y, w) - behind(-y[::-1], w[::-1])[::-1]
        return out[: len(x), None]

    return drift


def linear(xp, x, atoms):
    return xp.broadcast_to(atoms.mean(0) - x.mean(0), x.shape)


def quadratic(xp, x, atoms):
    """Of (1 + x · y)²."""
    second = atoms.T @ atoms / len(atoms) - x.T @ x / len(x)
    return 2 * (x @ second + atoms.mean(0) - x.mean(0))


def waves(frequencies, amplitudes):
    """Of Σ amplitudes cos frequencies · (x − y). It also runs in torch."""

    def drift(xp, x, atoms):
        omega, heights = (xp.asarray(a, dtype=x.dtype) for a in (frequencies, amplitudes))
        phases, fixed = x @ omega.T, atoms @ omega.T
        cos, sin = kept(xp, (xp.cos(phases), xp.sin(phases)))
        a, b = cos.mean(0) - xp.cos(fixed).mean(0), sin.mean(0) - xp.sin(fixed).mean(0)
        return (sin * (heights * a) - cos * (heights * b)) @ omega

    return drift


def cosine_features(c, d):
    """For d ≤ 2: the waves of each coordinate by recurrence, and their products by matrices."""
    k = np.arange(len(c))
    heights = np.r_[c, c[1:]]

    def features(xp, z):
        first = kept(xp, xp.cos(z) + 1j * xp.sin(z))
        powers = xp.stack(list(itertools.accumulate([first] * k[-1], xp.multiply)))
        cos, sin, orders = powers.real, powers.imag, k[1:, None].astype(z.dtype)
        one = xp.ones_like(z)[None]
        slopes = xp.concatenate([0 * one, -orders * sin, orders * cos])
        return kept(xp, (xp.concatenate([one, cos, sin]), slopes))

    def drift(xp, x, atoms):
        (f, df), *others = (features(xp, z) for z in x.T)
        fixed, h = [features(xp, z)[0] for z in atoms.T], heights.astype(x.dtype)
        if d == 1:
            return ((h * (fixed[0].mean(1) - f.mean(1))) @ df)[:, None]
        g, dg = others[0]
        gap = h[:, None] * h * (fixed[0] @ fixed[1].T / len(atoms) - f @ g.T / len(x))
        return xp.stack([(df * (gap @ g)).sum(0), (f * (gap @ dg)).sum(0)], 1)

    return drift


def cosine_pairs(c):
    """For three coefficients whose series has no zero, a coordinate at a time. JAX only."""

    def factor_and_slope(a, b, cos, sin):
        along = a[:, None] * cos + b[:, None] * sin
        across = (b[:, None] - sin) * cos - (a[:, None] - cos) * sin  # exactly 0 at x = y
        return c[0] - c[2] + along * (c[1] + 2 * c[2] * along), across * (c[1] + 4 * c[2] * along)

    def drift(xp, x, atoms):
        y, w = signed(jnp, x, atoms)
        cos, sin = kept(jnp, (jnp.cos(y), jnp.sin(y)))

        def rows(a, b):
            def multiply(product, column):
                return product * factor_and_slope(*column)[0], None

            def force(column):
                factor, slope = factor_and_slope(*column)
                return (whole * slope / factor).sum(1)

            columns = a.T, b.T, cos.T, sin.T
            whole = jax.lax.scan(multiply, jnp.tile(w, (len(a), 1)), columns, unroll=5)[0]
            return jax.lax.map(force, columns).T

        return blocked(jnp, rows, cos[: len(x)], sin[: len(x)], rows=25)

    return drift
