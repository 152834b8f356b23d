"""Decorators for loops that numba compiles and caches. This module does not import torch."""

from collections.abc import Callable
from typing import Any

import numba


def cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(cache=True, **options)`, or no cache where no folder can be written.

    numba tries `NUMBA_CACHE_DIR`, the source's folder and the user's cache, and then refuses to
    define the function. A shared temporary folder is no substitute, since the cache holds code.
    """

    def define(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:
            return numba.njit(**options)(function)

    return define


EXACT: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True}
REORDERED: dict[str, Any] = EXACT | {"fastmath": {"contract", "reassoc", "nsz"}}

inline = numba.njit(forceinline=True, **EXACT)
serial = cached(**EXACT)
reduction = cached(**REORDERED)
