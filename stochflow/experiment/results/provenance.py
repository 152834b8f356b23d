"""Descriptions of components as plain values, to store beside a result."""

import functools
import hashlib
import importlib.metadata
import numbers
import platform
import sys
import types
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import torch

from stochflow.laws import Measure

_LISTED, _DEPTH = 64, 24


def describe(item: Any, seen: tuple[int, ...] = ()) -> Any:
    """`item` as JSON values: a type and its parameters, with a digest for a large array."""
    if item is None or isinstance(item, str | bool):
        return item
    if isinstance(item, numbers.Real):
        number = int(item) if isinstance(item, numbers.Integral) else float(item)
        return number if isinstance(number, int) or np.isfinite(number) else str(number)
    if isinstance(item, torch.dtype | torch.device):
        return str(item).removeprefix("torch.")
    if id(item) in seen or len(seen) > _DEPTH:
        return "..."
    inner = functools.partial(describe, seen=(*seen, id(item)))
    if isinstance(item, torch.Tensor | np.ndarray):
        values = item.numpy(force=True) if isinstance(item, torch.Tensor) else item
        if values.size <= _LISTED or values.dtype.hasobject:
            return inner(values.tolist())
        return {
            "shape": list(values.shape),
            "sha256": hashlib.sha256(values.ravel().data).hexdigest(),
        }
    if isinstance(item, list | tuple):
        return [inner(part) for part in item]
    if isinstance(item, Mapping):
        return {str(key): inner(value) for key, value in item.items()}
    if isinstance(item, types.ModuleType):
        return item.__name__
    if hasattr(item, "__qualname__"):
        return {"type": "function", "called": item.__qualname__}
    return {"type": type(item).__name__, **inner(_parameters(item))}


def _parameters(item: Any) -> dict[str, Any]:
    if isinstance(item, Measure):
        return {"points": item.points, "weights": None if item.equal_weights else item.weights}
    if isinstance(item, torch.nn.Module):
        return dict(item.state_dict())
    if type(item).__module__.startswith("scipy.stats") and hasattr(item, "kwds"):
        return {"name": item.dist.name, "args": item.args, **item.kwds}
    if type(item).__module__.partition(".")[0] in sys.stdlib_module_names - {"types", "argparse"}:
        return {}  # a logger, a file or a lock is no parameter
    own = attrs.asdict(item, recurse=False) if attrs.has(type(item)) else {}
    return {
        key: value for key, value in (own | getattr(item, "__dict__", {})).items() if key[0] != "_"
    }


def first_difference(a: Any, b: Any, path: str = "") -> str | None:
    """Where two descriptions disagree, in words. What a function is called does not count."""
    if isinstance(a, dict) and isinstance(b, dict):
        keys = [key for key in a | b if not (key == "called" and a.get("type") == "function")]
        keys = [key for key in keys if key in a or b[key] is not False]  # a later option, unused
        found = (
            first_difference(a.get(key), b.get(key), f"{path}.{key}".lstrip(".")) for key in keys
        )
    elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        found = (
            first_difference(x, y, f"{path}[{k}]")
            for k, (x, y) in enumerate(zip(a, b, strict=True))
        )
    else:
        return None if a == b else f"{path} was {a!r:.60} and is now {b!r:.60}"
    return next(filter(None, found), None)


@functools.cache
def versions() -> dict[str, str]:
    """The versions of the packages that shape a result."""
    packages = ("stochflow", "torch", "numpy", "scipy", "numba")
    return {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in packages
    }
