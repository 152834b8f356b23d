"""The Stein kernel of a law (Liu, Lee and Jordan; Chwialkowski, Strathmann and Gretton; 2016)."""

from typing import TypeGuard

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels.base import Kernel
from stochflow.kernels.radial import Radial
from stochflow.laws import Law, Normal, Space
from stochflow.laws.families import Repeated
from stochflow.numerics import autodiff
from stochflow.numerics.compiled import own_array, tensor
from stochflow.numerics.inputs import along
from stochflow.numerics.stein import stein_sum


def _is_radial(kernel: Kernel) -> TypeGuard[Radial]:
    """Whether it is a built-in radial kernel that no subclass has redefined."""
    return type(kernel)._compiled_sum is Radial._compiled_sum


@attrs.frozen(eq=False)
class Stein(Kernel):
    """(s(x) + ∇_x) · (s(y) + ∇_y) k(x, y), where s is the score of the law."""

    kernel: Kernel
    law: Law

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return self.kernel.definite

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        """Also refuses a kernel with a kink, whose trace term at x = y is infinite."""
        x = torch.zeros(1, dimension, dtype=torch.float64)
        steps = (x + h * torch.eye(dimension)[:1] for h in (1e-9, 1e-7))
        near, far = (autodiff.gradient(lambda z: self.kernel(z, y), x) for y in steps)  # noqa: B023
        centre = autodiff.gradient(lambda z: self.kernel(z, x), x).nan_to_num()
        if (near - centre).abs().max() > 0.5 * (far - centre).abs().max() + 1e-12:
            raise InputError(
                f"a Stein discrepancy needs a smooth kernel, and {self.kernel!r} has a kink at "
                "zero; use InverseMultiquadric(), Gaussian() or Matern(nu=2.5)"
            )
        if not _is_radial(self.kernel):
            centre, near, far = (self(x, x + h * torch.eye(dimension)[:1]) for h in (0, 1e-9, 1e-7))
            if not (near - centre).abs() <= 0.5 * (far - centre).abs() + 1e-4 * far.abs():
                raise InputError(
                    f"a Stein discrepancy needs the second derivative of {self.kernel!r} at zero, "
                    "which autograd cannot find; write it without a root or norm, or use Matern()"
                )
        return self

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        if _is_radial(self.kernel):
            return self._radial(self.kernel, x, y)
        # Each pair becomes a replica of its own, so that its derivatives stay apart.
        sx, sy = self.law.score(x)[..., :, None, :], self.law.score(y)[..., None, :, :]
        x, y = torch.broadcast_tensors(x[..., :, None, :], y[..., None, :, :])

        def k(a: Tensor, b: Tensor) -> Tensor:
            return self.kernel(a[..., None, :], b[..., None, :])[..., 0, 0]

        def in_y(a: Tensor) -> Tensor:
            value, slope = autodiff.value_and_gradient(lambda b: k(a, b), y)
            return value[..., None] * sy + slope

        units = enumerate(torch.eye(x.shape[-1]).to(x))
        divergence = sum(autodiff.gradient(in_y, x, e.expand(x.shape))[..., j] for j, e in units)
        return (sx * in_y(x)).sum(-1) + divergence

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        kernel = self.kernel
        if not _is_radial(kernel):
            return None
        at, profile = torch.from_numpy(x), kernel._compiled_profile()[0]
        with torch.no_grad():
            score = own_array(self.law.score(at), at, *x.shape)
            other = (
                score if x is y else own_array(self.law.score(torch.from_numpy(y)), at, *y.shape)
            )
            sums = stein_sum(y, w, x, (other, score), kernel._scale(x), profile, gradient)
            if not gradient:
                return sums[0]
            return sums[0] + self._through_score(at, tensor(sums[1], at)).numpy()

    def _through_score(self, x: Tensor, cotangent: Tensor) -> Tensor:
        """The gradient of cotangent · score(x)."""
        law = self.law.law if type(self.law) is Repeated else self.law
        if type(law) is Normal:
            return cotangent / -(along("scale", law.scale, x) ** 2)
        return autodiff.gradient(self.law.score, x, cotangent)

    def _radial(self, kernel: Radial, x: Tensor, y: Tensor) -> Tensor:
        """For k = f(r²) two derivatives in r² suffice, in any dimension."""
        rates = x.new_ones(x.shape[-1]) / along("lengthscale", kernel.lengthscale, x) ** 2
        sx, sy = self.law.score(x), self.law.score(y)
        difference = x[..., :, None, :] - y[..., None, :, :]
        pull = difference * rates
        r2 = (pull * difference).sum(-1)
        first, second = autodiff.value_and_gradient(
            lambda z: autodiff.gradient(kernel._of_square, z), r2
        )
        across = (pull * (sy[..., None, :, :] - sx[..., :, None, :])).sum(-1) - rates.sum()
        return (
            kernel._of_square(r2) * (sx @ sy.mT)
            + 2 * first * across
            - 4 * second * pull.square().sum(-1)
        )
