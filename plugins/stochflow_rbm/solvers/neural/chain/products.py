"""The chain's formula, for NumPy arrays and torch tensors alike. `xp` is the module.

    φ_0(x) ∝ [A_0(x_0) A_1(x_1) ⋯]_00,        A_j(z) = Σ_p u_p(z) C_jp

A mixture of products is the case of diagonal matrices. A face's density is the interior's at
z_k = 0, so φ_k keeps every other matrix and has a constant F_k in place k.
"""

from types import ModuleType
from typing import Any, NamedTuple

Array = Any


def basis(x: Array, poles: Array, xp: ModuleType) -> Array:
    """The transforms u_p of orthonormal sums of exponentials: `[...]` → `[..., poles]`."""
    x = x[..., None]
    turns = xp.cumprod((x - poles[:-1]) / (x + poles[:-1]), -1)
    return xp.sqrt(2 * poles) / (x + poles) * xp.concatenate([xp.ones_like(x), turns], -1)


def matrices(u: Array, cores: Array) -> Array:
    """Every A_j, `[d, n, r, r]`, from u `[d, n, poles]` and the C `[d, poles, r, r]`."""
    d, poles, r, _ = cores.shape
    return (u @ cores.reshape(d, poles, r * r)).reshape(d, -1, r, r)


class Partial(NamedTuple):
    """Row 0 of the product before each place, and column 0 of that after it: `[d, n, r]`."""

    left: Array
    right: Array


def partial_products(A: Array, xp: ModuleType, sources: Partial | None = None) -> Partial:
    """With `sources`, the products do not start at the ends, but from a vector at each place."""
    zero = xp.zeros_like(A[0, :, :1])
    if sources is None:
        zero[..., 0] = 1
    lefts, rights = [zero], [zero.mT]
    for j in range(len(A) - 1):
        lefts.append(lefts[-1] @ A[j])
        rights.append(A[-1 - j] @ rights[-1])
        if sources is not None:
            lefts[-1] += sources.left[j, :, None]
            rights[-1] += sources.right[-1 - j, ..., None]
    return Partial(xp.stack(lefts)[:, :, 0], xp.stack(rights[::-1])[..., 0])


def values(A: Array, faces: Array, partial: Partial, xp: ModuleType) -> Array:
    """φ_0 and every φ_k, before they are divided by their masses: `[1 + d, n]`."""
    interior = (A[0, :, 0] * partial.right[0]).sum(-1)
    return xp.concatenate([interior[None], (partial.left @ faces * partial.right).sum(-1)])
