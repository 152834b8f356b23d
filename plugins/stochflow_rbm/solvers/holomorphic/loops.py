"""The residual, its Jacobian and the linear algebra of a step, in single precision.

Real and imaginary parts lie in separate arrays with the ridges last, so the loops vectorise. Row 0
is the interior and row 1 + k is face k. With h_jr = x_j / (1 + c_r x_j), the argument of ridge r is
z_r = Σ_j u_jr² h_jr in the interior, and lacks the term j = k on face k.
"""

import numpy as np

from stochflow.jit import cached

_compiled = cached(fastmath=True, error_model="numpy", nogil=True)
_ONE, _TWO = np.float32(1), np.float32(2)
_TINY = np.float32(1e-12)  # keeps products from being subnormal, which is slow


@_compiled
def arguments(
    x: np.ndarray, c: np.ndarray, u: np.ndarray, z: np.ndarray, polar: np.ndarray
) -> None:
    """Fill z, `[2, n, K]`, and `polar`, `[2, n, d + 1, K]`, with |1 + z|² − 1 and tan arg."""
    n, d = x.shape
    z[:] = 0
    for i in range(n):
        z_re, z_im, first, second = z[0, i], z[1, i], polar[0, i], polar[1, i]
        first[0], second[0] = 0, 0
        for j in range(d):
            re, im = x[i, j].real, x[i, j].imag
            square = re * re + im * im
            for r in range(len(c)):
                factor = u[j, r] * u[j, r] / (_ONE + c[r] * (re + re + c[r] * square))
                first[j + 1, r], second[j + 1, r] = (re + c[r] * square) * factor, im * factor
                z_re[r] += first[j + 1, r]
                z_im[r] += second[j + 1, r]
        for k in range(d + 1):
            for r in range(len(c)):
                re, im = z_re[r] - first[k, r], z_im[r] - second[k, r]
                first[k, r], second[k, r] = re * (_TWO + re) + im * im, im / (_ONE + re)


