"""Draws the run's random numbers inside a kernel. They are those of `numerics.philox`."""

import functools
import math
import operator
from typing import Any, NamedTuple

import torch

from stochflow.compiler.gpu.instructions import F32, I32, Value
from stochflow.compiler.graph import elementary
from stochflow.numerics.philox import philox

Terms = list[tuple[Value, int]]
"""The part of a position that varies: Σ value · coefficient, in 64-bit integers."""


class Row(NamedTuple):
    """The numbers of one stream for one step and replica, with the two words of the `key`."""

    key: tuple[Value, Value]
    identity: int
    step: Value
    replica: Value
    normal: bool
    dtype: torch.dtype

    def number(self, terms: Terms, offset: int) -> Value:
        """The number at a position.

        Numbers come in pairs. Each choice between neighbours is made last, so that the coordinates
        of a particle ask for the same blocks and pairs, which are then computed once.
        """
        pairs, is_odd = _halved(terms)

        def at(place: int) -> Value:
            return self._pair(pairs, place // 2)[place % 2]

        return at(offset) if is_odd is None else is_odd.where(at(offset + 1), at(offset))

    def _pair(self, terms: Terms, offset: int) -> tuple[Value, Value]:
        if self.dtype is not F32:
            return self._doubles(*self._block(terms, offset))
        blocks, is_odd = _halved(terms)

        def at(place: int) -> list[Value]:
            return [word.to(I32) for word in self._block(blocks, place // 2)[2 * (place % 2) :][:2]]

        if is_odd is None:
            return self._singles(*at(offset))
        return self._singles(*map(is_odd.where, at(offset + 1), at(offset)))

    def _block(self, terms: Terms, offset: int) -> tuple[Value, ...]:
        number = _total(terms) + offset if terms else self.step.like(offset)
        key: Any = self.key
        return philox(number, self.replica, self.step, self.identity, *key)

    def _doubles(self, a: Value, b: Value, c: Value, d: Value) -> tuple[Value, Value]:
        u, v = (
            ((x << 20) | (y >> 12) | 0x3FF0000000000000).real() - 1 for x, y in ((a, b), (c, d))
        )
        if self.normal:
            return _box_muller(u + 2.0**-53, v, (d & 2048).differs(0))
        return u + 2.0**-53, v + 2.0**-53

    def _singles(self, a: Value, b: Value) -> tuple[Value, Value]:
        bits = 31 if self.normal else 23
        u, v = (((word >> (32 - bits)) & (2**bits - 1)).to(F32) for word in (a, b))
        if self.normal:
            return _box_muller((u + 0.5) * 2.0**-bits, v * 2.0**-bits, (b & 1).differs(0))
        return (u + 0.5) * 2.0**-bits, (v + 0.5) * 2.0**-bits


def _box_muller(u: Value, v: Value, is_left: Value) -> tuple[Value, Value]:
    radius = (elementary.log_of_normal(u) * -2).apply("sqrt")
    radius = is_left.where(-radius, radius)
    cosine, sine = elementary.half_circle((v - 0.5) * math.pi)
    return radius * cosine, radius * sine


def _total(terms: Terms) -> Value:
    return functools.reduce(operator.add, (value * coefficient for value, coefficient in terms))


def _halved(terms: Terms) -> tuple[Terms, Value | None]:
    """Half the position, rounded down, and where it is odd, unless it never is."""
    if not any(coefficient % 2 for _, coefficient in terms):
        return [(value, coefficient // 2) for value, coefficient in terms], None
    return [(_total(terms) >> 1, 1)], (_total(terms) & 1).differs(0)
