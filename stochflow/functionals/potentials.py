"""Functionals of averages: ∫ f dμ, and functions of such moments."""

from collections.abc import Callable

import attrs
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.functionals.base import Functional
from stochflow.laws import Measure, Space
from stochflow.laws.measure import aligned
from stochflow.numerics import autodiff
from stochflow.numerics.inputs import Number, along, parameter
from stochflow.numerics.memo import on_sample, once_per_run
from stochflow.validation import checked, function


@attrs.frozen(eq=False)
class Potential(Functional):
    """∫ f dμ, for f: `[..., d]` → `[...]`. Its Langevin dynamics samples exp(−f / τ)."""

    f: Callable[[Tensor], Tensor] = checked(function)

    interacts = False

    def value(self, mu: Measure) -> Tensor:
        return mu.integrate(self._at(mu.points))

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        return self._at(aligned(mu, x)[1])

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        z = mu.points if x is None else aligned(mu, x)[1]
        if z.shape[-2] > 1:
            self._require_pointwise(z.detach(), mu.space)
        return autodiff.gradient(self._at, z)

    @once_per_run
    @torch.no_grad()
    def _require_pointwise(self, x: Tensor, space: Space) -> None:
        few = x[..., :1024, :]
        if x.shape[-2] > 1024 and on_sample(self, lambda: self._at(few)) is not None:
            x = few
        rest = 1.1 * x[..., 1:, :] + 0.1
        if space.bounded and not space.is_surface:  # f need not exist beyond the walls
            rest = space.confine(rest)
        others = torch.cat([x[..., :1, :], rest], -2)
        first, again, moved = (self._at(z)[..., 0] for z in (x, x, others))
        if torch.equal(first, again) and not torch.allclose(moved, first, equal_nan=True):
            raise InputError(
                "the potential at one point depends on the other points; reduce over the "
                "coordinates only, with .sum(-1) and x[..., k], never with a bare .sum() or .norm()"
            )

    def _at(self, x: Tensor) -> Tensor:
        values = self.f(x)
        if not isinstance(values, Tensor):
            raise InputError(
                f"a potential must return a tensor, got {type(values).__name__}; write it with "
                "torch"
            )
        if values.shape == x.shape[:-1]:
            return values
        if values.shape == x.shape and x.shape[-1] == 1:
            return values[..., 0]
        raise InputError(
            f"a potential must map [..., d] to [...], but for shape {list(x.shape)} it gave "
            f"{list(values.shape)}; sum over the coordinates with .sum(-1)"
        )


@attrs.frozen(eq=False)
class Quadratic(Functional):
    """∫ ½ stiffness ‖x‖² dμ, with one stiffness or one per coordinate."""

    stiffness: Number = checked(parameter, 1.0, per_coordinate=True)

    interacts = False

    def value(self, mu: Measure) -> Tensor:
        return mu.integrate(Quadratic.first_variation(self, mu, mu.points))

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        z = aligned(mu, x)[1]
        return 0.5 * (z * self._pull(mu, z)).sum(-1)

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        return self._pull(mu, mu.points if x is None else aligned(mu, x)[1])

    def _pull(self, mu: Measure, x: Tensor) -> Tensor:
        if mu.space.period:
            raise InputError(f"Quadratic is not periodic, so it has no meaning on {mu.space}")
        return x * along("stiffness", self.stiffness, x)


@attrs.frozen(eq=False)
class Moments(Functional):
    """outer(∫ features dμ), where `[..., d]` → features → `[..., F]` → outer → `[...]`."""

    features: Callable[[Tensor], Tensor] = checked(function)
    outer: Callable[[Tensor], Tensor] = checked(function)

    def value(self, mu: Measure) -> Tensor:
        return self.outer(mu.integrate(self.features))
