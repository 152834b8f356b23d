"""The contract of a kernel, and the convolutions that follow from it."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from stochflow.derived import Derived
from stochflow.errors import InputError
from stochflow.kernels import probes
from stochflow.kernels.arrays import arrays, shaped
from stochflow.kernels.recorded import recorded_sum
from stochflow.kernels.tiles import tiled_sum
from stochflow.laws import Measure, Space
from stochflow.laws.measure import aligned, joint_batch
from stochflow.numerics import autodiff
from stochflow.numerics.compiled import compilable, room
from stochflow.numerics.fusion import Symbol
from stochflow.numerics.fusion.expressions import Unsupported
from stochflow.numerics.inputs import Number

if TYPE_CHECKING:
    from stochflow.kernels.algebra import Sum


class Kernel(Derived):
    """A symmetric function k(x, y). Kernels add, multiply and scale.

    A pair of coincident points at which k is infinite is left out of every sum.
    """

    derived: ClassVar = {
        "__call__": (
            "convolve",
            "convolve_gradient",
            "witness",
            "_torch_sum",
            "_compiled_sum",
            "_stand_in_sum",
            "_of_pair",
            "on",
            "definite",
        )
    }

    definite: bool = False
    """The claim that every matrix k(x_i, x_j) is positive semidefinite."""

    @abstractmethod
    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        """k at all pairs: `[..., N, d]`, `[..., M, d]` → `[..., N, M]`."""

    def on(self, space: Space, dimension: int = 1) -> "Kernel":
        """The form of this kernel that suits `space`. On a torus it must be periodic."""
        if space.period is None or probes.is_periodic(self, space.period, dimension):
            return self
        raise InputError(
            f"{self!r} is not periodic, so it has no meaning on {space}; use kernels.Cosine, "
            "a StationaryKernel that decays, or a kernel with that period"
        )

    def convolve(self, mu: Measure, x: Tensor) -> Tensor:
        """∫ k(x, y) dμ(y): `[..., M, d]` → `[..., M]`."""
        return self._sum(mu, x, False)

    def convolve_gradient(self, mu: Measure, x: Tensor) -> Tensor:
        """The gradient of `convolve` in x, with μ held fixed: `[..., M, d]`."""
        if type(self).convolve is Kernel.convolve:
            return self._sum(mu, x, True)
        return autodiff.gradient(lambda z: self.convolve(mu, z), x)

    def witness(self, mu: Measure, nu: Measure, x: Tensor, gradient: bool = False) -> Tensor:
        """∫ k(x, y) d(μ − ν)(y), or its gradient in x."""
        if (type(self).convolve, type(self).convolve_gradient) == (
            Kernel.convolve,
            Kernel.convolve_gradient,
        ):
            return self._sum(mu, x, gradient, nu)
        # An override may rely on weights that sum to one.
        apply = self.convolve_gradient if gradient else self.convolve
        return apply(*aligned(mu, x)) - apply(*aligned(nu.like(mu.points), x))

    def form(self, space: Space, x: Tensor) -> probes.Form:
        """This kernel on `space`, for points like `x`, and what a probe has found out about it."""
        forms, key = vars(self).setdefault("_forms", {}), (space, x.shape[-1])
        if (form := forms.get(key)) is None:
            form = forms[key] = probes.examine(self.on(space, x.shape[-1]), x)
        return form

    def _sum(self, mu: Measure, x: Tensor, gradient: bool, nu: Measure | None = None) -> Tensor:
        """The convolution with μ − ν or its gradient, by the fastest safe route.

        The weights may have any sign.
        """
        if type(x) is Symbol:
            return self.form(mu.space, x).kernel._stand_in_sum(mu, nu, x, gradient)
        recording = torch.is_grad_enabled()
        if nu is not None and (recording or x is not mu.points or nu.batch or not x.is_cpu):
            mu, nu = signed_difference(mu, nu), None
        mu, x = aligned(mu, x)
        kernel, symmetric, pairs = self.form(mu.space, x)
        plain = not recording or compilable(x, mu.points, mu.weights)
        if x.is_cpu and (plain or (symmetric and not gradient)) and not probes.is_fitted(kernel, x):
            fast = kernel._compiled_sum(*arrays(mu, nu, x), mu.space, gradient)
            if fast is not None:
                out = shaped(fast, x, gradient)
                return (
                    out if plain else _Adjoint.apply(out, self, mu.space, mu.points, mu.weights, x)
                )
        if nu is not None:
            mu = signed_difference(mu, nu)
        return (
            kernel._torch_sum(mu, x, gradient)
            if pairs is kernel
            else tiled_sum(pairs, mu, x, gradient)
        )

    def _torch_sum(self, mu: Measure, x: Tensor, gradient: bool) -> Tensor:
        return tiled_sum(self, mu, x, gradient)

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        """`_torch_sum` for arrays with one replica axis, or `None` if there is no faster way."""
        return recorded_sum(self, y, w, x, gradient)

    def _of_pair(self, pair: Any) -> Tensor:
        """k of stand-ins for the `x`, `y` and `difference` of a pair."""
        return self(pair.x, pair.y)

    def _stand_in_sum(self, mu: Measure, nu: Measure | None, x: Tensor, gradient: bool) -> Tensor:
        """`_sum` as a part of a step on the vector machine, which has no sums over pairs."""
        raise Unsupported

    def __add__(self, other: "Kernel") -> "Sum":
        from stochflow.kernels.algebra import Sum

        return Sum([self, other]) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: Any) -> "Kernel":
        return self if other == 0 else NotImplemented  # the start of the built-in sum()

    def __mul__(self, other: "Kernel | Number") -> "Kernel":
        from stochflow.kernels.algebra import Product, Scaled

        return Product([self, other]) if isinstance(other, Kernel) else Scaled(self, other)

    __rmul__ = __mul__

    def __neg__(self) -> "Kernel":
        return self * -1.0

    def __sub__(self, other: "Kernel") -> "Sum":
        return self + -other

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def signed_difference(mu: Measure, nu: Measure) -> Measure:
    """μ − ν: the points of both, with the weights of ν negated."""
    batch = joint_batch(mu.batch, nu.batch)
    negated = nu.remember("negated", lambda: Measure.unchecked(nu.points, -nu.weights, nu.space))
    mu, nu = mu.expand(batch), negated.like(mu.points).expand(batch)
    size = (*batch, mu.size + nu.size)
    points = torch.cat([mu.points, nu.points], -2, out=room(mu.points, *size, mu.dimension))
    weights = torch.cat([mu.weights, nu.weights], -1, out=room(mu.weights, *size))
    return Measure.unchecked(points, weights, mu.space)


class _Adjoint(torch.autograd.Function):
    """Lets autograd through a compiled convolution, whose derivatives are convolutions too."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, kernel: Kernel, space: Space, *inputs: Tensor) -> Tensor:
        ctx.kernel, ctx.space = kernel, space
        ctx.save_for_backward(*inputs)
        return out.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (y, w, x), convolve = ctx.saved_tensors, ctx.kernel._sum
        sources, targets = (
            Measure.unchecked(y, w, ctx.space),
            Measure.unchecked(x, cotangent, ctx.space),
        )
        in_y, in_w, in_x = ctx.needs_input_grad[3:]
        at_x = cotangent[..., None] * convolve(sources, x, True) if in_x else None
        if in_y and in_x and not torch.is_grad_enabled() and _is_energy(y, w, x, cotangent):
            at_y = at_x
        else:
            at_y = w[..., None] * convolve(targets, y, True) if in_y else None
        return None, None, None, at_y, convolve(targets, y, False) if in_w else None, at_x


def _is_energy(y: Tensor, w: Tensor, x: Tensor, cotangent: Tensor) -> bool:
    """Whether the sum is integrated against a multiple of its own measure."""
    return (
        torch.equal(x, y)
        and torch.equal(cotangent * w[..., :1], w * cotangent[..., :1])
        and bool(w[..., 0].all())
    )
