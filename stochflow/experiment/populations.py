"""Turns the dicts that an experiment with several populations is given into one cloud."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Populations
from stochflow.dynamics.populations import Shape, by_name
from stochflow.errors import InputError
from stochflow.experiment.starts import Start, start_of
from stochflow.laws import Atoms, Law, Measure, Space
from stochflow.metrics import Metric, Of
from stochflow.metrics.base import MetricLike
from stochflow.metrics.parts import OfAll
from stochflow.numerics.noise import Noise


class Member(NamedTuple):
    """How one population starts."""

    law: Law
    size: int
    space: Space


@attrs.frozen(eq=False)
class Together(Law):
    """A row with one particle of each population. Tracers start where real particles do."""

    members: dict[str, Member]

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return sum(member.law.dimension for member in self.members.values())

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        blocks = []
        for name, (law, size, space) in self.members.items():
            if isinstance(law, Atoms) and law.measure.batch:
                law = Atoms(law.measure[noise.replicas.start : noise.replicas.stop])
            if isinstance(law, Atoms) and law.measure.size == size and law.measure.equal_weights:
                points = law.measure.points
            else:
                points = law.draw(noise, size, f"{stream} {name}")
            try:
                Measure(points, space=space)
            except InputError as error:
                raise InputError(f"initial[{name!r}]: {error}") from None
            rows = torch.arange(n, device=points.device) % size
            blocks.append(points[..., rows, :].to(noise.like).expand(*noise.batch, -1, -1))
        return torch.cat(blocks, -1)

    def part(self, name: str) -> Law | None:
        return self.members[name].law


def joined(
    dynamics: Populations, initial: Any, particles: Any, replicas: int | None, dimension: Any
) -> tuple[Populations, Start]:
    """The dynamics for populations of these shapes, and the start of their common cloud."""
    names, members = dynamics.names, {}
    if not isinstance(initial, Mapping):
        raise InputError(f"initial must be a dict with a law or points for each of {names}")
    given = {"initial": initial, "particles": particles, "dimension": dimension}
    laws, sizes, dimensions = (
        by_name(what, value if what == "initial" else _filled(value, names), names)
        for what, value in given.items()
    )
    for name in names:
        try:
            law, size, replicas, _ = start_of(laws[name], sizes[name], replicas, dimensions[name])
        except InputError as error:
            raise InputError(f"population {name!r}: {error}") from None
        members[name] = Member(law, size, dynamics.spaces[name])
    shapes = {name: Shape(member.size, member.law.dimension) for name, member in members.items()}
    law, rows = Together(members), max(shapes.values()).size
    return dynamics.with_shapes(shapes), Start(law, rows, replicas, law.dimension)


def _filled(given: Any, names: list[str]) -> Any:
    """A dict may leave out what the initial points show."""
    return dict.fromkeys(names) | dict(given) if isinstance(given, Mapping) else given


def metrics_of(metrics: dict[str, MetricLike]) -> dict[str, MetricLike]:
    """The metrics, none of which then sees the common cloud."""
    for name, metric in metrics.items():
        is_built_in = isinstance(metric, Metric) and type(metric).__module__.startswith(
            "stochflow."
        )
        if is_built_in and not isinstance(metric, Of):
            raise InputError(
                f"the metric {name!r} must say which population it measures, as in "
                f'sf.metrics.Of("x", sf.metrics.{type(metric).__name__}(...))'
            )
    return {name: m if isinstance(m, Of | OfAll) else OfAll(m) for name, m in metrics.items()}
