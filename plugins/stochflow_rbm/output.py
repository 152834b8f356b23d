"""Estimates as `stochflow rbm` writes them, in JSON and in tables."""

import math
from typing import Any

from stochflow.transforms import Estimate


def number(x: Any) -> float | None:
    """`x` for JSON, which has no infinity."""
    return float(x) if math.isfinite(x) else None


def plain(found: Estimate) -> dict[str, float | None]:
    """One value and its error, for JSON."""
    return {"value": number(found.value), "error": number(found.error)}


def shown(found: Estimate, digits: int) -> str:
    """That many digits of a value that is good to more, and else the value with its error."""
    return f"{float(found):.{digits}g}" if found.meets(0.5 * 10.0**-digits) else str(found)
