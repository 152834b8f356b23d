"""Several kinds of particle, each of which responds to the laws of all.

A run sees one cloud, in which a row holds one particle of each kind, side by side. So every
integrator and every check of the step serves. A smaller population fills its remaining rows with
tracers: particles that obey its equation, and that nothing feels or reports.
"""

import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import attrs
import torch
from torch import Tensor

from stochflow.dynamics.base import Dynamics
from stochflow.dynamics.equations import Coefficient, McKeanVlasov
from stochflow.dynamics.langevin import MeanFieldLangevin
from stochflow.errors import InputError
from stochflow.functionals import Functional
from stochflow.functionals.base import lightest
from stochflow.laws import Box, Euclidean, Measure, Space, Torus
from stochflow.numerics.inputs import Number, tensor_like
from stochflow.schedules.base import Schedule, ScheduleLike, as_schedule
from stochflow.validation import function, of_type


class Shape(NamedTuple):
    """The number of particles in a population, and of their coordinates."""

    size: int
    dimension: int


def by_name(what: str, given: Any, names: Sequence[str]) -> dict[str, Any]:
    """One value for each population, from a dict or from one value for all."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    if missing := [name for name in names if name not in given]:
        raise InputError(
            f"{what} lacks the population {missing[0]!r}; give one for each of {names}"
        )
    if extra := [name for name in given if name not in names]:
        raise InputError(f"{what} has {extra[0]!r}, which is none of the populations {names}")
    return {name: given[name] for name in names}


@attrs.frozen(eq=False)
class _Energy(Functional):
    """A population's energy as a functional of its own law, while the others' stay fixed."""

    energy: Callable[..., Tensor]
    name: str
    measures: dict[str, Measure]

    def value(self, mu: Measure) -> Tensor:
        value = self.energy(**{n: mu if n == self.name else nu for n, nu in self.measures.items()})
        if isinstance(value, Tensor) and value.shape == (*mu.batch, 1):
            return value[..., 0]
        if not isinstance(value, Tensor) or value.shape != mu.batch:
            raise InputError(
                f"the energy of {self.name!r} must be a tensor with one number per replica, shape "
                f"{list(mu.batch)}, got {getattr(value, 'shape', value)!s:.60}; reduce over the "
                "last axes only, with .integrate(...) or .sum(-1)"
            )
        return value

    def validate(self, mu: Measure) -> None:
        """Tracers need an energy that respects weights."""
        if not mu.equal_weights:
            self.value(mu)
            try:
                super()._require_weighted(mu)
            except InputError:
                raise InputError(
                    "its energy ignores the weights of its own measure; average with "
                    f"{self.name}.integrate(...) or {self.name}.mean(), not with .points.mean()"
                ) from None

    def _require_weighted(self, mu: Measure) -> None:
        """Each step makes a new one of these, so it is left to `validate`."""


@attrs.frozen(eq=False, init=False)
class Populations(Dynamics):
    """Each population follows the Langevin dynamics of its own energy, at its own temperature.

    Args:
        energies: For each name, a function of the populations' measures, which it is given by
            name, as in `lambda x, y: ...`. It returns one number for each replica.
        temperature: A number or a schedule, or a dict with one for each population.
        drifts: Populations that have no energy. Each drift is a function of `(t, x, mu)`, where
            `x` holds the population's own points and `mu` is a dict of all the measures.
        diffusion: In place of `temperature`, for populations with drifts: a constant or a function
            of `(t, x, mu)`, or a dict of them. Each coordinate has its own noise.
        space: A `Torus`, a `Box`, or a dict with a `Box` or `Euclidean()` for each population.
    """

    energies: dict[str, Callable[..., Tensor]]
    drifts: dict[str, Coefficient]
    temperatures: dict[str, Schedule]
    diffusions: dict[str, Coefficient]
    spaces: dict[str, Space]
    shapes: dict[str, Shape] | None
    """Set by an experiment. Until then, the populations share the rows and coordinates evenly."""
    space: Space
    _arguments: dict[str, tuple[str, ...]]

    def __init__(
        self,
        energies: Mapping[str, Callable[..., Tensor]] | None = None,
        temperature: ScheduleLike | Mapping[str, ScheduleLike] | None = None,
        *,
        drifts: Mapping[str, Coefficient] | None = None,
        diffusion: Coefficient | Mapping[str, Coefficient] | None = None,
        space: Space | Mapping[str, Space] = Euclidean(),
    ) -> None:
        energies, drifts = _table("energies", energies), _table("drifts", drifts)
        if not (names := [*energies, *drifts]) or len(set(names)) < len(names):
            raise InputError(f"give each population either an energy or a drift, got {names}")
        diffusions = {} if diffusion is None else by_name("diffusion", diffusion, [*drifts])
        if diffusion is not None and not drifts:
            raise InputError("a population with an energy takes a temperature, not a diffusion")
        if (thermal := [name for name in names if name not in diffusions]) and temperature is None:
            raise InputError(f"the population {thermal[0]!r} needs a temperature; it may be 0")
        temperatures = {
            name: as_schedule(f"the temperature of {name!r}", value)
            for name, value in by_name("temperature", temperature, thermal).items()
        }
        spaces = {
            n: of_type("space", s, base=Space) for n, s in by_name("space", space, names).items()
        }
        arguments = {name: _arguments(name, energy, names) for name, energy in energies.items()}
        widths = {
            n: max(map(len, (s.low, s.high))) if type(s) is Box else 1 for n, s in spaces.items()
        }
        self.__attrs_init__(
            energies,
            drifts,
            temperatures,
            diffusions,
            spaces,
            None,
            _joint(spaces, widths),
            arguments,
        )

    @property
    def names(self) -> list[str]:
        """The populations, in the order of their coordinates."""
        return [*self.spaces]

    @property
    def scheduled(self) -> bool:  # type: ignore[override]
        return not self.drifts

    def with_shapes(self, shapes: dict[str, Shape]) -> Self:
        """The same dynamics, for populations of these sizes and dimensions."""
        twin = copy.copy(self)
        vars(twin).update(vars(self))
        object.__setattr__(twin, "shapes", shapes)
        object.__setattr__(twin, "space", _joint(self.spaces, {n: s[1] for n, s in shapes.items()}))
        return twin

    def parts(self, mu: Measure) -> dict[str, Measure]:
        return {name: _real(block, size) for name, (block, size) in self._blocks(mu).items()}

    def _blocks(self, mu: Measure) -> dict[str, tuple[Measure, int]]:
        """Each population with its tracers, and the number of its real particles."""
        even = Shape(1, mu.dimension // len(self.spaces))
        shapes = self.shapes or dict.fromkeys(self.spaces, even)
        widths, rows = [shape.dimension for shape in shapes.values()], max(shapes.values()).size
        if sum(widths) != mu.dimension:
            raise InputError(f"{mu.dimension} coordinates cannot be shared out among {self.names}")
        return {
            name: (
                Measure.unchecked(points, mu.weights, self.spaces[name], mu.equal_weights),
                -(-mu.size * shapes[name].size // rows),  # a sample keeps the proportions
            )
            for name, points in zip(shapes, mu.points.split(widths, -1), strict=True)
        }

    def seen_by(self, name: str, parts: dict[str, Measure]) -> Dynamics:
        """The dynamics of one population, while the others keep these laws."""
        if name in self.energies:
            return MeanFieldLangevin(
                _Energy(self.energies[name], name, {n: parts[n] for n in self._arguments[name]}),
                temperature=self.temperatures[name],
                space=self.spaces[name],
            )

        def among_all(coefficient: Coefficient) -> Coefficient:
            return (
                (lambda t, x, _: coefficient(t, x, parts)) if callable(coefficient) else coefficient
            )

        def thermal(t: float, x: Tensor, _: Measure) -> Number:
            return (2 * self.temperatures[name](t)) ** 0.5

        diffusion = among_all(self.diffusions[name]) if name in self.diffusions else thermal
        return McKeanVlasov(among_all(self.drifts[name]), diffusion, space=self.spaces[name])

    def _each(self, mu: Measure) -> list[tuple[Dynamics, Measure]]:
        """Each population's dynamics, and its measure with weightless tracers."""
        measures = self.parts(mu)
        return [
            (self.seen_by(name, measures), _with_tracers(block, size))
            for name, (block, size) in self._blocks(mu).items()
        ]

    def drift(self, t: float, mu: Measure) -> Tensor:
        return torch.cat([dynamics.drift(t, own) for dynamics, own in self._each(mu)], -1)

    def diffusion(self, t: float, mu: Measure) -> Tensor:
        parts = [(dynamics.diffusion(t, own), own.points) for dynamics, own in self._each(mu)]
        return torch.cat([tensor_like(sigma, x).expand(x.shape) for sigma, x in parts], -1)

    def validate(self, t: float, mu: Measure) -> None:
        for name, (dynamics, own) in zip(self.names, self._each(mu), strict=True):
            try:
                dynamics.validate(t, own)
                if isinstance(energy := getattr(dynamics, "functional", None), _Energy):
                    energy.validate(own)
                dynamics.drift(t, own)
            except InputError as error:
                raise InputError(f"population {name!r}: {error}") from None
            except (AttributeError, RuntimeError, TypeError) as error:
                if name in self.energies:
                    raise
                raise InputError(
                    f"population {name!r}: {error}. A coefficient takes (t, x, mu), where x is "
                    '[..., N, d] and mu is a dict, as in mu["y"].mean()[..., None, :] - x'
                ) from error
            except KeyError as error:
                raise InputError(
                    f"population {name!r} asks for {error}, not in {self.names}"
                ) from error

    def breaks(self) -> Sequence[float]:
        return sorted({t for schedule in self.temperatures.values() for t in schedule.breaks()})


