"""torch and SciPy distributions as laws."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, Uniform, constraints
from torch.distributions.transforms import _InverseTransform

from stochflow.errors import InputError
from stochflow.laws.base import Law, seeds
from stochflow.laws.counterparts import integer_atoms, scipy_counterpart
from stochflow.laws.families import floats
from stochflow.laws.random_variables import RandomVariable
from stochflow.numerics.compiled import tensor
from stochflow.numerics.noise import Noise
from stochflow.numerics.seeding import private_generator


def _parts(item: Distribution | Transform) -> dict[str, Any]:
    """`_inv` is the transform that an inverse wraps. In any other, it is a cache."""
    remembers = isinstance(item, Transform) and not isinstance(item, _InverseTransform)
    return vars(item) | {"_inv": None} if remembers else vars(item)


def _cast(item: Any, like: Tensor) -> Any:
    """A copy of a distribution with its tensors in the dtype and on the device of `like`."""
    if isinstance(item, Tensor):
        dtype = like.dtype if item.is_floating_point() else None
        return item.to(like.device, dtype, copy=not item.requires_grad)
    if type(item) in (list, tuple):
        return type(item)(_cast(part, like) for part in item)
    if isinstance(item, Distribution | Transform):
        parts = {name: _cast(part, like) for name, part in _parts(item).items()}
        item = copy.copy(item)  # which drops the transform that an inverse wraps
        vars(item).update(parts)
        if isinstance(item, Distribution):
            item._validate_args = False
    return item


def _is_fitted(item: Any) -> bool:
    if isinstance(item, Distribution | Transform):
        return any(map(_is_fitted, _parts(item).values()))
    return (
        any(map(_is_fitted, item))
        if type(item) in (list, tuple)
        else isinstance(item, Tensor) and item.requires_grad
    )


def _support(law: Distribution) -> Any:
    """A user's posterior often has nothing but `log_prob`."""
    with contextlib.suppress(NotImplementedError):
        if law.support is not None:
            return law.support
    return constraints.independent(constraints.real, len(law.event_shape))


def _is_flat(law: Distribution) -> bool:
    """Whether it is made of uniform laws, whose `log_prob` autograd cannot trace to the point."""
    inner = getattr(law, "base_dist", None) or getattr(law, "component_distribution", None)
    return isinstance(law, Uniform) or (inner is not None and _is_flat(inner))


def _held(given: Distribution) -> Distribution:
    """A float64 copy, unless an optimiser may move the parameters."""
    return given if _is_fitted(given) else _cast(given, torch.empty(0, dtype=torch.float64))


@attrs.frozen(eq=False)
class TorchLaw(Law):
    """A torch distribution, in float64. Its batch shape means independent coordinates."""

    distribution: Distribution = attrs.field(converter=_held)

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return math.prod(self._shape)

    @property
    def _shape(self) -> torch.Size:
        return self.distribution.batch_shape + self.distribution.event_shape

    def _for(self, x: Tensor) -> Any:
        ready = x.is_cpu and x.dtype == torch.float64 and not _is_fitted(self.distribution)
        return self.distribution if ready else _cast(self.distribution, x)

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        u = noise.uniform(stream, (n, self.dimension))
        with contextlib.suppress(NotImplementedError):
            return self._for(u).icdf(u)
        law, parts = self._for(u.new_empty(0, device="cpu")), []
        with private_generator() as generator:
            for seed in seeds(noise, stream):
                generator.manual_seed(seed)
                try:
                    parts.append(law.rsample((n,)) if law.has_rsample else law.sample((n,)))
                except NotImplementedError as error:
                    raise InputError(
                        f"{type(law).__name__} cannot be sampled; give it `sample`"
                    ) from error
        return torch.stack(parts).reshape(u.shape).to(u)

    def atoms(self) -> tuple[Tensor, Tensor] | None:
        """The points and masses of a discrete law on the line, and `None` for any other."""
        law = self._for(torch.empty(0, dtype=torch.float64))
        return integer_atoms(law) if self.dimension == 1 and _support(law).is_discrete else None

    def _counterpart(self) -> Any:
        """SciPy's version of the law, unless autograd must follow the parameters."""
        return None if _is_fitted(self.distribution) else scipy_counterpart(self.distribution)

    def cdf(self, x: Tensor) -> Tensor:
        try:
            return self._own_cdf(x := floats(x))
        except NotImplementedError:
            if (law := self._counterpart()) is None:
                raise
        return tensor(law.cdf(x.numpy(force=True)), x)

    def _own_cdf(self, x: Tensor) -> Tensor:
        law = self._for(x)
        support = _support(getattr(law, "component_distribution", law))
        low, high = getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)
        p = law.cdf(x)
        p = p if low is None or np.ndim(low) > len(self._shape) else p.masked_fill(x <= low, 0)
        return (
            p if high is None or np.ndim(high) > len(self._shape) else p.masked_fill(x >= high, 1)
        )

    def quantile(self, u: Tensor) -> Tensor:
        try:
            return self._for(u := floats(u)).icdf(u)
        except NotImplementedError:
            if (law := self._counterpart()) is None:
                return super().quantile(u)
        return tensor(law.ppf(u.numpy(force=True)), u)

    def log_density(self, x: Tensor) -> Tensor:
        law = self._for(x := floats(x))
        support = _support(law)
        if support.is_discrete:
            raise NotImplementedError(f"{law} is discrete, and has no density")
        if isinstance(getattr(support, "base_constraint", support), type(constraints.simplex)):
            raise NotImplementedError(f"{law} lives on a simplex, and has no density around it")
        points = x.reshape(x.shape[:-1] + self._shape)
        logs = law.log_prob(points).masked_fill(~support.check(points), -math.inf)
        logs = logs.reshape(*x.shape[:-1], -1).sum(-1)
        return logs + 0 * x.clamp(-1, 1).sum(-1) if _is_flat(law) else logs


