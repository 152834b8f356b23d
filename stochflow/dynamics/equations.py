"""Dynamics given by their coefficients."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from stochflow.dynamics.base import NOISE_KINDS, Dynamics
from stochflow.dynamics.calculus import agree, noise_induced_drift
from stochflow.errors import InputError, unknown
from stochflow.laws import Euclidean, Measure, Space
from stochflow.numerics.inputs import Number, as_tensor, placed, real, tensor_like
from stochflow.validation import of_type

Coefficient = Callable[..., Any] | Any


def _option(what: str, given: str, choices: tuple[str, ...]) -> str:
    if (name := str(given).lower().replace("ô", "o")) not in choices:
        raise unknown(what, given, choices)
    return name


def _coefficient(name: str, given: Coefficient) -> Coefficient:
    if callable(given):
        return given
    constant = as_tensor(name, given)
    return constant if constant.ndim or constant.requires_grad else constant.item()


@attrs.frozen(eq=False, init=False)
class SDE(Dynamics):
    """dX = drift(t, X) dt + diffusion(t, X) dW for independent particles.

    Each coefficient is a constant or a function of a float t and points `[..., N, d]`. `noise`
    is "diagonal", "scalar" or "matrix", as in `Dynamics`. `calculus` is "ito" or "stratonovich".
    """

    drift_function: Coefficient
    diffusion_function: Coefficient
    noise: str
    calculus: str
    space: Space

    interacts = False

    def __init__(
        self,
        drift: Coefficient,
        diffusion: Coefficient,
        noise: str = "diagonal",
        calculus: str = "ito",
        *,
        space: Space = Euclidean(),
    ) -> None:
        SDE.__attrs_init__(
            self,
            _coefficient("drift", drift),
            _coefficient("diffusion", diffusion),
            _option("kind of noise", noise, NOISE_KINDS),
            _option("calculus", calculus, ("ito", "stratonovich")),
            of_type("space", space, base=Space),
        )
        constant = self.diffusion_function
        if isinstance(constant, Tensor) and constant.ndim > 1 and self.noise != "matrix":
            raise ambiguous_matrix(constant.shape, self.noise)

    def _evaluate(self, coefficient: Coefficient, t: float, mu: Measure) -> Any:
        return coefficient(t, mu.points) if callable(coefficient) else _constant(coefficient, mu)

    def _frozen(self, mu: Measure) -> "SDE":
        """The equation that one particle obeys while the law stays at μ."""
        return self

    def validate(self, t: float, mu: Measure) -> None:
        """A value with no axis for the particles goes to all, so it must not follow any one."""
        super().validate(t, mu)
        x = mu.points
        for name, coefficient, columns in (
            ("drift", self.drift_function, 0),
            ("diffusion", self.diffusion_function, int(self.noise == "matrix")),
        ):
            if not callable(coefficient):
                continue
            shape = _as_array(name, self._evaluate(coefficient, t, mu), x).shape
            rows = shape[: len(shape) - columns]
            if mu.size == 1 or rows[-2:-1] == (mu.size,) or not fits(rows, x.shape):
                continue  # it has the axis, or the check of its shape says more
            # A function of the whole cloud cannot tell the particles' order.
            pooled = self.interacts or len(rows) > 1
            if self._follows_particles(coefficient, t, mu, pooled):
                raise InputError(
                    f"the {name} depends on x but has shape {list(shape)}, with no axis for "
                    f"the particles. x is {list(x.shape)} = [..., N, d]: write x[..., k] for a "
                    "coordinate, and reduce over the last axis with keepdim=True"
                )

    def _follows_particles(
        self, coefficient: Coefficient, t: float, mu: Measure, pooled: bool
    ) -> bool:
        """Whether the value changes when the particles move or, if `pooled`, swap places."""
        x = mu.points
        shifts = torch.linspace(0.01, 0.1, mu.size).to(x)[:, None]
        moved = mu.space.confine(x + shifts * (1 + x.abs()))
        first, second = mu.with_points(moved), mu
        if pooled:
            second = Measure.unchecked(moved.roll(1, -2), mu.weights.roll(1, -1), mu.space)
        one, again, other = (
            tensor_like(self._evaluate(coefficient, t, m), x) for m in (first, first, second)
        )
        return torch.equal(one, again) and not agree(one, other)

    def drift(self, t: float, mu: Measure) -> Tensor:
        x, drift = mu.points, self._evaluate(self.drift_function, t, mu)
        if not (isinstance(drift, Tensor) and drift.shape == x.shape and drift.dtype == x.dtype):
            drift = tensor_like(real("the drift", drift), x)
            if not fits(drift.shape, x.shape):
                raise InputError(
                    f"the drift must have the shape of the points, {list(x.shape)} = [..., N, d], "
                    f"got {list(drift.shape)}"
                )
            drift = drift.expand(x.shape)
        return (
            drift
            if self.calculus == "ito"
            else drift + noise_induced_drift(self._frozen(mu), t, mu)
        )

    def diffusion(self, t: float, mu: Measure) -> Number:
        sigma = self._evaluate(self.diffusion_function, t, mu)
        if isinstance(sigma, float | int):
            return sigma * 1.0
        sigma = real("the diffusion", sigma)
        return sigma.to(mu.points) if isinstance(sigma, Tensor) else tensor_like(sigma, mu.points)


class McKeanVlasov(SDE):
    """An `SDE` whose coefficients are functions of `(t, x, mu)`. The drift needs no functional.

    `common_diffusion` adds a second Brownian motion, which the particles of a replica share. It is
    read as `diffusion` is. `mu` is then the law given that motion's path.
    """

    interacts = True

    def __init__(
        self,
        drift: Coefficient,
        diffusion: Coefficient,
        noise: str = "diagonal",
        calculus: str = "ito",
        *,
        space: Space = Euclidean(),
        common_diffusion: Coefficient | None = None,
    ) -> None:
        if common_diffusion is not None:
            own = McKeanVlasov(drift, diffusion, noise, calculus, space=space)
            if own.calculus != "ito" and callable(common_diffusion):
                raise InputError(
                    "common noise moves the law too, so its Stratonovich form is ambiguous; write "
                    "the equation in Itô's form"
                )
            diffusion = _TwoNoises(own, McKeanVlasov(0.0, common_diffusion, noise))
            drift, noise, calculus = diffusion.drift, "matrix", "ito"
        super().__init__(drift, diffusion, noise, calculus, space=space)

    @property
    def shared(self) -> bool:  # type: ignore[override]
        return isinstance(self.diffusion_function, _TwoNoises)

    def validate(self, t: float, mu: Measure) -> None:
        if isinstance(both := self.diffusion_function, _TwoNoises):
            for name, part in (("diffusion", both.own), ("common_diffusion", both.common)):
                part.validate(t, mu)
                shape = np.shape(part.diffusion(t, mu))
                if not fits(shape[: len(shape) - (part.noise == "matrix")], mu.points.shape):
                    raise InputError(f"{name}: {ambiguous_matrix(shape, part.noise)}")
        super().validate(t, mu)

    def _evaluate(self, coefficient: Coefficient, t: float, mu: Measure) -> Any:
        return (
            coefficient(t, mu.points, mu) if callable(coefficient) else _constant(coefficient, mu)
        )

    def _frozen(self, mu: Measure) -> SDE:
        sigma = self.diffusion_function
        return SDE(0.0, (lambda t, x: sigma(t, x, mu)) if callable(sigma) else sigma, self.noise)


@attrs.frozen(eq=False)
class _TwoNoises:
    """The columns of two equations' diffusions, with equally many for each."""

    own: McKeanVlasov
    common: McKeanVlasov

    def drift(self, t: float, x: Tensor, mu: Measure) -> Tensor:
        return self.own.drift(t, mu)

    def __call__(self, t: float, x: Tensor, mu: Measure) -> Tensor:
        both = [dynamics.diffusion_matrix(t, mu) for dynamics in (self.own, self.common)]
        width = max(sigma.shape[-1] for sigma in both)
        return torch.cat([pad(sigma, (0, width - sigma.shape[-1])) for sigma in both], -1)


def _constant(coefficient: Number, mu: Measure) -> Number:
    return placed(coefficient, mu.points) if isinstance(coefficient, Tensor) else coefficient


def fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether `shape` broadcasts to `target` without making it larger."""
    sizes = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(a in (1, b) for a, b in sizes)


def ambiguous_matrix(shape: tuple[int, ...], noise: str) -> InputError:
    """The error for a diffusion that does not look like the kind of noise it was declared as."""
    return InputError(
        f'the diffusion has shape {list(shape)}. With noise="{noise}" it must be a number, or one '
        'value per coordinate as [d] or [..., N, d]; if it is a [d, m] matrix, pass noise="matrix"'
    )


def _as_array(name: str, value: Any, x: Tensor) -> Tensor:
    if isinstance(value, list | tuple) and any(
        isinstance(part, Tensor) and part.numel() > 1 for part in value
    ):
        raise InputError(
            f"the {name} must be one tensor, got a {type(value).__name__} of them; write "
            "x[..., k] for a coordinate, and join the parts with torch.stack(parts, dim=-1)"
        )
    return tensor_like(real(f"the {name}", value), x)
