"""The contract of the law that every solver returns."""

import functools
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from stochflow.errors import StochflowError
from stochflow.io.files import PathLike
from stochflow.transforms import Estimate

if TYPE_CHECKING:
    from stochflow.io.figures import Figure
    from stochflow_rbm.model import RBM


class StationaryLaw(ABC):
    """The stationary law of an RBM, the `method` that found it, and the `evidence` for it."""

    name: ClassVar[str] = ""
    """The name under which the class is registered as an `rbm-law`, for stored files."""

    is_smooth: ClassVar[bool] = True
    """Whether the transforms are free of sampling noise."""

    rbm: "RBM"
    method: str
    evidence: dict[str, float | str]

    @abstractmethod
    def laplace(self, theta: ArrayLike) -> np.ndarray:
        """E exp(−θ·Z) for Re θ ≥ 0: `[..., d]` → `[...]`."""

    @abstractmethod
    def boundary_laplace(self, theta: ArrayLike) -> np.ndarray:
        """The transform φ_k of the measure on each face k: `[..., d]` → `[..., d]`."""

    @abstractmethod
    def mean(self) -> Estimate:
        """E Z, of shape `[d]`."""

    @abstractmethod
    def covariance(self) -> Estimate:
        """Cov Z, of shape `[d, d]`."""

    @abstractmethod
    def tail(self, t: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        """P(w·Z > t) for weights w ≥ 0, which default to ones."""

    @abstractmethod
    def quantile(self, q: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        """The t with P(w·Z ≤ t) = q."""

    def sensitivity(
        self, of: str, q: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> dict[str, Estimate]:
        """The derivatives of the "mean", or of the "quantile" at q of w·Z, in the model's data.

        The keys are "mu", "Sigma" and "R". The answer's axes come first and the parameter's last,
        so `sensitivity("mean")["R"][i, j, k]` is ∂ E Z_i / ∂ R_jk. The entries for Σ are symmetric:
        raising both Σ_jk and Σ_kj by h moves an answer by h times the sum of their two entries.
        """
        from stochflow_rbm.adjoint import sensitivity

        sensitivity.require_question(of, q, weights)
        sensitivity.require_differentiable(self.rbm)
        if q is None:
            return sensitivity.of_means(self.differentiable())
        return sensitivity.of_quantiles(self.differentiable(), q, weights)

    def differentiable(self) -> "StationaryLaw":
        """The law that `sensitivity` works on. Its transforms must be smooth and quick."""
        return self

    @functools.cached_property
    def accuracy(self) -> float:
        """The largest relative error bar among the means and the 99% quantile of ΣZ.

        This is what `rtol` bounds. A coordinate without noise of its own may have a mean of
        zero, so its error counts relative to the largest mean.
        """
        mean, p99 = self.mean(), self.quantile(0.99)
        size = np.where(np.diag(self.rbm.Sigma) > 0, abs(mean.value), abs(mean.value).max())
        errors = np.append(mean.error, p99.error)
        return float((errors / np.maximum(np.append(size, p99.value), 1e-300)).max())

    def plot(self, weights: ArrayLike | None = None) -> "Figure":
        """The means, and the tail of w·Z, with their error bars."""
        from stochflow_rbm.laws.plot import plot

        return plot(self, weights)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a netCDF file for `stochflow_rbm.load`."""
        from stochflow_rbm.laws.storage import save

        save(self, path, overwrite=overwrite)

    def state(self) -> dict[str, Any]:
        """What `from_state` needs: dicts and lists of plain values, real arrays, other laws and
        `BARTransform`s."""
        raise StochflowError(f"{type(self).__name__} cannot be saved: it has no method state()")

    @classmethod
    def from_state(
        cls, rbm: "RBM", method: str, evidence: dict[str, float | str], state: dict[str, Any]
    ) -> Self:
        """The law that gave this `state`, which by default holds the constructor's arguments."""
        return cls(rbm=rbm, method=method, evidence=evidence, **state)  # type: ignore[call-arg]

    def summary(self) -> str:
        """The method, the accuracy and the evidence, in three lines."""
        evidence = [
            f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}"
            for key, value in self.evidence.items()
        ]
        return (
            f"Stationary law in d = {self.rbm.dimension}, by {self.method}\n"
            f"  accuracy  {self.accuracy:.2g}\n"
            f"  evidence  {', '.join(evidence) or 'none'}"
        )

    def __repr__(self) -> str:
        mean, d = self.mean(), self.rbm.dimension
        means = [str(mean[j]) for j in range(min(d, 6))] + ["..."] * (d > 6)
        return f"{self.summary()}\n  means     {', '.join(means)}"
