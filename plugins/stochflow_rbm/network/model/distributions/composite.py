"""Mixtures, and the distribution that a number, a table or a foreign object stands for.

The two belong together, since the parts of a mixture are given in any of these ways.
"""

import inspect
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import attrs
import numpy as np
from scipy import special

from stochflow.errors import InputError, unknown
from stochflow.registry import component
from stochflow_rbm.network.model import checks
from stochflow_rbm.network.model.distributions.base import Distribution
from stochflow_rbm.network.model.distributions.families import with_moments
from stochflow_rbm.network.model.distributions.measured import FromScipy, Samples


def distribution(name: str, value: Any) -> Distribution:
    """A number is the mean of an exponential. A dict has a `type`, or `samples`."""
    if isinstance(value, Distribution):
        return value
    if isinstance(value, Mapping):
        with checks.located(name):
            return _from_table(checks.lower_keys(value))
    if hasattr(value, "support") and hasattr(value, "logcdf"):
        with checks.located(name):
            return FromScipy(value)
    if checks.is_list(value):
        raise InputError(f"{name} is a list; write measured times as {{ samples = [...] }}")
    if isinstance(value, str):
        raise InputError(
            f"{name} must be a mean without its unit, or a table such as "
            f'{{ type = "lognormal", p50 = 20, p99 = 200 }} or {{ samples = "times.csv" }}; '
            f"got {value!r}"
        )
    return with_moments(checks.rate(name, value), 1.0)


def _from_table(table: dict[str, Any]) -> Distribution:
    for key, value in table.items():
        if isinstance(value, Mapping) and all(map(str.isdigit, value)) and value:
            raise InputError(f"write {key}.{min(value)} without the dot, as {key}{min(value)}")
    if "type" not in table and "samples" not in table:
        if table.keys() == {"mean", "scv"}:
            return with_moments(checks.rate("mean", table["mean"]), checks.scv("scv", table["scv"]))
        raise InputError(
            'the table needs a type, as in { type = "lognormal", p50 = 20, p99 = 200 }, or '
            f'measured times, as in {{ samples = "times.csv", column = "ms" }}; '
            f"got {', '.join(table)}"
        )
    name = table.pop("type", "samples")
    build = component("distribution", name)
    if build is Samples and isinstance(table.get("samples"), str | os.PathLike):
        build, table["path"] = Samples.read, table.pop("samples")
    parameters = inspect.signature(build).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for key in table.keys() - parameters.keys():
            raise unknown(f"key of a {name} time", key, parameters.keys() - {"path"})
    for key, parameter in parameters.items():
        if (
            parameter.default is parameter.empty
            and parameter.kind is not parameter.VAR_KEYWORD
            and key not in table
        ):
            raise InputError(f"a {name} time needs the key {key}")
    return build(**table)


def _weights(values: Any) -> tuple[float, ...]:
    weights = checks.amounts("weights", values)
    if not weights.any():
        raise InputError("weights must not all be zero")
    return tuple((weights / weights.sum()).tolist())


def _parts(values: Any) -> tuple[Distribution, ...]:
    parts = checks.sequence("parts", values)
    return tuple(distribution(f"part {n}", part) for n, part in enumerate(parts, 1))


@attrs.frozen(slots=False)
class Mixture(Distribution):
    """One of `parts`, with chances in proportion to `weights`."""

    weights: tuple[float, ...] = attrs.field(converter=_weights)
    parts: tuple[Distribution, ...] = attrs.field(converter=_parts)

    def __attrs_post_init__(self) -> None:
        if len(self.weights) != len(self.parts):
            raise InputError(
                f"there are {len(self.weights)} weights for {len(self.parts)} parts; give one each"
            )

    @cached_property
    def _terms(self) -> list[tuple[float, Distribution]]:
        return [(w, part) for w, part in zip(self.weights, self.parts, strict=True) if w]

    @property
    def mean(self) -> float:
        return sum(w * part.mean for w, part in self._terms)

    @property
    def scv(self) -> float:
        mean = self.mean
        variance = sum(w * (p.scv * p.mean**2 + (p.mean - mean) ** 2) for w, p in self._terms)
        return variance and variance / mean**2

    @property
    def least(self) -> float:
        return min(part.least for _, part in self._terms)

    @property
    def atom(self) -> float:
        return sum(w * part.atom for w, part in self._terms if part.least == self.least)

    @property
    def decay(self) -> float:
        jumps = any(part.atom and part.least > self.least for _, part in self._terms)
        return 0.0 if jumps else min(part.decay for _, part in self._terms)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        chosen, times = rng.choice(len(self.parts), size, p=self.weights), np.empty(size)
        for n, part in enumerate(self.parts):
            places = np.flatnonzero(chosen == n)
            times[places] = part.sample(rng, len(places))
        return times

    def tail(self, x: np.ndarray) -> np.ndarray:
        return np.sum([w * part.tail(x) for w, part in self._terms], 0)

    def log_laplace(self, s: np.ndarray) -> np.ndarray:
        return special.log1p(
            sum(
                w * special.expm1(part.log_laplace(s) - s * (part.least - self.least))
                for w, part in self._terms
            )
        )
