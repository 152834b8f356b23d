"""A queueing network, and the questions that can be put to it."""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from stochflow.settings import locate, read
from stochflow.transforms import Estimate
from stochflow_rbm.network.answers.solution import NetworkSolution
from stochflow_rbm.network.model.description import Description
from stochflow_rbm.network.model.file import network_of, top_level
from stochflow_rbm.network.planning import staffing, throughput
from stochflow_rbm.network.planning.search import Search
from stochflow_rbm.network.planning.target import Target
from stochflow_rbm.network.solvers.heavy_traffic import heavy_traffic

if TYPE_CHECKING:
    from stochflow.io.figures import Figure
    from stochflow_rbm.model import RBM


class Network(Description):
    """Stations, and the jobs that pass through them.

    `stations`, `routes` and `users` are dicts of `Station`, `Route` and `Users` by name, with the
    keys of a network file.

    A plain network can also be given as arrays. Jobs reach station k from outside at
    `arrival_rates[k]`, are served for `service_means[k]` on average, go on to station j with
    probability `routing[k][j]` and leave otherwise. An SCV is a variance over the squared mean,
    and 1 by default. A station with `math.inf` servers is a pure delay.

    An overloaded network is refused, unless it is made `for_sizing`.
    """

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """The network of a TOML file, or of the shipped example of this name."""
        source = os.path.expanduser(path)
        return network_of(cls, top_level(read(source)), locate(source).parent)

    @cached_property
    def rbm(self) -> "RBM":
        """The heavy-traffic model of the numbers of jobs, without delays and unused stations."""
        from stochflow_rbm.model import RBM

        self.require_capacity()
        return RBM(*heavy_traffic(self.flows))

    def solve(
        self,
        method: Any = "auto",
        *,
        rtol: float = 0.02,
        budget: float = 10,
        seed: int = 0,
        routes: Iterable[Any] = (),
    ) -> NetworkSolution:
        """The steady state: exact where a formula holds, and otherwise simulated.

        The simulation runs when a question needs it, until that answer's error bar is within
        `rtol`. All questions share `budget` CPU seconds, and one that still misses `rtol` comes
        with an `AccuracyWarning`. `routes` names the latencies that will be asked for, so that one
        run can measure them all.

        `method` is "auto", "simulation" (even where a formula holds), "approximation" (never
        simulate), another network solver, or the solver for the Brownian model that "auto" uses.
        """
        return NetworkSolution(self, method, rtol=rtol, budget=budget, seed=seed, routes=routes)

    def fewest_servers(
        self,
        latency: float | Target | None = None,
        quantile: float | None = 0.99,
        route: Any = None,
        *,
        rtol: float = 0.02,
        budget: float = 20,
        seed: int = 0,
        **target: Any,
    ) -> staffing.Staffing:
        """The fewest servers in all that meet a `Target`, given as one or by its arguments.

        The plan meets the target with its whole error bar. With a cycle it has a row of servers
        for each period.
        """
        wish = Target.of(latency, quantile, route, **target)
        return staffing.fewest_servers(Search(self, wish, rtol, budget, seed))

    def highest_arrival_rate(
        self,
        latency: float | Target | None = None,
        quantile: float | None = 0.99,
        route: Any = None,
        *,
        rtol: float = 0.02,
        budget: float = 20,
        seed: int = 0,
        **target: Any,
    ) -> Estimate:
        """The total rate from outside at which a `Target` is only just met.

        All streams grow in proportion. `value - error` is a rate that meets the target.
        """
        wish = Target.of(latency, quantile, route, **target)
        return throughput.highest_arrival_rate(Search(self, wish, rtol, budget, seed))

    def plot(self) -> "Figure":
        """The stations with the loads on offer, their routing and their calls."""
        from stochflow_rbm.network.answers.diagram import diagram

        return diagram(self.flows, self.load)
