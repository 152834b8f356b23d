"""A proof, from its bytecode, that a user's Python does nothing but compute a result.

Such code gives the same answer until its data change, so one run of it can stand for many steps.
Whatever is not known to be harmless fails the proof, which costs only speed.
"""

import builtins
import collections
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.fusion.bytecode import HARMFUL, reads
from stochflow.numerics.fusion.operations import OPERATIONS

_DATA = (type(None), type(...), bool, int, float, str, range, slice, torch.dtype, torch.device)
_ARRAYS = (Tensor, torch.nn.Parameter, np.ndarray)
_BUILTINS = "abs enumerate float int len list max min pow range reversed sum super tuple zip"
_MAKERS = "arange as_tensor diag eye full linspace ones tensor zeros"
_IN_TORCH = {*OPERATIONS, *_MAKERS.split(), *dir(Tensor), "linalg_vector_norm"}
_FUNCTIONS = {id(getattr(builtins, name)) for name in _BUILTINS.split()} | {
    id(f) for f in (functools.reduce, operator.add, operator.mul)
}
_LIFE_CYCLE = (
    "init new repr str eq ne hash setattr delattr getstate setstate getnewargs reduce replace "
    "init_subclass class_getitem post_init attrs_init attrs_post_init attrs_pre_init annotate_func"
)
_NOT_IN_A_STEP = {f"__{name}__" for name in _LIFE_CYCLE.split()}
_PLAIN_BASES = (object, tuple, types.SimpleNamespace)
_UNDEFINED = (AttributeError, ValueError, TypeError)  # a name with no value, or an odd tensor
_MAX_OBJECTS, _MAX_NUMBERS = 2000, 16384


def _is_ours(item: Any) -> bool:
    return str(getattr(item, "__module__", "")).startswith("stochflow.")


