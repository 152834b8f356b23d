import numpy as np

from stochflow_rbm.adjoint import points, prior


def plain_covariance(one, other, scales):
    """E u v for two observations (x, terms), straight from the definition of the prior."""
    total, mass = 0, scales * np.exp(-scales)
    for s, weight in zip(scales, mass, strict=True):
        a, b, d = s * one[0], s * other[0], len(one[0])
        H = 1 + prior.INTERACTION * a * b / (1 + a + b)
        for k, t in enumerate(one[1]):
            for m, u in enumerate(other[1]):
                in_a, in_b = np.arange(d) != k - 1, np.arange(d) != m - 1
                value = H[in_a & in_b].prod() / (1 + a[in_a]).prod() / (1 + b[in_b]).prod()
                value *= 1 + (k == m) * (prior.FACE_ALONE if k else prior.INTERIOR_ALONE)
                value *= (mass.sum() / (mass / scales).sum() / s) ** ((k > 0) + (m > 0))
                total += weight * t * u * value
    return total


def test_the_compiled_covariance_is_the_priors():
    rng, n, scales = np.random.default_rng(0), 40, np.array([0.3, 1.5])
    x = (rng.random((n, 3)) + 3j * rng.normal(size=(n, 3))) * (rng.random((n, 3)) < 0.6)
    terms = rng.normal(size=(n, 4)) + 1j * rng.normal(size=(n, 4))
    matrix, _ = prior.covariance(prior.Observations(x, terms), scales)
    for i, k in [(0, 0), *np.sort(rng.integers(n, size=(30, 2)))[:, ::-1]]:
        same = plain_covariance((x[i], terms[i]), (x[k], terms[k]), scales)
        mixed = plain_covariance((x[i], terms[i]), (x[k].conj(), terms[k].conj()), scales)
        block = [[same + mixed, -1j * (same - mixed)], [-1j * (same + mixed), mixed - same]]
        found = matrix[2 * i : 2 * i + 2, 2 * k : 2 * k + 2]
        np.testing.assert_allclose(found, np.real(block), rtol=1e-9, atol=1e-12)


def test_the_series_inverts_the_difference_of_two_exponential_laws():
    t = np.linspace(0.5, 6, 12)
    x, coefficients = points.distribution(np.ones(1), t, 128)
    found = (coefficients @ (1 / (1 + x[:, 0]) - 1 / (1 + 1.1 * x[:, 0]))).real
    np.testing.assert_allclose(found, np.exp(-t / 1.1) - np.exp(-t), atol=2e-5)
