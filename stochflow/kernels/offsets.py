"""Stand-ins for x, y and x − y, which prove that a kernel sees nothing but a distance.

They allow only what leads to Σ_k a_k (x_k − y_k)², and raise at anything else. The code that runs
on them to its end is a function of that sum, whatever the points are.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.fusion.expressions import Unsupported

_ALL = slice(None)
_AXES = {-2: (..., _ALL, None, _ALL), -3: (..., None, _ALL, _ALL)}
_NAMES = {"linalg_norm": "norm", "linalg_vector_norm": "norm", "__rmul__": "mul", "__mul__": "mul"}


class Distance:
    """Hands out `square`, a stand-in for ‖scale · (x − y)‖², and learns the `scale` on the way."""

    def __init__(self, square: Any, dimension: int) -> None:
        self.square, self.dimension = square, dimension
        self.scale: Any = None
        self.x, self.y, self.difference = (Offsets(self, of) for of in ("x", "y", "difference"))

    def weighted(self, factor: Any) -> Any:
        """Σ_k factor_k (x_k − y_k)², for a float or an array of factors."""
        even = isinstance(factor, float)
        size = factor if even else factor.max().item()
        scale = 1.0 if even else np.sqrt(factor / size)
        if self.scale is None and (even or (factor > 0).all()):
            self.scale = scale
        elif not (self.scale is scale or np.array_equal(self.scale, scale)):
            raise Unsupported
        return self.square if size == 1 else self.square * size


class Offsets:
    """factor · z^power in each coordinate. z is "x", "y", their "difference" or its "size".

    The `axis` of x or y is where it has been given room for the other.
    """

    __array_ufunc__ = None
    device = torch.device("cpu")

    def __init__(
        self, distance: Distance, of: str, factor: Any = 1.0, power: int = 1, axis: int = 0
    ) -> None:
        self.distance, self.of, self.factor, self.power, self.axis = (
            distance,
            of,
            factor,
            power,
            axis,
        )

    @property
    def dtype(self) -> torch.dtype:
        return self.distance.square.dtype

    @property
    def shape(self) -> dict[int, int]:
        """It knows only its last axis, and has no length or order."""
        return _Shape({-1: self.distance.dimension})

    def _with(self, factor: Any, power: int) -> "Offsets":
        return Offsets(self.distance, self.of, factor, power, self.axis)

    def _number(self, value: Any) -> Any:
        if isinstance(value, float | int):
            return float(value)
        if type(value) in (Tensor, torch.nn.Parameter) and value.ndim <= 1:
            if value.numel() == 1:
                return float(value.item())
            if len(value) == self.distance.dimension:
                return np.array(value.tolist(), float)
        raise Unsupported

    def mul(self, other: Any) -> "Offsets":
        if type(other) is not Offsets:
            return self._with(self.factor * self._number(other), self.power)
        if self.of != other.of or self.of in ("x", "y") or self.power + other.power != 2:
            raise Unsupported
        return self._with(self.factor * other.factor, 2)

    def div(self, other: Any) -> "Offsets":
        return self._with(self.factor / self._number(other), self.power)

    def neg(self) -> "Offsets":
        return self.mul(-1)

    def square(self) -> "Offsets":
        return self.mul(self)

    def pow(self, exponent: Any) -> "Offsets":
        if self._number(exponent) != 2:
            raise Unsupported
        return self.square()

    def abs(self) -> "Offsets":
        if self.of in ("x", "y"):
            raise Unsupported
        return Offsets(self.distance, "size", abs(self.factor), self.power)

    def unsqueeze(self, dim: int) -> "Offsets":
        if self.axis or (self.of, dim) not in (("x", -2), ("y", -3)):
            raise Unsupported
        return Offsets(self.distance, self.of, self.factor, axis=dim)

    def __getitem__(self, index: Any) -> "Offsets":
        return self.unsqueeze(next((dim for dim, form in _AXES.items() if index == form), 0))

    def sub(self, other: "Offsets") -> "Offsets":
        if {self.axis, other.axis} != {-2, -3} or not np.all(self.factor == other.factor):
            raise Unsupported
        return Offsets(self.distance, "difference", self.factor)  # whose sign is never seen

    def sum(self, dim: int | None = None, *, axis: int | None = None) -> Any:
        if (dim or axis) != -1:
            raise Unsupported
        if self.power == 2:
            return self.distance.weighted(self.factor)
        if self.of != "size" or self.distance.dimension > 1:
            raise Unsupported
        return self.distance.weighted(1.0).sqrt() * self.factor

    def mean(self, dim: int) -> Any:
        return self.div(self.distance.dimension).sum(dim)

    def norm(self, p: Any = None, dim: Any = None, keepdim: bool = False, **rest: Any) -> Any:
        if keepdim or {p, rest.pop("ord", None)} - {None, 2, "fro"} or any(rest.values()):
            raise Unsupported
        return self.square().sum(dim).sqrt()

    def cdist(self, other: "Offsets", p: float = 2, **_: Any) -> Any:
        return self.unsqueeze(-2).sub(other.unsqueeze(-3)).norm(p, -1)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple, kwargs: dict | None = None
    ) -> Any:
        name = _NAMES.get(function.__name__, function.__name__)
        if name == "to" and len(args) == 2 and type(args[0]) is not Offsets:
            return args[0].to(args[1].dtype)
        first, *rest = args[::-1] if name == "mul" and type(args[0]) is not Offsets else args
        if type(first) is not Offsets:
            raise Unsupported
        return getattr(first, name)(*rest, **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        # Not an AttributeError, or code that asks `hasattr` would take another branch unnoticed.
        raise Unsupported

    def _refuse(self, *_: Any) -> Any:
        raise Unsupported

    __mul__, __rmul__, __truediv__, __sub__, __pow__ = mul, mul, div, sub, pow
    __neg__, __abs__ = neg, abs
    # An update in place would also change other names for the same tensor.
    __imul__ = __itruediv__ = __isub__ = __ipow__ = __bool__ = __eq__ = __ne__ = __iter__ = _refuse


class _Shape(dict[int, int]):
    __len__ = __iter__ = __eq__ = __ne__ = Offsets._refuse
