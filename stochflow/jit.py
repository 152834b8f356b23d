"""Decorators for loops that numba compiles and caches. This module does not import torch."""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, ccallback, serialize, sigutils

from stochflow.io.files import atomic


@functools.cache
def _sources_digest(package: str) -> bytes:
    """A hash of every file in a package that has to do with numba."""
    digest = hashlib.sha256()
    for folder in getattr(sys.modules.get(package), "__path__", ()):
        for path in sorted(Path(folder).rglob("[!.]*.py")):
            text = path.read_bytes()
            if b"numba" in text or b"stochflow.jit" in text:
                digest.update(text)
    return digest.digest()


class _Entries:
    """One function's machine code, in one file for each signature.

    numba's own store numbers its files through an index, which two processes can mix up. Here a
    file is named by its key and replaced atomically. It starts with a hash of the sources and
    of its content, so a stale or damaged file is a miss.
    """

    def __init__(self, stem: Path, sources: bytes) -> None:
        self.stem, self.sources = stem, sources

    def _path(self, key: Any) -> Path:
        return Path(f"{self.stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc")

    def _seal(self, payload: bytes) -> bytes:
        return hashlib.sha256(self.sources + payload).digest()

    def load(self, key: Any) -> Any:
        content = self._path(key).read_bytes()
        seal, payload = content[:32], content[32:]
        if seal != self._seal(payload):
            return None
        stored_key, code = pickle.loads(payload)
        return code if stored_key == key else None

    def save(self, key: Any, code: Any) -> None:
        payload = serialize.dumps((key, code))
        with atomic(self._path(key), overwrite=True) as draft:
            draft.write_bytes(self._seal(payload) + payload)

    def flush(self) -> None:
        for path in self.stem.parent.glob(f"{self.stem.name}.*.nbc"):
            path.unlink(missing_ok=True)


class _Cache(caching.FunctionCache):
    """A cache that an edit to any compiled source empties, since loops inline each other."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        package = function.__module__.partition(".")[0]
        own = repr((numba.__version__, self._impl.locator.get_source_stamp())).encode()
        sources = own + _sources_digest("stochflow") + _sources_digest(package)
        self._cache_file: Any = _Entries(Path(self.cache_path, self._impl.filename_base), sources)

    def _guard_against_spurious_io_errors(self) -> Any:
        """A missing file or a full disk costs a compilation, and nothing else."""
        return contextlib.suppress(OSError)


def _cache_for(function: Callable[..., Any]) -> Any:
    """numba tries `NUMBA_CACHE_DIR`, the source's folder and the user's cache, and then raises.

    A shared temporary folder is no substitute, since the cache holds code.
    """
    try:
        return _Cache(function)
    except RuntimeError:
        return caching.NullCache()


def cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(**options)`, with its machine code kept on disk where that is possible."""

    def define(function: Callable[..., Any]) -> Any:
        loop: Any = numba.njit(**options)(function)
        loop._cache = _cache_for(function)
        return loop

    return define


def callback(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """`numba.cfunc(signature, **options)(function)`, with the cache of `cached`."""
    compiled: Any = ccallback.CFunc(function, sigutils.normalize_signature(signature), {}, options)
    compiled._cache = _cache_for(function)
    compiled.compile()
    return compiled


EXACT: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True}
REORDERED: dict[str, Any] = EXACT | {"fastmath": {"contract", "reassoc", "nsz"}}

inline = numba.njit(forceinline=True, **EXACT)
serial = cached(**EXACT)
reduction = cached(**REORDERED)
