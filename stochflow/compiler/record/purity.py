"""A proof that users' Python does nothing but compute, and a watch on all that it can read.

Such code gives the same answer until its data change, so one run of it can stand for many steps.
Whatever is not known to be harmless fails the proof, which costs only speed. A write to a list,
dict or NumPy array passes, since the watch shows it.
"""

import builtins
import collections
import enum
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.compiler.record.bytecode import reads
from stochflow.compiler.record.clock import original
from stochflow.compiler.record.trusted import FORBIDDEN_ATTRIBUTES, is_library, is_ours, is_trusted

MAX_OBJECTS = 5000

_DATA = {type(None), type(...), bool, int, float, complex, str, bytes, range, slice}
_DATA |= {torch.dtype, torch.device, torch.Size, torch.memory_format, torch.layout}
_DATA |= {np.float64, np.float32, np.int64, np.bool_}
_PLAIN_BASES = (object, tuple, types.SimpleNamespace)
_CALLABLES = (type, types.BuiltinFunctionType, types.MethodDescriptorType, np.ufunc, type(np.sum))
_LIFE_CYCLE = """
    init new repr str eq ne hash setattr delattr getstate setstate getnewargs reduce replace
    init_subclass class_getitem post_init attrs_init attrs_post_init attrs_pre_init annotate_func
"""
_NOT_IN_A_STEP = {f"__{name}__" for name in _LIFE_CYCLE.split()}
_MISSING = object()


