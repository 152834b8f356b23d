"""A station: its servers, its room, its order of service and what its jobs do next."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stochflow.errors import InputError
from stochflow.validation import positive, whole
from stochflow_rbm.network.model import checks, keys
from stochflow_rbm.network.model.calls import stages
from stochflow_rbm.network.model.distributions.base import Distribution
from stochflow_rbm.network.model.distributions.composite import distribution
from stochflow_rbm.network.model.distributions.families import with_moments
from stochflow_rbm.network.model.traffic import Cycle, arrivals

DISCIPLINES = "fcfs", "priority", "preemptive", "sharing"
_OTHER_WORDS = {"fifo": "fcfs", "ps": "sharing", "processor_sharing": "sharing"}


@attrs.frozen
class Breakdowns:
    """A working server fails at the rate 1 / `time_to_failure`, and resumes once it is repaired.

    `time_to_repair` is a distribution, or a mean that goes with `repair_scv`.
    """

    time_to_failure: float
    time_to_repair: Any
    repair_scv: float = 1.0

    @property
    def repair(self) -> Distribution:
        """The law of the time to repair."""
        if isinstance(self.time_to_repair, Distribution):
            return self.time_to_repair
        return with_moments(self.time_to_repair, self.repair_scv)

    def checked(self) -> "Breakdowns":
        """The same, with every value checked."""
        repair = distribution("time_to_repair", self.time_to_repair)
        is_mean = isinstance(self.time_to_repair, int | float)
        if self.repair_scv != 1 and not is_mean:
            raise InputError("time_to_repair is a distribution, so remove repair_scv")
        if isinstance(self.time_to_failure, Mapping | Distribution):
            raise InputError(
                "time_to_failure must be a mean, since failures come at a constant rate"
            )
        return Breakdowns(
            positive("time_to_failure", self.time_to_failure),
            repair.mean if is_mean else repair,
            checks.scv("repair_scv", self.repair_scv),
        )


@attrs.frozen(kw_only=True)
class Station:
    """The keys of a `[stations.NAME]` table. A time is a mean, a distribution or a dict.

    `service` is the time of one service; `service_mean` and `service_scv` give only its moments.
    `servers` is a number, `math.inf` or a `Cycle`. `routing` maps each next station to its chance.
    `capacity` counts the jobs in service too, and a job leaves once it has waited its `patience`.
    """

    service: Any = None
    service_mean: float | None = None
    service_scv: float = 1.0
    servers: Any = 1
    arrival_rate: Any = 0.0
    arrival_gaps: Any = None
    arrival_scv: float = 1.0
    routing: Mapping[str, float] = attrs.field(factory=dict)
    calls: Sequence[Any] = ()
    discipline: str | None = None
    capacity: float = math.inf
    when_full: str = "reject"
    patience: Any = None
    breakdowns: Breakdowns | None = None

    @property
    def most_servers(self) -> float:
        """The servers that can work at once in the best-staffed period."""
        return min(
            max(self.servers.values) if isinstance(self.servers, Cycle) else self.servers,
            self.capacity,
        )

    def checked(self, label: str, names: Sequence[str]) -> "Station":
        """The same station, with every value checked and every table turned into its object."""
        routing = checks.routing_row(label, self.routing, names)
        with checks.located(label):
            rate, gaps, scv = arrivals(self.arrival_rate, self.arrival_gaps, self.arrival_scv)
            calls = stages(self.calls, names)
            station = attrs.evolve(
                self,
                **self._service(may_be_zero=bool(calls)),
                servers=_servers(self.servers),
                arrival_rate=rate,
                arrival_gaps=gaps,
                arrival_scv=scv,
                routing=routing,
                calls=calls,
                discipline=_discipline(self.discipline),
                capacity=checks.servers("capacity", self.capacity),
                when_full=checks.choice("when_full", self.when_full, ["reject", "block"]),
                patience=None
                if self.patience in (None, math.inf)
                else distribution("patience", self.patience),
                breakdowns=self.breakdowns and self.breakdowns.checked(),
            )
            station._require_room()
        return station

    def _service(self, *, may_be_zero: bool) -> dict[str, Any]:
        scv = checks.scv("service_scv", self.service_scv)
        if self.service is None:
            if isinstance(self.service_mean, Mapping | Distribution):
                raise InputError("service_mean is a number; a distribution goes in service")
            mean = self.service_mean
            return {
                "service_mean": None
                if mean is None
                else positive("service_mean", mean, or_zero=may_be_zero),
                "service_scv": scv,
            }
        if self.service_mean is not None or scv != 1:
            raise InputError(
                "service gives the whole distribution, so remove service_mean and service_scv"
            )
        service = distribution("service", self.service)
        if not service.mean and not may_be_zero:
            raise InputError("service must be positive, unless the station has calls")
        return {"service": service}

    def _require_room(self) -> None:
        most = max(self.servers.values) if isinstance(self.servers, Cycle) else self.servers
        if self.capacity < most < math.inf:
            raise InputError(
                f"capacity counts the jobs in service too, so it must be at least the {most:.0f} "
                f"servers; for a queue of {self.capacity:.0f}, "
                f"set capacity = {most + self.capacity:.0f}"
            )
        if self.when_full == "block" and self.capacity == math.inf:
            raise InputError(
                'when_full = "block" needs a capacity; both go on the station that fills up'
            )
        if self.discipline == "sharing" and self.patience is not None:
            raise InputError(
                'with discipline = "sharing" no job waits, so patience has no effect; remove it, '
                "or call the station with a timeout"
            )


def _discipline(value: Any) -> str | None:
    if value is None:
        return None
    word = checks.choice("discipline", value, [*DISCIPLINES, *_OTHER_WORDS])
    return _OTHER_WORDS.get(word, word)


def _servers(value: Any) -> float | Cycle:
    if checks.is_list(value):
        raise InputError("servers is a list; write shifts as { every = 60, values = [...] }")
    if isinstance(value, Mapping):
        value = keys.record(Cycle, value, "servers")
    if not isinstance(value, Cycle):
        return checks.servers("servers", value)
    for count in value.values:
        checks.servers("servers", whole("each value of servers", count, least=0) or 1)
    return value
