"""Stored files: netCDF with a format version, written atomically."""

import contextlib
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stochflow.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

PathLike = str | os.PathLike[str]


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")


def require_writable(path: PathLike) -> None:
    """Make the folder of `path`, and refuse now if no file can be written there."""
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_of(path)
        draft.touch()
        draft.unlink()
    except OSError as error:
        raise InputError(
            f"cannot write to {path.parent}: {error.strerror}; choose another folder"
        ) from error


@contextlib.contextmanager
def atomic(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """A draft file that takes the place of `path` once it is complete and on disk."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or pass overwrite=True")
    require_writable(path)
    draft = _draft_of(path)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_dataset(
    path: PathLike,
    data: "xr.Dataset",
    header: dict[str, Any],
    *,
    kind: str,
    version: int,
    overwrite: bool = False,
) -> None:
    """Store arrays, and a `header` of plain values as the JSON attribute `provenance`."""
    data = data.assign_attrs(format=kind, format_version=version, provenance=json.dumps(header))
    checksums = {
        name: {"fletcher32": True}
        for name, array in data.variables.items()
        if array.ndim and array.size and array.dtype.kind in "fiu"
    }
    with atomic(path, overwrite=overwrite) as draft:
        data.to_netcdf(draft, engine="h5netcdf", encoding=checksums)


def read_dataset(path: PathLike, *, kind: str, version: int) -> tuple["xr.Dataset", dict[str, Any]]:
    """The arrays and header of a file of this `kind`, in a format no newer than `version`."""
    import xarray as xr

    if not Path(path).is_file():
        raise InputError(f"there is no file {path}")
    try:
        data = xr.load_dataset(path, engine="h5netcdf")
        header = json.loads(data.attrs.pop("provenance", "{}"))
    except Exception as error:  # HDF5 reports damage through many exception types
        raise InputError(f"{path} is damaged, or is not a {kind} file ({error})") from error
    found = data.attrs.pop("format", "netCDF")
    if found != kind:
        raise InputError(f"{path} is a {found} file, not a {kind} file")
    if data.attrs["format_version"] > version:
        raise InputError(
            f"{path} has format version {data.attrs['format_version']}, and this release reads up "
            f"to {version}; upgrade stochflow"
        )
    return data, header
