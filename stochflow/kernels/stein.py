"""The Stein kernel of a law (Liu, Lee and Jordan; Chwialkowski, Strathmann and Gretton; 2016)."""

import attrs
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels.base import Kernel
from stochflow.kernels.radial import Radial, is_radial
from stochflow.laws import Law, Space
from stochflow.numerics import autodiff
from stochflow.numerics.inputs import along
from stochflow.sums import Structure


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
        if not is_radial(self.kernel):
            centre, near, far = (self(x, x + h * torch.eye(dimension)[:1]) for h in (0, 1e-9, 1e-7))
            if not (near - centre).abs() <= 0.5 * (far - centre).abs() + 1e-4 * far.abs():
                raise InputError(
                    f"a Stein discrepancy needs the second derivative of {self.kernel!r} at zero, "
                    "which autograd cannot find; avoid sqrt, norm and abs in it, or use Matern()"
                )
        return self

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        if is_radial(self.kernel):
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

    def structure(self, dimension: int) -> Structure:
        return ()

    def _radial(self, kernel: Radial, x: Tensor, y: Tensor) -> Tensor:
        """For k = f(r²) two derivatives in r² suffice, in any dimension."""
        rates = x.new_ones(x.shape[-1]) / along("lengthscale", kernel.lengthscale, x) ** 2
        sx, sy = self.law.score(x), self.law.score(y)
        difference = x[..., :, None, :] - y[..., None, :, :]
        pull = difference * rates
        r2 = (pull * difference).sum(-1)
        first, second = autodiff.value_and_gradient(
            lambda z: autodiff.gradient(kernel.of_square, z), r2
        )
        across = (pull * (sy[..., None, :, :] - sx[..., :, None, :])).sum(-1) - rates.sum()
        return (
            kernel.of_square(r2) * (sx @ sy.mT)
            + 2 * first * across
            - 4 * second * pull.square().sum(-1)
        )