class Proof:
    """`fault` says why the code that the `items` can run may have effects, or is `None`.

    Tensors are held by reference. With `contents`, a change of their values counts as well.
    """

    def __init__(self, *items: Any, contents: bool = False) -> None:
        self.fault: str | None = None
        self.has_users_code = False
        self.namespaces: dict[int, dict[str, Any]] = {}
        self._contents = contents
        self._looks: list[tuple[Callable[[], list], list]] = []
        self._copies: list[tuple[Any, Any]] = []
        # An attribute waits until some code names it.
        self._named, self._waiting = set[str](), collections.defaultdict[str, list](list)
        self._modules: list[types.ModuleType] = []
        self._queue, self._place = [(item, "the model holds") for item in items], ""
        seen: dict[int, Any] = {id(item): item for item in items if type(item) is Tensor}
        for tensor in seen.values():  # users' code reaches its tensors through other objects
            self._tensor(tensor, ours=True)
        while self._queue and len(seen) <= MAX_OBJECTS:
            item, self._place = self._queue.pop()
            if type(item) not in _DATA and id(item) not in seen:
                self._examine(seen.setdefault(id(item), item))
        if self._queue:
            self._fail(f"more than {MAX_OBJECTS:,} objects")
        self.reached = seen.values()
        """All that the items hold or name. The library's own functions are not looked into."""

    def is_current(self) -> bool:
        """Whether all that the items can read is still what it was."""
        for look, then in self._looks:
            now = look()
            if len(now) != len(then):
                return False
            if not (all(map(operator.is_, now, then)) or all(map(_same, now, then))):
                return False
        return True

    def restore(self) -> None:
        """Undo any writes to the lists, dicts and arrays."""
        for container, copy in self._copies:
            if isinstance(container, dict | set):
                container.clear()
                container.update(copy)
            elif isinstance(container, list):
                container[:] = copy
            elif container.flags.writeable:
                container[...] = copy

    def watch_values(self, tensor: Tensor) -> None:
        """From now on, count a change of the tensor's values."""
        self._watched(lambda: [hash(tensor.numpy(force=True).tobytes())])

    def include(self, other: "Proof") -> None:
        """From now on, count what the other proof counts."""
        self._looks += [
            look for look in other._looks if not any(look is own for own in self._looks)
        ]

    def _fail(self, what: str) -> None:
        self.has_users_code = True
        self.fault = self.fault or f"{self._place} {what}"

    def _watched(self, look: Callable[[], list]) -> list:
        self._looks.append((look, found := look()))
        return found

    def _follow(self, *items: Any) -> None:
        self._queue += [(item, self._place) for item in items if type(item) not in _DATA]

    def _examine(self, item: Any) -> None:
        if type(item) in (Tensor, torch.nn.Parameter):
            self._tensor(item)
        elif type(item) is np.ndarray and not item.dtype.hasobject:
            self._copies += [] if self._contents else [(item, item.copy())]
            self._watched(lambda: [hash(item.tobytes()), *item.shape])
        elif type(item) in (tuple, frozenset):
            self._follow(*item)
        elif type(item) in (list, set):
            self._copies.append((item, item.copy()))
            self._follow(*self._watched(lambda: [*item]))
        elif type(item) in (dict, collections.OrderedDict):
            self._copies.append((item, item.copy()))
            self._follow(*self._watched(lambda: [*item, *item.values()]))
        elif isinstance(item, functools.partial):
            self._follow(item.func, item.args, item.keywords)
        elif isinstance(item, types.MethodType):
            self._follow(item.__self__, item.__func__)
        elif isinstance(item, property | staticmethod | classmethod):
            self._follow(item.fget if isinstance(item, property) else item.__func__)
        elif isinstance(item, types.FunctionType):
            self._function(item)
        elif isinstance(item, types.ModuleType):
            self._module(item)
        elif isinstance(item, _CALLABLES):
            if not is_trusted(item):
                self._fail(f"{item.__name__}, which may have effects")
        elif not isinstance(item, np.number | np.dtype | enum.Enum):
            self._instance(item)

    def _module(self, module: types.ModuleType) -> None:
        """One that is passed around, as in `xp = torch`, gives whatever any code has a name for."""
        self._modules.append(module)
        for name in self._named:
            self._from_module(module, name)

    def _from_module(self, module: types.ModuleType, name: str) -> None:
        if name in vars(module) and not name.startswith("_"):
            self._follow(*self._watched(lambda: [original(vars(module).get(name))]))

    def _tensor(self, tensor: Tensor, *, ours: bool = False) -> None:
        if tensor.layout is not torch.strided:
            self._watched(lambda: [tensor._version])
            return
        self._watched(
            lambda: [tensor.data_ptr(), tensor.shape, tensor.dtype, *vars(tensor).values()]
        )
        self._follow(*vars(tensor).values())
        if self._contents and ours and not tensor.requires_grad:  # a private copy
            self._watched(lambda: [0 if tensor.is_inference() else tensor._version])
        elif self._contents:
            self.watch_values(tensor)

    def _function(self, f: types.FunctionType) -> None:
        code = f.__code__
        cells = dict(zip(code.co_freevars, f.__closure__ or (), strict=True))
        if is_trusted(f):  # it may wrap a function of the user's, as torch.func.grad does
            self._follow(*(x for x in map(_held, cells.values()) if callable(x)))
            return
        if is_library(f):
            self._fail(f"{f.__name__}, which may have effects")
            return
        self.has_users_code = True
        found = reads(code, code.co_freevars, (code.co_filename, code.co_firstlineno))
        paths = [path for path in found.paths if path[0] != "__class__"]  # which is for super()

        def resolved(name: str, *dots: str) -> tuple[Any, tuple[str, ...]]:
            item = _held(cells[name]) if name in cells else _global(f, name)
            while dots and isinstance(item, types.ModuleType):
                item, dots = getattr(item, dots[0], _MISSING), dots[1:]
            return item, dots

        self._watched(lambda: [f.__code__, *(resolved(*path)[0] for path in paths)])
        defaults = self._watched(lambda: [f.__defaults__, f.__kwdefaults__, *vars(f).values()])
        self._follow(*defaults)
        self.namespaces[id(f.__globals__)] = f.__globals__
        attributes = dict(found.attributes)
        for path in paths:
            item, dots = resolved(*path)
            self._place = f"{code.co_filename}:{found.paths[path]} uses"
            self._follow(item)
            attributes |= dict.fromkeys(dots, found.paths[path])
        for name, line in attributes.items():
            self._place = f"{code.co_filename}:{line} uses"
            if name in FORBIDDEN_ATTRIBUTES or name.startswith("__"):
                self._fail(f".{name}")
            for module in () if name in self._named else self._modules:
                self._from_module(module, name)
            self._named.add(name)
            self._follow(*self._waiting.pop(name, ()))
        if found.fault:
            self._place = f"{code.co_filename}:{found.fault[0]}"
            self._fail(found.fault[1])

    def _instance(self, item: Any) -> None:
        """A trusted class may use whatever it has a name for, and Python the special methods."""
        kind, own = type(item), getattr(item, "__dict__", {})
        bases = [base for base in kind.__mro__ if base not in _PLAIN_BASES]
        trusted = [
            base for base in bases if is_trusted(base) or base.__module__ in ("abc", "typing")
        ]
        foreign = [base for base in bases if base not in trusted]
        if item is _MISSING or any(map(is_library, foreign)):
            self._fail(f"{item!r:.60}, which may have effects")
            self._follow(*(x for x in self._watched(lambda: [*own.values()]) if _is_plain(x)))
            return
        for base in filter(is_ours, trusted):
            namespace = vars(sys.modules[base.__module__])
            self.namespaces[id(namespace)] = namespace
        slots = [
            name
            for base in bases
            for name, value in vars(base).items()
            if isinstance(value, types.MemberDescriptorType) and not name.startswith("_")
        ]
        # Trusted classes add attributes as they go, such as a distribution's lazy `logits`.
        names = [*slots, *getattr(kind, "_fields", ()), *own]
        values = self._watched(lambda: [getattr(item, name, None) for name in names])
        tables = [own] * bool(foreign) + [vars(base) for base in foreign]
        if tables:
            self._watched(lambda: [type(item), *(x for table in tables for x in table.values())])
        self._follow(*(item if isinstance(item, tuple) else ()))
        for name, value in zip(names, values, strict=True):
            if type(value) is Tensor and not foreign and is_ours(kind):
                self._tensor(value, ours=True)
            else:
                self._attribute(
                    name, value, bool(trusted) and not (foreign and _is_private(name, item))
                )
        for name, value in itertools.chain(*(vars(base).items() for base in foreign)):
            if name.startswith("__"):
                self._follow(*[value] * (callable(value) and name not in _NOT_IN_A_STEP))
            elif name not in names and name != "_abc_impl":
                self._attribute(name, value, any(hasattr(base, name) for base in trusted))

    def _attribute(self, name: str, value: Any, known: bool) -> None:
        if known or name in self._named:
            self._follow(value)
        else:
            self._waiting[name].append(value)


def _is_private(name: str, item: Any) -> bool:
    """torch's classes keep their own parts under such names."""
    return name.startswith("_") and not isinstance(item, torch.nn.Module)


def _is_plain(value: Any) -> bool:
    return type(value) in (tuple, list, dict, np.ndarray, Tensor)


def _same(now: Any, then: Any) -> bool:
    return now is then or (type(now) is type(then) and type(now) in _DATA and now == then)


def _held(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return _MISSING


def _global(f: types.FunctionType, name: str) -> Any:
    return original(f.__globals__.get(name, getattr(builtins, name, _MISSING)))
