"""What a network is to achieve."""

from typing import Any, NamedTuple

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow.settings import spelling
from stochflow.transforms import Estimate
from stochflow.validation import positive
from stochflow_rbm.network.answers.text import level_name
from stochflow_rbm.network.model import checks, keys
from stochflow_rbm.network.model.description import Description
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.model.spans import Span, route_span, wait_span
from stochflow_rbm.network.solvers.base import Question


class Goal(NamedTuple):
    """The answer to `question` must be at most `bound`. `name` is the key of the target."""

    name: str
    question: Question
    bound: float

    @property
    def span(self) -> Span:
        """Whose time or loss is bounded."""
        assert self.question.span is not None
        return self.question.span

    def in_period(self, period: int | None) -> Question:
        """The question for the jobs of one period."""
        return attrs.evolve(self.question, span=attrs.evolve(self.span, period=period))

    @property
    def measure(self) -> str:
        """The name of what `shown` gives."""
        what = self.question.what
        if what in ("late", "lost"):
            return "service level" if what == "late" else "lost"
        return (
            level_name(float(self.question.at))
            if what == "quantile"
            else "mean" + " wait" * self.span.is_wait
        )

    def shown(self, found: Estimate) -> Estimate:
        """An answer as people state it: the share that is in time, not the late one."""
        return Estimate(1 - found.value, found.error) if self.question.what == "late" else found

    def text(self, unit: str) -> str:
        """The goal in words. `unit` starts with a space, or is empty."""
        label, what = self.span.label, self.question.what
        if what == "late":
            served, within = label.replace("wait", "served", 1), float(self.question.at)
            return f"{100 * (1 - self.bound):.10g}% {served} within {within:g}{unit}"
        if what == "lost":
            whose = label.removeprefix("wait ") if self.span.is_wait else f"of {label}"
            return f"under {100 * self.bound:.3g}% lost {whose}"
        subject = f"mean {label}" if self.span.is_wait else f"{self.measure} of {label}"
        return f"{subject} within {self.bound:g}{unit}"


def _time(name: str, *, or_zero: bool = False) -> Any:
    return attrs.field(
        default=None,
        converter=lambda value: None if value is None else positive(name, value, or_zero=or_zero),
    )


def _quantile(value: Any) -> float | None:
    if value is None or (isinstance(value, str) and spelling(value) == "mean"):
        return None
    return checks.probability("quantile", value)


def _share(value: Any) -> float | None:
    if value is not None and (isinstance(value, str) or not 0 < checks.rate("lost", value) < 1):
        raise InputError(f"lost must be a share between 0 and 1, as 0.01 is for 1%; got {value!r}")
    return value


@attrs.frozen
class Target:
    """Bounds that must all hold. `quantile=None` bounds means.

    `latency` bounds a `quantile` of the latency of `route`. `wait` asks that this quantile of the
    arrivals `at` a station be served within it; those who leave count as missed. `lost` bounds
    the share that leaves unserved. `stations` are those that may be resized. In a network with a
    cycle the bounds hold for each period, unless `by_period` is false.
    """

    latency: float | None = _time("latency")
    quantile: float | None = attrs.field(default=0.99, converter=_quantile)
    route: Any = None
    stations: Any = None
    wait: float | None = _time("wait", or_zero=True)
    at: int | str | None = None
    lost: float | None = attrs.field(default=None, converter=_share)
    by_period: bool = True

    def __attrs_post_init__(self) -> None:
        if self.latency is None and self.wait is None and self.lost is None:
            raise InputError("give a bound as latency, wait or lost")
        if self.at is not None and self.wait is None and self.lost is None:
            raise InputError(
                "at names the station of a wait; for the latency of one, set route to it"
            )
        if self.wait == 0 and self.quantile is None:
            raise InputError("a bound on the mean wait must be positive")
        if not isinstance(self.by_period, bool):
            raise InputError(f"by_period must be true or false, got {self.by_period!r}")

    @classmethod
    def of(cls, latency: Any, quantile: Any, route: Any, **others: Any) -> "Target":
        """The target that the arguments of a search give: itself, or its keys."""
        if isinstance(latency, Target):
            return attrs.evolve(latency, **others)
        return keys.record(
            cls, {"latency": latency, "quantile": quantile, "route": route, **others}, "target"
        )

    def goals(self, network: Description) -> list[Goal]:
        """The bounds, as questions about a network."""
        with checks.located("target"):
            span, goals = route_span(network, self.route), []
            journey(network.flows, span)
            if self.latency is not None:
                question = (
                    Question("mean", span)
                    if self.quantile is None
                    else Question("quantile", span, self.quantile)
                )
                goals.append(Goal("latency", question, self.latency))
            if self.wait is not None:
                goals.append(self._wait_goal(network, self.wait))
            if self.lost is not None:
                goals.append(Goal("lost", Question("lost", self.loss_span(network)), self.lost))
        return goals

    def loss_span(self, network: Description) -> Span:
        """The jobs whose loss counts: those of the route, or the arrivals at a single station."""
        if self.at is not None and self.wait is None:
            return self._wait_span(network)
        span = route_span(network, self.route)
        if len(span.stations) == 1:
            return wait_span(network, span.stations[0])
        return span if span.origins else route_span(network)

    def _wait_span(self, network: Description) -> Span:
        queues = network.flows.queues
        if self.at is None and len(queues) != 1:
            example = network.bottleneck or network.names[0]
            raise InputError(f"wait needs its station, as in at = {example!r}")
        is_stream = isinstance(self.route, str) and self.route.strip().casefold() in map(
            str.casefold, network.active_routes
        )
        return wait_span(
            network, queues[0] if self.at is None else self.at, self.route if is_stream else None
        )

    def _wait_goal(self, network: Description, wait: float) -> Goal:
        span = self._wait_span(network)
        if self.quantile is None:
            return Goal("wait", Question("mean", span), wait)
        return Goal("wait", Question("late", span, wait), 1 - self.quantile)

    def sized(self, network: Description) -> np.ndarray:
        """The positions of the stations that may be resized: by default every queue."""
        if self.stations is None:
            return network.flows.queues
        stations = checks.sequence(
            "stations", [self.stations] if np.isscalar(self.stations) else self.stations
        )
        chosen = np.unique([network.index(station) for station in stations])
        for k in np.setdiff1d(chosen, network.flows.queues):
            raise InputError(
                f"station {network.names[k]!r} is a pure delay or has no traffic, so it cannot be "
                "sized; leave it out"
            )
        return chosen
