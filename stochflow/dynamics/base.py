"""The contract of a stochastic differential equation for particles."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from stochflow.derived import Derived
from stochflow.errors import InputError, unknown
from stochflow.laws import Euclidean, Law, Measure, Space
from stochflow.laws.spaces import require_described
from stochflow.numerics import autodiff
from stochflow.numerics.inputs import Number, tensor_like
from stochflow.numerics.noise import Noise

NOISE_KINDS = ("diagonal", "scalar", "matrix")


class Dynamics(Derived):
    """dX = drift(t, μ) dt + diffusion(t, μ) dW in Itô's sense, where μ is the law of X.

    `noise` says how to read the diffusion, and is never guessed from a shape:

    - "diagonal": a number or `[..., N, d]`; each coordinate has its own Brownian motion.
    - "scalar": a number or `[..., N, d]`; one Brownian motion drives all coordinates.
    - "matrix": `[d, m]` or `[..., N, d, m]`, for m Brownian motions.

    Different particles have independent noise, unless it is `shared`.
    """

    derived: ClassVar = {"drift": ("potential", "scheduled")}

    space: Space = Euclidean()
    noise: str = "diagonal"
    default_integrator: str = "euler-maruyama"
    dimension: int | None = None
    """The number of coordinates, if the dynamics fixes it."""
    interacts: bool = True
    """False promises that each particle is a chain of its own, which `average` then compares."""
    scheduled: bool = False
    """Whether time enters only through schedules, which a fixed step holds constant by design."""
    shared: bool = False
    """Whether the second half of a "matrix" of Brownian motions is common to all the particles."""
    weighted: bool = False
    """Whether the particles' weights change as well. `Weighted` says how."""

    @abstractmethod
    def drift(self, t: float, mu: Measure) -> Tensor:
        """The Itô drift at the points of μ, `[..., N, d]`."""

    @abstractmethod
    def diffusion(self, t: float, mu: Measure) -> Number:
        """The coefficient of dW at the points of μ."""

    def potential(self, t: float, mu: Measure) -> Tensor | None:
        """A function whose gradient is minus the drift, at the points of μ, if one is known."""
        return None

    def validate(self, t: float, mu: Measure) -> None:
        """Raise an `InputError`, before the first step, for coefficients that would be misread."""
        require_described(self.space, self.observe(mu).points)

    def validate_initial(self, law: Law) -> None:
        """Raise an `InputError` for a law that the particles must not start from."""

    def breaks(self) -> Sequence[float]:
        """Times at which a coefficient jumps. Those in code that compiles are found without it."""
        return ()

    def minibatch(self, noise: Noise) -> "Dynamics":
        """The dynamics for one step, with an unbiased but cheaper drift."""
        return self

    def lift(self, mu: Measure, noise: Noise) -> Measure:
        """The particles that a run starts from, with any hidden coordinates added."""
        return mu

    def observe(self, mu: Measure) -> Measure:
        """The part of the particles that metrics and results see."""
        return mu

    def parts(self, mu: Measure) -> dict[str, Measure]:
        """Named parts of the whole state, such as velocities, for `metrics.Of` and the result."""
        return {}

    def seen_by(self, name: str, parts: dict[str, Measure]) -> "Dynamics":
        """A dynamics of one of the `parts` alone, which gives metrics their energy or target."""
        raise NotImplementedError(f"{type(self).__name__} has parts, so it needs seen_by")

    def brownian_motions(self, t: float, mu: Measure) -> int:
        """The number m of Brownian motions that drive one particle."""
        return self.diffusion_matrix(t, mu).shape[-1] if self.noise == "matrix" else self._width(mu)

    def _width(self, mu: Measure) -> int:
        if self.noise not in NOISE_KINDS:
            raise unknown("kind of noise", self.noise, NOISE_KINDS)
        return 1 if self.noise == "scalar" else mu.dimension

    def diffuse(self, x: Tensor, sigma: Number, dw: Tensor, scale: float = 1.0) -> Tensor:
        """x + scale · σ dW, for a value σ of `diffusion` and dW of shape `[..., N, m]`."""
        if not isinstance(sigma, Tensor):
            return torch.add(x, dw, alpha=sigma * scale)
        if self.noise != "matrix":
            return torch.addcmul(x, sigma.to(x), dw, value=scale)
        sigma = sigma.to(x)
        if self.shared:  # the first particle's numbers serve them all
            own, common = dw.chunk(2, -1)
            dw = torch.cat([own, common[..., :1, :].expand_as(own)], -1)
        kick = dw @ sigma.T if sigma.ndim == 2 else (sigma * dw[..., None, :]).sum(-1)
        return torch.add(x, kick, alpha=scale)

    def diffusion_matrix(self, t: float, mu: Measure) -> Tensor:
        """The diffusion as `[..., N, d, m]`, whatever the kind of noise."""
        x = mu.points
        sigma = tensor_like(self.diffusion(t, mu), x)
        if self.noise == "matrix":
            if sigma.ndim < 2 or sigma.shape[-2] != mu.dimension:
                raise InputError(
                    f'with noise="matrix" the diffusion must have shape [..., {mu.dimension}, m], '
                    f"got {list(sigma.shape)}"
                )
            return sigma.expand(*x.shape, sigma.shape[-1])
        sigma = sigma.expand(x.shape)
        return sigma[..., None] if self.noise == "scalar" else torch.diag_embed(sigma)

    def generator(self, f: Callable[[Tensor], Tensor], t: float, mu: Measure) -> Tensor:
        """Lf = drift·∇f + ½ σσᵀ:∇²f at the points of μ, for f: `[..., d]` → `[...]`."""
        seen = (lambda x: f(mu.space.confine(x))) if mu.space.is_surface else f

        def slope(x: Tensor) -> Tensor:
            return autodiff.gradient(seen, x)

        total = self.drift(t, mu) * slope(mu.points)
        for column in self.diffusion_matrix(t, mu).unbind(-1):
            total = total + 0.5 * column * autodiff.gradient(slope, mu.points, column)
        return total.sum(-1)
