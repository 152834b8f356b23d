"""What `stochflow rbm --sensitivity` adds to a report."""

from typing import Any, NamedTuple, Self

import numpy as np

from stochflow.io.tables import table
from stochflow.transforms import Estimate
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.output import number, shown


class Sensitivities(NamedTuple):
    """The derivatives of the means, and of the quantiles at `q` of the weighted sum."""

    means: dict[str, Estimate]
    q: np.ndarray
    quantiles: dict[str, Estimate]

    @classmethod
    def of(cls, law: StationaryLaw, q: np.ndarray, weights: np.ndarray) -> Self:
        quantiles = law.sensitivity("quantile", q, weights) if len(q) else {}
        return cls(law.sensitivity("mean"), q, quantiles)

    def plain(self) -> dict[str, Any]:
        """All of them, as JSON values."""
        return {
            "means": {name: _nested(found) for name, found in self.means.items()},
            "quantiles": [
                {"q": q} | {name: _nested(found[n]) for name, found in self.quantiles.items()}
                for n, q in enumerate(self.q.tolist())
            ],
        }

    def tables(self, R: np.ndarray, weights: np.ndarray, total: str) -> str:
        """Those of the sum in the drifts, and in the stations' speeds."""
        by_mu = [_combined(self.means["mu"], weights)]
        by_mu += [self.quantiles["mu"][n] for n in range(len(self.q))]
        # A station that serves faster lowers its own drift, and raises those that it feeds.
        by_speed = [_combined(found, -R) for found in by_mu]
        header = ["j", "mean", *(f"quantile {q:.12g}" for q in self.q)]
        titles = "of mu[j]", "of station j's speed, which moves mu by -R[:, j]"
        return "\n\n".join(
            f"Change of the {total} per unit {title}\n"
            + table(header, [[j, *(shown(c[j], 4) for c in columns)] for j in range(len(R))])
            for title, columns in zip(titles, (by_mu, by_speed), strict=True)
        )


def _combined(found: Estimate, factors: np.ndarray) -> Estimate:
    """The linear combinations `factors`ᵀ · `found`."""
    return Estimate(factors.T @ found.value, abs(factors.T) @ found.error)


def _nested(found: Estimate) -> dict[str, Any]:
    numbers = np.vectorize(number, otypes=[object])
    return {"value": numbers(found.value).tolist(), "error": numbers(found.error).tolist()}
