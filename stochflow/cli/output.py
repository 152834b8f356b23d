"""Where a command's files and remarks go."""

import sys
from collections.abc import Sequence
from pathlib import Path

from stochflow.errors import InputError
from stochflow.io.files import require_writable, unused


def output_folder(out: Path | None, source: str, files: Sequence[str]) -> Path:
    """A writable folder that holds none of `files`: `out`, or a new one under `results/`."""
    if out is None:
        out = unused(Path("results", Path(source).stem))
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