@attrs.frozen(eq=False)
class SciPyLaw(Law):
    """A frozen continuous SciPy distribution. Array parameters mean independent coordinates."""

    distribution: Any

    def __attrs_post_init__(self) -> None:
        if self._univariate and np.isnan(self.distribution.ppf(0.5)).any():
            raise InputError(f"SciPy rejects the parameters of {self!r}; is the scale positive?")
        law = self.distribution
        shape = np.shape(law.ppf(0.5)) if self._univariate else law.rvs(2, 0).shape[1:]
        if len(shape) > 1:
            raise InputError(
                f"{self!r} has samples of shape {list(shape)}; a point must be a vector"
            )

    @property
    def _univariate(self) -> bool:
        return hasattr(self.distribution, "ppf")

    @property
    def dimension(self) -> int:  # type: ignore[override]
        law = self.distribution
        return np.size(law.ppf(0.5) if self._univariate else law.rvs(random_state=0))

    def _apply(self, method: str, x: Tensor) -> Tensor:
        x = floats(x)
        return tensor(getattr(self.distribution, method)(x.numpy(force=True)), x)

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        # SciPy inverts many distribution functions one point at a time; its samplers are fast.
        size = (n, self.dimension) if self._univariate else n
        parts = [
            self.distribution.rvs(size, np.random.default_rng(seed))
            for seed in seeds(noise, stream)
        ]
        return tensor(np.reshape(parts, (*noise.batch, n, -1)), noise.like)

    def cdf(self, x: Tensor) -> Tensor:
        # SciPy's circular laws go on counting turns outside one period.
        return self._apply("cdf", x).clamp(0, 1) if self._univariate else super().cdf(x)

    @functools.cached_property
    def _has_density(self) -> bool:
        """A law on a sphere or a simplex refuses the points around it."""
        try:
            self._apply("logpdf", torch.full((1, self.dimension), 2.0))
        except (AttributeError, ValueError):
            return False
        return True

    def log_density(self, x: Tensor) -> Tensor:
        if not self._has_density:
            raise NotImplementedError(f"{self!r} has no density in {self.dimension} dimensions")
        logs = self._apply("logpdf", x)
        return logs.sum(-1) if self._univariate else logs.reshape(floats(x).shape[:-1])

    def score(self, x: Tensor) -> Tensor:
        """By central differences, since autograd cannot see into SciPy."""
        if not (x.requires_grad and torch.is_grad_enabled()):
            return self._differences(self.log_density, x, 1e-5)
        fixed = x.detach()
        hessian = self._differences(lambda y: self.score(y).movedim(-1, 0), fixed, 1e-3).movedim(
            0, -1
        )
        return self.score(fixed) + (hessian * (x - fixed)[..., None]).sum(-2)

    @functools.cached_property
    def _spread(self) -> Tensor:
        return self.sample(64).diff(dim=0).abs().median(0).values

    def _differences(self, f: Callable[[Tensor], Tensor], x: Tensor, relative: float) -> Tensor:
        h, points = relative * self._spread.to(x.device), x.double()[..., None, :]
        return ((f(points + h.diag()) - f(points - h.diag())) / (2 * h)).to(x)

    def __repr__(self) -> str:
        law = self.distribution
        if isinstance(law, RandomVariable):
            return repr(law)
        if not self._univariate:
            return f"scipy.stats.{type(law).__name__.removesuffix('_frozen')}"
        arguments = [*map(str, law.args), *(f"{key}={value}" for key, value in law.kwds.items())]
        return f"scipy.stats.{law.dist.name}({', '.join(arguments)})"