class Proof:
    """`holds` if all that the `items` can run is free of effects, and reads only plain data."""

    def __init__(self, *items: Any) -> None:
        self._queue, self._seen = list(items), dict[int, Any]()
        # An attribute waits until some code names it.
        self._named, self._waiting = set[str](), collections.defaultdict[str, list](list)
        self._links: list[tuple[Callable[[], list], list]] = []
        self._arrays: list[tuple[Any, bytes]] = []
        try:
            self.holds = all(map(self._examine, self._unseen()))
        except _UNDEFINED:
            self.holds = False

    def is_current(self) -> bool:
        """Whether all that the items can read is still what it was."""
        try:
            for look, then in self._links:
                if len(now := look()) != len(then) or not all(map(operator.is_, now, then)):
                    return False
        except _UNDEFINED:
            return False
        return all(_content(x) == then for x, then in self._arrays)

    def _unseen(self) -> Iterator[Any]:
        while self._queue:
            if type(item := self._queue.pop()) not in _DATA and id(item) not in self._seen:
                yield self._seen.setdefault(id(item), item)

    def _watched(self, look: Callable[[], list]) -> list:
        self._links.append((look, found := look()))
        return found

    def _examine(self, item: Any) -> bool:
        if len(self._seen) + len(self._queue) > _MAX_OBJECTS:
            return False
        if type(item) in _ARRAYS:
            if item.dtype == object or math.prod(item.shape) > _MAX_NUMBERS:
                return False  # too much to watch
            self._arrays.append((item, _content(item)))
            return True
        if type(item) in (tuple, torch.Size):
            self._queue += item
        elif type(item) is list:
            self._queue += self._watched(item.copy)
        elif type(item) is dict:
            self._queue += self._watched(lambda: [*item, *item.values()])
        elif isinstance(item, functools.partial):
            self._queue += [item.func, item.args, item.keywords]
            return not {"out", "inplace"} & {*item.keywords}
        elif isinstance(item, types.MethodType):
            self._queue += [item.__self__, item.__func__]
        elif isinstance(item, property | staticmethod):
            self._queue.append(item.fget if isinstance(item, property) else item.__func__)
        elif isinstance(item, type | types.FunctionType | types.BuiltinFunctionType | np.ufunc):
            return _is_harmless(item) or (type(item) is types.FunctionType and self._function(item))
        elif isinstance(item, types.ModuleType) or type(item).__module__ == "builtins":
            return False
        elif not isinstance(item, np.number):
            return self._instance(item)
        return True

    def _function(self, f: types.FunctionType) -> bool:
        if (found := reads(f.__code__, f.__code__.co_freevars)) is None:
            return False
        cells = dict(zip(f.__code__.co_freevars, f.__closure__ or (), strict=True))
        paths = [path for path in found.paths if path[0] != "__class__"]  # which is for super()

        def value(name: str, *dots: str) -> Any:
            item = cells[name].cell_contents if name in cells else _global(f, name)
            for dot in dots:
                if not isinstance(item, types.ModuleType):
                    break
                item = getattr(item, dot)
            return item

        def look() -> list:
            defaults = (f.__defaults__, f.__kwdefaults__)
            return [*itertools.starmap(value, paths), *defaults, *vars(f).values()]

        self._queue += self._watched(look)
        self._named |= found.attributes
        for name in found.attributes:
            self._queue += self._waiting.pop(name, ())
        return True

    def _instance(self, item: Any) -> bool:
        """The library may use whatever it has a name for, and Python the special methods."""
        kind, own = type(item), getattr(item, "__dict__", {})
        ours = [base for base in kind.__mro__ if _is_ours(base)]
        slots = [
            name
            for base in kind.__mro__
            for name, value in vars(base).items()
            if isinstance(value, types.MemberDescriptorType) and not name.startswith("__")
        ] + [*getattr(kind, "_fields", ())]
        names = [field.name for field in attrs.fields(kind)] if attrs.has(kind) else []
        if _is_ours(kind) and not attrs.has(kind):
            names = [name for name in (*own, *slots) if not name.startswith("_")]
        fields = self._watched(lambda: [getattr(item, name) for name in names]) if names else []
        self._queue += [*fields, *(item if isinstance(item, tuple) else ())]
        if ours and any(map(_is_foreign, fields)):
            return False
        if _is_ours(kind):
            return True  # the rest is caches
        tables = [own, *(vars(base) for base in kind.__mro__ if base not in (*_PLAIN_BASES, *ours))]

        def look() -> list:
            values = [value for table in tables for value in table.values()]
            return values + [getattr(item, name, None) for name in slots]

        self._watched(look)
        for name, value in itertools.chain(*(table.items() for table in tables)):
            value = getattr(item, name, None) if name in slots else value
            public = name in own and not name.startswith("_")
            if name.startswith("__"):
                self._queue += [value] * (callable(value) and name not in _NOT_IN_A_STEP)
            elif name in self._named or any(public or hasattr(base, name) for base in ours):
                self._queue.append(value)
            else:
                self._waiting[name].append(value)
        return True


def _content(x: Any) -> bytes:
    return (x.numpy(force=True) if isinstance(x, Tensor) else x).tobytes()


def _is_foreign(value: Any) -> bool:
    """Whether the library holds this for its methods, as it does a law of SciPy's."""
    plain = callable(value) or isinstance(value, (*_DATA, *_ARRAYS, tuple, list, dict))
    return not plain and not any(map(_is_ours, type(value).__mro__))


def _global(f: types.FunctionType, name: str) -> Any:
    return f.__globals__[name] if name in f.__globals__ else getattr(builtins, name)


def _is_harmless(f: Any) -> bool:
    """Whether this is a function or class of Python, NumPy, torch or ours with no effects."""
    module, name = str(getattr(f, "__module__", "")), f.__name__
    if isinstance(f, types.FunctionType):  # a wrapper can take another function's names
        module, name = f.__globals__.get("__name__", ""), f.__code__.co_name
    if id(f) in _FUNCTIONS or isinstance(f, np.ufunc) or getattr(math, name, None) is f:
        return True
    if module.partition(".")[0] == "torch":
        return name in _IN_TORCH and name not in HARMFUL
    return module.startswith("stochflow.") and not module.startswith(
        ("stochflow.experiment", "stochflow.io.files")
    )