@_compiled
def residual(
    x: np.ndarray,
    gamma_faces: np.ndarray,
    balance: np.ndarray,
    s: np.ndarray,
    b: np.ndarray,
    a: np.ndarray,
    log_x: np.ndarray,
    logs: np.ndarray,
    out: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The residual `[2n]`, and the `terms` `[n, d + 1]`, which are its derivatives in the f_k.

    Its derivatives in (log s, b) go to the first columns of `out`, `[2, n, weights]`. `log_x` is
    log(1 + s x), and `logs` holds the logarithms of the ridges, laid out as `polar`.
    """
    n, d = x.shape
    r, terms = np.empty(2 * n, np.float32), np.empty((n, d + 1), np.complex64)
    f, own = np.empty(d + 1, np.complex64), np.empty((2, d), np.float32)
    for i in range(n):
        own[0], own[1] = log_x[i].real, log_x[i].imag
        for k in range(d + 1):
            re = _dot(a[k], logs[0, i, k]) + _dot(b[k], own[0])
            f[k] = -complex(re, _dot(a[k], logs[1, i, k]) + _dot(b[k], own[1]))
        modulus, total, terms[i, 0] = np.exp(min(f[0].real, 0)), complex(balance[i]), 0
        for k in range(1, d + 1):
            gap = complex(f[k] - f[0])  # in double precision, where exp(gap) − 1 keeps its digits
            ratio = np.exp(complex(min(gap.real, 30), gap.imag))
            total += gamma_faces[i, k - 1] * (ratio - 1)
            terms[i, k] = modulus * gamma_faces[i, k - 1] * ratio
            terms[i, 0] -= terms[i, k]
        r[i], r[n + i] = modulus * total.real, modulus * total.imag

        for j in range(d):
            slope = np.complex64(0)
            for k in range(d + 1):
                slope -= terms[i, k] * b[k, j]
            slope *= s[j] * x[i, j] / (_ONE + s[j] * x[i, j])
            # The faces inherit the interior's b, so only face j fails to cancel in its derivative.
            shared = terms[i, j + 1] * log_x[i, j]
            out[0, i, j], out[1, i, j] = slope.real, slope.imag
            out[0, i, d + j], out[1, i, d + j] = shared.real, shared.imag
        for k in range(d):
            t_re, t_im = terms[i, k + 1].real, terms[i, k + 1].imag
            b_re, b_im = out[0, i, (k + 2) * d :], out[1, i, (k + 2) * d :]
            for j in range(d):
                b_re[j] = t_im * own[1, j] - t_re * own[0, j]
                b_im[j] = -t_re * own[1, j] - t_im * own[0, j]
            b_re[k], b_im[k] = 0, 0
    return r, terms


@cached(fastmath=True, inline="always")
def _dot(one: np.ndarray, other: np.ndarray) -> np.float32:
    total = np.float32(0)
    for m in range(len(one)):
        total += one[m] * other[m]
    return total


@_compiled
def jacobian(
    x: np.ndarray,
    c: np.ndarray,
    u: np.ndarray,
    a: np.ndarray,
    z: np.ndarray,
    logs: np.ndarray,
    terms: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write Σ_k terms_k ∂f_k for (log c, u, a) to the last columns of `out`, `[2, n, weights]`.

    `logs` holds the logarithms of the ridges, laid out as `polar`.
    """
    (n, d), K = x.shape, len(c)
    at_c = out.shape[2] - 2 * K * (d + 1)
    at_u, at_a = at_c + K, at_c + K * (d + 1)
    h = np.zeros((2, d + 1, K), np.float32)
    slope, total = np.empty((2, d + 1, K), np.float32), np.empty((2, K), np.float32)
    square_u = np.zeros((d + 1, K), np.float32)
    for i in range(n):
        out_re, out_im = out[0, i], out[1, i]
        for j in range(d):
            re, im = x[i, j].real, x[i, j].imag
            square = re * re + im * im
            for r in range(K):
                factor = _ONE / (_ONE + c[r] * (re + re + c[r] * square))
                h[0, j + 1, r], h[1, j + 1, r] = (re + c[r] * square) * factor, im * factor
                square_u[j + 1, r] = u[j, r] * u[j, r]

        total[:] = 0
        for k in range(d + 1):
            t_re, t_im = terms[i, k].real, terms[i, k].imag
            for r in range(K):  # slope = terms_k a_kr / (1 + z_kr)
                re = _ONE + z[0, i, r] - square_u[k, r] * h[0, k, r]
                im = z[1, i, r] - square_u[k, r] * h[1, k, r]
                factor = a[k, r] / (re * re + im * im)
                slope[0, k, r] = (t_re * re + t_im * im) * factor
                slope[1, k, r] = (t_im * re - t_re * im) * factor
                total[0, r] += slope[0, k, r]
                total[1, r] += slope[1, k, r]
            a_re, a_im = out_re[at_a + k * K :], out_im[at_a + k * K :]
            for r in range(K):
                a_re[r] = t_im * logs[1, i, k, r] - t_re * logs[0, i, k, r]
                a_im[r] = -t_re * logs[1, i, k, r] - t_im * logs[0, i, k, r]
            if k:  # the faces inherit the interior's exponents
                shared_re, shared_im = out_re[at_a:], out_im[at_a:]
                for r in range(K):
                    shared_re[r] += a_re[r]
                    shared_im[r] += a_im[r]

        c_re, c_im = out_re[at_c:at_u], out_im[at_c:at_u]
        c_re[:], c_im[:] = 0, 0
        for j in range(d):
            u_re, u_im = out_re[at_u + j * K :], out_im[at_u + j * K :]
            for r in range(K):
                re, im = slope[0, j + 1, r] - total[0, r], slope[1, j + 1, r] - total[1, r]
                h_re, h_im = h[0, j + 1, r], h[1, j + 1, r]
                u_re[r] = _TWO * u[j, r] * (re * h_re - im * h_im)
                u_im[r] = _TWO * u[j, r] * (re * h_im + im * h_re)
            for r in range(K):  # ∂h/∂log c = −c h²
                factor = c[r] * u[j, r] / _TWO
                c_re[r] -= factor * (u_re[r] * h[0, j + 1, r] - u_im[r] * h[1, j + 1, r])
                c_im[r] -= factor * (u_re[r] * h[1, j + 1, r] + u_im[r] * h[0, j + 1, r])


@_compiled
def rescale(J: np.ndarray, units: np.ndarray, r: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return r + J · direction, and multiply the columns of J by `units`."""
    predicted = np.empty_like(r)
    for i in range(len(J)):
        row = J[i]
        predicted[i] = r[i] + _dot(row, direction)
        for m in range(len(row)):
            row[m] = row[m] * units[m] + _TINY
    return predicted


@_compiled
def damped_solve(gram: np.ndarray, damping: float, y: np.ndarray) -> np.ndarray:
    """(gram + damping)⁻¹ y, with a little more damping against rounding.

    SciPy's routines would hold the interpreter's lock, and so stop the fit on the other core.
    """
    n, y = len(y), y.copy()
    damping += 1e-5 * np.trace(gram) / n
    for i in range(n):
        gram[i, i] = 1.0001 * gram[i, i] + damping
    factor = np.linalg.cholesky(gram)
    for i in range(n):
        y[i] = (y[i] - _dot(factor[i, :i], y[:i])) / factor[i, i]
    for i in range(n - 1, -1, -1):
        y[i] /= factor[i, i]
        row, last = factor[i], y[i]
        for m in range(i):
            y[m] -= row[m] * last
    return y
