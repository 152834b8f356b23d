"""Checks that the labelled tables of an experiment list their coordinates in one order."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from stochflow.errors import InputError
from stochflow.laws import Measure


def require_one_order(*components: Any) -> None:
    """A run's particles have no labels, so it would pair the columns of tables by position."""
    orders: dict[frozenset[str], tuple[str, ...]] = {}
    for labels in _labels_within(components, set()):
        first = orders.setdefault(frozenset(labels), labels)
        if labels != first:
            raise InputError(
                f"the tables of this experiment have the columns {list(first)!s:.80} and "
                f"{list(labels)!s:.80}; put them in one order, as in table[start.columns]"
            )


def _labels_within(item: Any, seen: set[int]) -> Iterator[tuple[str, ...]]:
    if id(item) in seen:
        return
    seen.add(id(item))
    parts: Any = ()
    if isinstance(item, Measure) and item.labels:
        yield item.labels
    elif isinstance(item, Mapping):
        parts = item.values()
    elif isinstance(item, list | tuple):
        parts = item
    elif attrs.has(type(item)):
        parts = [getattr(item, field.name, None) for field in attrs.fields(type(item))]
    for part in parts:
        yield from _labels_within(part, seen)