def _real(block: Measure, size: int) -> Measure:
    return block if size == block.size else block.resized(block.points[..., :size, :])


def _with_tracers(block: Measure, size: int) -> Measure:
    if size == block.size:
        return block
    # A tracer is just heavy enough for its gradient to be read off as a real particle's is.
    is_real = torch.arange(block.size, device=block.points.device) < size
    weights = torch.full_like(block.weights, 2 * lightest(block)).masked_fill(is_real, 1 / size)
    return Measure.unchecked(block.points, weights, block.space)


def _table(what: str, given: Any) -> dict[str, Any]:
    table = {} if given is None else given
    if not isinstance(table, Mapping) or not all(str(name).isidentifier() for name in table):
        raise InputError(
            f'{what} must be a dict by the names of the populations, as in {{"x": ..., "y": ...}}, '
            f"each of which could name a Python argument; got {given!r:.80}"
        )
    return dict(table)


def _arguments(name: str, energy: Any, names: list[str]) -> tuple[str, ...]:
    """The populations that an energy takes."""
    parameters = inspect.signature(function(f"the energy of {name!r}", energy)).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return tuple(names)
    taken = tuple(p.name for p in parameters if p.name in names or p.default is p.empty)
    if name not in taken or not set(taken) <= set(names):
        raise InputError(
            f"the energy of {name!r} takes {list(taken)}; its arguments must be named after the "
            f"populations {names}, and include its own"
        )
    return taken


def _joint(spaces: dict[str, Space], dimensions: dict[str, int]) -> Space:
    """The space of a whole row."""
    first, *others = spaces.values()
    if type(first) in (Euclidean, Torus) and all(space == first for space in others):
        return first
    if not all(type(space) in (Euclidean, Box) and not space.absorbs for space in spaces.values()):
        raise InputError(
            f"populations must share a Torus, or each have a reflecting Box or none; got {spaces}"
        )
    boxes = [
        space if isinstance(space, Box) else Box(-math.inf, math.inf) for space in spaces.values()
    ]
    points = (torch.empty(d, dtype=torch.float64) for d in dimensions.values())
    low, high = zip(*map(Box.walls, boxes, points), strict=True)
    return Box(torch.cat(low).tolist(), torch.cat(high).tolist())
