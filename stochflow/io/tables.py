"""Tables of plain text."""

from collections.abc import Iterable, Sequence
from unicodedata import combining, east_asian_width


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns of plain text."""
    lines = [[_printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(_padded, line, widths)).rstrip() for line in lines)


def _width(text: str) -> int:
    """Chinese and Japanese characters take two columns, and accents none."""
    return sum(1 + (east_asian_width(c) in "WF") for c in text if not combining(c))


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _printable(cell: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))
