"""How far the two hottest loops are from what this machine can do.

Run `python -m tests.benchmarks.limits`. The limit of arithmetic is the best rate of XLA's matrix
product. That of memory is the best of torch's and XLA's sums and copies of a large array. The
noise can use all four vector units of a Zen core, where multiply-adds can use two.
"""

import timeit

import jax
import jax.numpy as jnp
import torch

import stochflow as sf
from stochflow.numerics.philox import draw

jax.config.update("jax_enable_x64", True)

# Vector instructions for two normal numbers: ten rounds of Philox with two products, two shifts
# and two three-way XORs each, and the 60 of Box–Muller with its three polynomials.
NOISE_OPERATIONS = (10 * 6 + 60) / 2


def rate(work, call):
    call()
    return work / min(timeit.repeat(call, number=1, repeat=7)) / 1e9


def limit_of_arithmetic():
    """Multiply-adds, in billions a second."""
    product, squares = jax.jit(lambda a: a @ a), (jnp.ones((n, n)) for n in (512, 1024, 2048))
    return max(rate(len(a) ** 3, lambda: product(a).block_until_ready()) for a in squares)


def noise():
    like = torch.empty(0, dtype=torch.float64)
    size = 2**17  # which stays in the cache
    return rate(size * NOISE_OPERATIONS, lambda: draw(0, 1, range(1), range(1), size, True, like))


def pairs(n=10_000, d=100):
    """Only the two matrix products count, and not the exponentials."""
    y, x = (sf.laws.Normal(torch.zeros(d), 0.1).sample(n, seed) for seed in (0, 1))
    kernel, mu = sf.kernels.Gaussian(), sf.Measure(y)
    return rate(2 * n * n * d, lambda: kernel.convolve_gradient(mu, x))


if __name__ == "__main__":
    arithmetic = limit_of_arithmetic()
    with torch.no_grad():
        for name, found, limit, unit in (
            ("Noise", noise(), 2 * arithmetic, "operations"),
            ("Pair sums", pairs(), arithmetic, "multiply-adds"),
        ):
            print(
                f"{name}: {found:.0f} of {limit:.0f} billion {unit} a second, {found / limit:.0%}"
            )
