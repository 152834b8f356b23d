"""A kernel's formula multiplied out, into terms c · monomial · exp(polynomial).

The variables are the coordinates of z = x − y and then those of y. Complex exponents stand for
sines and cosines. On the line, z is taken to be positive, so that |z| and √z² are polynomials too.
"""

import cmath
import operator
from collections.abc import Callable
from typing import NamedTuple

Monomial = tuple[int, ...]
Exponent = frozenset[tuple[Monomial, complex]]

_MAX_TERMS = 512
_ROUNDING = 1e-14  # what is left of two terms that cancel


class TooGeneral(Exception):
    """The formula has no expansion."""


class Term(NamedTuple):
    """The powers of the variables, and the exponent's own terms, of which none is constant."""

    powers: Monomial
    exponent: Exponent = frozenset()


class Expansion:
    """Σ coefficient · term, times the square root of the `radicand` if there is one."""

    def __init__(
        self, size: int, terms: dict[Term, complex], radicand: "Expansion | None" = None
    ) -> None:
        if len(terms) > _MAX_TERMS or not all(map(cmath.isfinite, terms.values())):
            raise TooGeneral
        self.size, self.radicand = size, radicand
        self.terms = {term: c for term, c in terms.items() if c}

    def number(self, value: complex) -> "Expansion":
        """A constant, in the same variables."""
        return Expansion(self.size, {Term((0,) * self.size): value})

    @property
    def plain(self) -> dict[Term, complex]:
        """The terms, if there is no root."""
        if self.radicand is not None:
            raise TooGeneral
        return self.terms

    @property
    def is_stationary(self) -> bool:
        """Whether it depends on x − y alone."""
        monomials = [m for t in self.terms for m in (t.powers, *(m for m, _ in t.exponent))]
        inner = self.radicand is None or self.radicand.is_stationary
        return inner and not any(any(m[self.size // 2 :]) for m in monomials)

    def __add__(self, other: "Expansion") -> "Expansion":
        return Expansion(self.size, _collected([*self.plain.items(), *other.plain.items()]))

    def __sub__(self, other: "Expansion") -> "Expansion":
        return self + other * other.number(-1)

    def __mul__(self, other: "Expansion") -> "Expansion":
        if len(self.terms) * len(other.terms) > 8 * _MAX_TERMS:
            raise TooGeneral
        products = [
            (_product(s, t), a * b) for s, a in self.terms.items() for t, b in other.terms.items()
        ]
        first, second = self.radicand, other.radicand
        if first is None or second is None:
            return Expansion(self.size, _collected(products), first or second)
        if first.terms != second.terms:
            raise TooGeneral
        return Expansion(self.size, _collected(products)) * first

    def __truediv__(self, other: "Expansion") -> "Expansion":
        term, c = other._single()
        if any(term.powers):
            raise TooGeneral
        inverse = Term(term.powers, frozenset((m, -a) for m, a in term.exponent))
        return self * Expansion(self.size, {inverse: 1 / c})

    def _single(self) -> tuple[Term, complex]:
        if len(self.plain) != 1:
            raise TooGeneral
        return next(iter(self.plain.items()))

    def sign(self) -> int:
        """The sign that it has wherever x ≠ y."""
        if not self.plain:
            return 0
        (powers, exponent), c = self._single()
        variables = powers[1:] if self.size == 2 else powers
        if any(variables) or c.imag or any(a.imag for _, a in exponent):
            raise TooGeneral
        return 1 if c.real > 0 else -1

    def sqrt(self) -> "Expansion":
        """The root, which stays a radicand unless it is that of an even power."""
        if self.size > 2 and any(any(term.powers) for term in self.plain):
            return Expansion(self.size, self.number(1).terms, self)
        (powers, exponent), c = self._single()
        if exponent or self.sign() < 0 or powers[0] % 2:
            raise TooGeneral
        return Expansion(self.size, {Term((powers[0] // 2, *powers[1:])): c.real**0.5})

    def exp(self, factor: complex = 1) -> "Expansion":
        """exp(factor · self), for a polynomial."""
        exponent = {powers: factor * c for (powers, inner), c in self.plain.items() if not inner}
        if len(exponent) < len(self.terms):
            raise TooGeneral
        one = (0,) * self.size
        if abs((constant := exponent.pop(one, 0j)).real) > 300:
            raise TooGeneral
        return Expansion(self.size, {Term(one, frozenset(exponent.items())): cmath.exp(constant)})


def _collected(terms: list) -> dict:
    """The sum of the coefficients for each key, without those that cancel."""
    totals, sizes = {}, {}  # type: ignore[var-annotated]
    for key, c in terms:
        totals[key], sizes[key] = totals.get(key, 0j) + c, sizes.get(key, 0.0) + abs(c)
    return {key: c for key, c in totals.items() if not abs(c) <= _ROUNDING * sizes[key] < 1e300}


def _product(s: Term, t: Term) -> Term:
    exponent = _collected([*s.exponent, *t.exponent])
    return Term(tuple(map(operator.add, s.powers, t.powers)), frozenset(exponent.items()))


def _comparison(holds: Callable[[int, int], bool]) -> Callable[..., Expansion]:
    return lambda a, b: a.number(holds((a - b).sign(), 0))


RULES: dict[str, Callable[..., Expansion]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "sqrt": Expansion.sqrt,
    "exp": Expansion.exp,
    "cos": lambda a: (a.exp(1j) + a.exp(-1j)) * a.number(0.5),
    "sin": lambda a: (a.exp(1j) - a.exp(-1j)) * a.number(-0.5j),
    "abs": lambda a: a * a.number(a.sign()),
    "select": lambda condition, yes, no: yes if condition.terms else no,
    **{op: _comparison(getattr(operator, op)) for op in ("lt", "le", "eq", "ne")},
}
"""The expansion of a graph's node, from those of its arguments."""
