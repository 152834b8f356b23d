"""Transform pairs with random parameters and times. Each original is a closed formula."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats


class Pair(NamedTuple):
    transform: Callable
    original: Callable
    t: np.ndarray
    abscissa: float = 0.0


def spread(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def times(rng, low, high):
    return spread(rng, low, high, rng.integers(1, 7))


def around(rng, point):
    """Times on both sides of a point, from very near to far."""
    offsets = spread(rng, 1e-9, 0.9, 3) * rng.choice([-1, 1], 3)
    return point * np.concatenate([1 + offsets, times(rng, 0.05, 100)])


def exponentials(rng):
    rates, weights = spread(rng, 1e-3, 1e3, 4), rng.uniform(0.1, 1, 4)
    return Pair(
        lambda s: (weights / (s[..., None] + rates)).sum(-1),
        lambda t: np.exp(-t[:, None] * rates) @ weights,
        times(rng, 1e-6, 10) / rates.min(),
    )


def power(rng):
    p = rng.uniform(-0.95, 12)
    return Pair(
        lambda s: special.gamma(p + 1) * s ** -(p + 1), lambda t: t**p, times(rng, 1e-9, 1e9)
    )


def gamma_density(rng):
    n = spread(rng, 0.2, 100)
    return Pair(lambda s: (1 + s) ** -n, stats.gamma(n).pdf, n * times(rng, 0.3, 5), -1.0)


def far_gamma_tail(rng):
    n = spread(rng, 0.5, 60)
    return Pair(lambda s: (1 - (1 + s) ** -n) / s, stats.gamma(n).sf, n * times(rng, 0.1, 8), -1.0)


def passage(rng):
    k = spread(rng, 0.01, 100)
    return Pair(
        lambda s: np.exp(-k * np.sqrt(s)) / s,
        lambda t: special.erfc(k / 2 / np.sqrt(t)),
        k**2 * times(rng, 3e-3, 1e8),
    )


def mittag_leffler(rng):
    return Pair(
        lambda s: 1 / (s + np.sqrt(s)), lambda t: special.erfcx(np.sqrt(t)), times(rng, 1e-8, 1e12)
    )


def growth(rng):
    a = spread(rng, 0.01, 100)
    return Pair(
        lambda s: 1 / (s - a) ** 2, lambda t: t * np.exp(a * t), times(rng, 0.01, 500) / a, a
    )


def rotation(rng):
    z = complex(-spread(rng, 1e-4, 1e-2), rng.choice([-1, 1]) * spread(rng, 0.01, 10))
    return Pair(lambda s: 1 / (s - z), lambda t: np.exp(z * t), times(rng, 0.01, 100))


def concentrated_tail(rng):
    n = spread(rng, 5, 3000)
    t = n * np.exp(rng.normal(0, 2, 5) / np.sqrt(n))
    return Pair(lambda s: (1 - np.exp(-n * np.log(1 + s))) / s, stats.gamma(n).sf, t)


def cancelling(rng):
    return Pair(lambda s: np.log(1 + 1 / s), lambda t: -np.expm1(-t) / t, times(rng, 1e-10, 1e3))


def cancelling_root(rng):
    return Pair(
        lambda s: np.sqrt(s * s + 1) - s, lambda t: special.j1(t) / t, times(rng, 1e-5, 1e3)
    )


def cancelling_tail(rng):
    return Pair(lambda s: (1 - 1 / (1 + s)) / s, lambda t: np.exp(-t), times(rng, 1e-9, 1e12))


def single_precision(rng):
    w = np.float32(spread(rng, 0.1, 10))
    return Pair(
        lambda s: 1 / (s.astype(np.complex64) + w) + 1 / (s.astype(np.complex64) ** 2 + 1),
        lambda t: np.exp(-t * float(w)) + np.sin(t),
        times(rng, 0.01, 100),
    )


def damped_wave(rng):
    w, d = spread(rng, 0.01, 1e3), spread(rng, 1e-6, 1)
    return Pair(
        lambda s: (s + d * w) / ((s + d * w) ** 2 + w * w),
        lambda t: np.exp(-d * w * t) * np.cos(w * t),
        times(rng, 0.1, 3e4) / w,
    )


def faint_tones(rng):
    w, r = spread(rng, 1, 3e3, 3), spread(rng, 1e-8, 1, 3)
    return Pair(
        lambda s: 1 / (s + 0.3) + (r * w / (s[..., None] ** 2 + w * w)).sum(-1),
        lambda t: np.exp(-0.3 * t) + np.sin(t[:, None] * w) @ r,
        times(rng, 0.01, 10),
    )


def tone_on_a_bump(rng):
    n, w, r = spread(rng, 2, 200), spread(rng, 0.1, 100), spread(rng, 1e-8, 1e-2)
    return Pair(
        lambda s: (1 + s) ** -n + r * w / (s * s + w * w),
        lambda t: stats.gamma(n).pdf(t) + r * np.sin(w * t),
        n * times(rng, 0.3, 3),
    )


def sweep(rng):
    """sin t², whose frequency rises without bound."""

    def half(s, z):
        return np.sqrt(np.pi) / (2 * z) * special.wofz(0.5j * s / z)

    root = np.sqrt(-1j)
    return Pair(
        lambda s: (half(s, root) - half(s, root.conjugate())) / 2j,
        lambda t: np.sin(t * t),
        times(rng, 0.1, 60),
    )


def harmonics(rng):
    k = np.arange(1, spread(rng, 3, 100))
    return Pair(
        lambda s: sum(1 / (s * s + j * j) for j in k),
        lambda t: np.sin(t[:, None] * k) @ (1 / k),
        times(rng, 0.1, 2e3),
    )


def resonance(rng):
    n = rng.integers(1, 25)
    return Pair(
        lambda s: special.factorial(n) * ((s - 1j) ** -(n + 1) + (s + 1j) ** -(n + 1)) / 2,
        lambda t: t**n * np.cos(t),
        times(rng, 0.1, 1e3),
    )


def bessel(rng):
    return Pair(lambda s: 1 / np.sqrt(s * s + 1), special.j0, times(rng, 0.1, 3e4))


def chirp(rng):
    return Pair(
        lambda s: np.exp(-1 / s) / s, lambda t: special.j0(2 * np.sqrt(t)), times(rng, 0.1, 1e4)
    )


def delayed_power(rng):
    d, p = spread(rng, 0.01, 100), rng.choice([0, 0, 1, 2, 3, 0.5, 0.1, -0.5, 1.5])
    return Pair(
        lambda s: special.gamma(p + 1) * np.exp(-d * s) * s ** -(p + 1),
        lambda t: (t > d) * abs(t - d) ** p,
        around(rng, d),
    )


def faint_jump(rng):
    d, r = spread(rng, 0.1, 10), spread(rng, 1e-9, 1)
    return Pair(
        lambda s: 1 / (s + 1) + r * np.exp(-d * s) / s,
        lambda t: np.exp(-t) + r * (t > d),
        around(rng, d),
    )


def pulse(rng):
    width = spread(rng, 1e-7, 1)
    return Pair(
        lambda s: np.exp(-s) * -np.expm1(-width * s) / s,
        lambda t: 1.0 * ((t > 1) & (t < 1 + width)),
        np.append(around(rng, 1), 1 + width * rng.choice([0.5, rng.uniform()])),
    )


def delayed_wave(rng):
    d, w = spread(rng, 0.1, 10), spread(rng, 0.1, 3e3)
    return Pair(
        lambda s: np.exp(-d * s) * w / (s * s + w * w),
        lambda t: (t > d) * np.sin(w * (t - d)),
        times(rng, 0.1, 20),
    )


def step_and_tone(rng):
    w, r = spread(rng, 1, 1e4), spread(rng, 0.05, 1)
    return Pair(
        lambda s: np.exp(-s) / s + r * w / (s * s + w * w),
        lambda t: (t > 1) + r * np.sin(w * t),
        times(rng, 0.3, 10),
    )


def square_wave(rng):
    return Pair(
        lambda s: 1 / (s * (1 + np.exp(-s))), lambda t: 1.0 * (t % 2 < 1), times(rng, 0.1, 3e3)
    )


def rectified_sine(rng):
    return Pair(
        lambda s: 1 / np.tanh(np.pi * s / 2) / (s * s + 1),
        lambda t: abs(np.sin(t)),
        times(rng, 0.1, 3e3),
    )


def staircase(rng):
    return Pair(lambda s: np.exp(-s) / (s * -np.expm1(-s)), np.floor, times(rng, 0.1, 1e4))


def wave_front(rng):
    k = spread(rng, 0.1, 30)
    return Pair(
        lambda s: np.exp(-k * np.sqrt(s * s + 1)) / np.sqrt(s * s + 1),
        lambda t: (t > k) * special.j0(np.sqrt(abs(t * t - k * k))),
        around(rng, k),
    )


def unstable(rng):
    """The abscissa is wrong, so a refusal is right too."""
    z, r = np.exp(1j * rng.choice([0, rng.uniform(0, 1.57), 1.56])), spread(rng, 1e-5, 1)
    d = rng.choice([0, 0, 0.5])
    return Pair(
        lambda s: np.exp(-d * s) * (1 / (s + 1) + r * (s - z.real) / (s - z) / (s - z.conjugate())),
        lambda t: (t > d) * (np.exp(d - t) + r * np.exp(z * (t - d)).real),
        times(rng, 0.1, 600) / z.real,
    )


def unstable_branch(rng):
    return Pair(
        lambda s: 1 / np.sqrt(s - 1), lambda t: np.exp(t) / np.sqrt(np.pi * t), times(rng, 0.1, 600)
    )


SMOOTH = [exponentials, power, gamma_density, far_gamma_tail, passage, mittag_leffler, growth]
NOISY = [concentrated_tail, cancelling, cancelling_root, cancelling_tail, single_precision]
WAVES = [rotation, damped_wave, faint_tones, tone_on_a_bump, sweep, resonance, bessel, chirp]
WAVES += [harmonics]
ROUGH = [delayed_power, faint_jump, pulse, delayed_wave, step_and_tone, square_wave]
ROUGH += [rectified_sine, staircase, wave_front]
UNSTABLE = [unstable, unstable_branch]


def slack(pair):
    """The error of the closed formula itself: 1e-13 of its value, and the effect of rounding t."""
    exact = pair.original(pair.t)
    return 1e-13 * abs(exact) + abs(pair.original(pair.t * (1 + 4e-16)) - exact)
