"""Where a command's files and remarks go."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from stochflow.errors import InputError
from stochflow.io.files import require_writable, unused


def output_folder(out: Path | None, source: str, files: Sequence[str]) -> Path:
    """A writable folder that holds none of `files`: `out`, or a new one under `results/`."""
    if out is None:
        out = _new_folder(Path("results", Path(source).stem))
    for name in files:
        if (out / name).exists():
            raise InputError(
                f"{out / name} exists and will not be overwritten; choose another --out"
            )
    require_writable(out / files[0])
    return out


def _new_folder(stem: Path) -> Path:
    """Making the folder claims it, so commands that start together get one each."""
    require_writable(stem)
    while True:
        with contextlib.suppress(FileExistsError):
            (folder := unused(stem)).mkdir()
            return folder


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    print(text, file=sys.stderr)
