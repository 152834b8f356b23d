"""Where a command's results go: a table on standard output, and files in a folder."""

import itertools
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from stochflow.errors import InputError
from stochflow.files import require_writable


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns of plain text."""
    lines = [[_printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _printable(cell: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def output_folder(out: Path | None, source: str, files: Sequence[str]) -> Path:
    """A writable folder that holds none of `files`: `out`, or a new one under `results/`."""
    if out is None:
        names = (Path(source).stem + f"-{n}" * (n > 1) for n in itertools.count(1))
        out = next(path for name in names if not (path := Path("results", name)).exists())
    for name in files:
        if (out / name).exists():
            raise InputError(
                f"{out / name} exists and will not be overwritten; choose another --out"
            )
    require_writable(out / files[0])
    return out


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    print(text, file=sys.stderr)
