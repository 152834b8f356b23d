"""The contract of a kernel, and the convolutions that follow from it."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from stochflow import sums
from stochflow.derived import Derived
from stochflow.errors import InputError
from stochflow.laws import Measure, Space
from stochflow.laws.cells import CellMeasure
from stochflow.laws.measure import aligned, joint_batch, same_dimension
from stochflow.numerics import autodiff
from stochflow.numerics.inputs import Number, placed
from stochflow.numerics.memo import per_run
from stochflow.sums.forms import close, probe_points

if TYPE_CHECKING:
    from stochflow.kernels.algebra import Sum


class Kernel(Derived):
    """A symmetric function k(x, y). Kernels add, multiply and scale.

    A pair of coincident points at which k is infinite is left out of every sum.
    """

    derived: ClassVar = {
        "__call__": ("convolve", "convolve_gradient", "witness", "structure", "on", "definite")
    }

    definite: bool = False
    """The claim that every matrix k(x_i, x_j) is positive semidefinite."""

    @abstractmethod
    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        """k at all pairs: `[..., N, d]`, `[..., M, d]` → `[..., N, M]`."""

    def on(self, space: Space, dimension: int = 1) -> "Kernel":
        """The form of this kernel that suits `space`. On a torus it must be periodic."""
        if space.period is None or is_periodic(self, space.period, dimension):
            return self
        raise InputError(
            f"{self!r} is not periodic, so it has no meaning on {space}; use kernels.Cosine, "
            "a StationaryKernel that decays, or a kernel with that period"
        )

    def structure(self, dimension: int) -> sums.Structure:
        """Terms that add up to this kernel and have fast sums. They are read from its code."""
        return sums.read_structure(self, dimension)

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

    def form(self, space: Space, x: Tensor) -> sums.Form:
        """This kernel on `space`, for points like `x`, and what a probe has found out about it."""
        return _form(self, space, x.shape[-1], x.dtype, x.device)

    def _declares_structure(self, dimension: int) -> bool:
        """Whether `structure` is a claim of the class, which costs nothing to ask for."""
        return type(self).structure is not Kernel.structure

    def _sum(self, mu: Measure, x: Tensor, gradient: bool, nu: Measure | None = None) -> Tensor:
        """The convolution with μ − ν, or its gradient."""
        if nu is not None:
            same_dimension(mu.dimension, nu.dimension)
            mu = mu.expand(joint_batch(mu.batch, nu.batch))
        mu, x = aligned(mu, x)
        sources = [(mu.points, mu.weights)]
        if nu is not None:
            sources.append((placed(nu.points, x), -placed(nu.weights, x)))
        form = self.form(mu.space, x)
        total = sums.kernel_sum(form, gradient, x, sources)
        is_regular = form.pairs is form.kernel
        if isinstance(mu, CellMeasure) and x is mu.points and not (gradient or is_regular):
            return total + mu.weights * _within_cells(form, mu)
        return total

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


def _within_cells(form: sums.Form, mu: CellMeasure) -> Tensor:
    """The kernel between each cell and itself, where a sum has left it out as infinite."""
    x = mu.points[:, None]
    beside = x + mu.own_distance * torch.eye(mu.dimension)[0].to(x)
    return torch.where(form.kernel(x, x).isfinite(), 0, form.kernel(x, beside))[:, 0, 0]


@per_run
def _form(
    kernel: Kernel, space: Space, dimension: int, dtype: torch.dtype, device: torch.device
) -> sums.Form:
    kernel, like = kernel.on(space, dimension), torch.empty(dimension, dtype=dtype, device=device)
    declares = kernel._declares_structure(dimension)
    return sums.examine(kernel, like, declares=declares, period=space.period)


@torch.no_grad()
def is_periodic(kernel: Kernel, period: float, dimension: int) -> bool:
    """Whether moving a point by the period along any axis leaves the kernel unchanged."""
    sample = probe_points(dimension) * period
    x, y = sample[::2], sample[1::2]
    values = kernel(x, y)
    return all(close(kernel(x + period * e, y), values) for e in torch.eye(dimension).to(x))
