"""A latency target, and the trials of networks against it."""

import functools
import math
from typing import TYPE_CHECKING, Any

from stochflow.errors import InputError
from stochflow.transforms import Estimate
from stochflow.validation import positive, whole
from stochflow_rbm.network import checks
from stochflow_rbm.network.approximation import decomposed
from stochflow_rbm.network.exactness import has_exact_law, has_exact_mean
from stochflow_rbm.network.journeys import journey
from stochflow_rbm.network.latency import Latency
from stochflow_rbm.network.sample import Sample
from stochflow_rbm.network.simulation import Run, Simulation, Unstable
from stochflow_rbm.network.transform import LatencyTransform

if TYPE_CHECKING:
    from stochflow_rbm.network.model import Network


class OutOfReach(InputError):
    """No number of servers, or no highest arrival rate, answers a latency target."""


class Search:
    """Tries networks against a target for a quantile of the latency, or for its mean."""

    def __init__(
        self,
        latency: float,
        quantile: float | None,
        route: Any,
        rtol: float,
        budget: float,
        seed: int,
    ) -> None:
        self.target, self.route = positive("latency", latency), route
        self.quantile = None if quantile is None else checks.probability("quantile", quantile)
        self.rtol, self.seed = positive("rtol", rtol), whole("seed", seed, least=0)
        self._budget, self._spent = positive("budget", budget), 0.0

    def measure(self, network: "Network", *, in_full: bool = False) -> Estimate:
        """The latency to `rtol`, or unless `in_full` only until it differs from the target."""
        path = journey(network, self.route)
        formulas = functools.partial(decomposed, network.flows)

        def result(sample: Sample | None) -> Estimate:
            latency = Latency(path, formulas, lambda: Run(sample))
            return latency.mean() if self.quantile is None else latency.quantile(self.quantile)

        def shortfall(sample: Sample) -> float:
            found = result(sample)
            wanted = max(
                0.0 if in_full else abs(found.value - self.target), self.rtol * found.value
            )
            return float(found.error / wanted)

        if has_exact_mean(path) if self.quantile is None else has_exact_law(path):
            return result(None)
        seconds = max(self._budget - self._spent, self._budget / 20) / 4
        simulation = Simulation(network.flows, [path], self.seed, seconds)
        try:
            return result(simulation.run(shortfall))
        except Unstable:
            return Estimate(math.inf)
        finally:
            self._spent += simulation.spent

    def guess(self, network: "Network") -> float:
        """The decomposition's mean latency, or its chance of missing the target."""
        path, approximation = journey(network, self.route), decomposed(network.flows)
        if self.quantile is None:
            return float(path.visits @ approximation.wait.value[path.station])
        law = LatencyTransform(approximation, path).rough_law()
        return float(law.tail(max(self.target - path.floor, 0.0)))

    def meets(self, found: Estimate) -> bool:
        """Whether all of an error bar is within the target."""
        return bool(found.value + found.error <= self.target)

    def misses(self, found: Estimate) -> bool:
        """Whether all of an error bar is above the target."""
        return bool(found.value - found.error > self.target)

    def require_reachable(self, network: "Network", condition: str) -> None:
        """Refuse a target that even `network`, the best case, does not surely meet."""
        if not self.meets(best := self.measure(network)):
            what = "mean" if self.quantile is None else f"{self.quantile:g} quantile"
            raise OutOfReach(
                f"the target {self.target:g} is out of reach: {condition}, the {what} of the "
                f"latency is {best}; raise the target, or shorten the services"
            )
