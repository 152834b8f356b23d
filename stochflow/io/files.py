"""Stored files: netCDF with a format version, written atomically."""

import contextlib
import glob
import io
import itertools
import json
import os
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stochflow.errors import InputError, NameTaken, WriteError

if TYPE_CHECKING:
    import xarray as xr

PathLike = str | os.PathLike[str]


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")


def discard_drafts(path: Path) -> None:
    """Delete the unfinished drafts of `path` that killed processes have left."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.*.part"):
        draft.unlink(missing_ok=True)


def unused(path: Path, suffix: str = "") -> Path:
    """`path` plus `suffix`, or the first of `path-2`, `path-3`, ... that does not exist."""
    names = (f"{path.name}{f'-{n}' * (n > 1)}{suffix}" for n in itertools.count(1))
    return next(fresh for name in names if not os.path.lexists(fresh := path.with_name(name)))


def require_writable(path: PathLike) -> None:
    """Make the folder of `path`, and refuse now if no file can be written there."""
    path = Path(path).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_of(path)
        draft.touch()
        draft.unlink()
    except OSError as error:
        raise WriteError(
            f"cannot write to {path.parent}: {error.strerror}; choose another folder"
        ) from error


@contextlib.contextmanager
def atomic(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """A draft file that takes the place of `path` once it is complete and on disk."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise WriteError(f"{path} is a folder; give the name of a file")
    taken = NameTaken(f"{path} exists; choose another name, or pass overwrite=True")
    if path.exists() and not overwrite:
        raise taken
    require_writable(path)
    draft = _draft_of(path)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if not overwrite:
            path.touch(exist_ok=False)  # of several writers, the system lets only one succeed
        draft.replace(path)
    except FileExistsError:
        raise taken from None
    except OSError as error:
        raise WriteError(
            f"cannot write {path}: {error.strerror}; free some space, or choose another folder"
        ) from error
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
    text = json.dumps(header)
    data = data.assign_attrs(format=kind, format_version=version)
    data = data.assign_attrs(
        provenance=text, checksum=_checksum(data, text), label_checksum=_label_checksum(data)
    )
    content = _as_netcdf(data)
    with atomic(path, overwrite=overwrite) as draft:
        draft.write_bytes(content)


def _as_netcdf(data: "xr.Dataset") -> memoryview:
    """HDF5 crashes the process after a failed write, so it only ever writes to memory."""
    from xarray.backends import H5NetCDFStore

    buffer = io.BytesIO()
    # Beside a Dask client, `to_netcdf` would ask the scheduler to lock the buffer, and fail.
    with H5NetCDFStore.open(buffer, mode="w", lock=False) as store:
        data.dump_to_store(store)
    return buffer.getbuffer()


def _checksum(data: "xr.Dataset", text: str) -> str:
    """Covers the header and every number, which HDF5 does not."""
    total = zlib.crc32(text.encode(errors="surrogatepass"))  # damage may leave no valid text
    for name in sorted(map(str, data.variables)):
        if (values := data[name].values).dtype.kind in "fiub":
            total = zlib.crc32(
                values.ravel().data, zlib.crc32(name.encode(errors="surrogatepass"), total)
            )
    return f"crc32:{total:08x}"


def _label_checksum(data: "xr.Dataset") -> str:
    """Covers what gives the numbers their meaning: names, axes, types, text and attributes."""
    import numpy as np

    def attributes(item: Any) -> list[tuple[str, list[Any]]]:
        return sorted(
            (name, np.ravel(value).tolist())
            for name, value in item.attrs.items()
            if name not in ("provenance", "checksum", "label_checksum")
        )

    parts: list[Any] = [attributes(data)]
    for name in sorted(map(str, data.variables)):
        variable = data.variables[name]
        values = variable.values
        content = values.dtype.name if values.dtype.kind in "fiub" else values.tolist()
        parts.append([name, variable.dims, values.shape, content, attributes(variable)])
    return f"crc32:{zlib.crc32(json.dumps(parts, default=str).encode()):08x}"


def read_dataset(path: PathLike, *, kind: str, version: int) -> tuple["xr.Dataset", dict[str, Any]]:
    """The arrays and header of a file of this `kind`, in a format no newer than `version`."""
    import xarray as xr

    if Path(path).expanduser().is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if not Path(path).expanduser().is_file():
        raise InputError(f"there is no file {path}")
    try:
        with Path(path).expanduser().open("rb") as file:
            data = xr.load_dataset(file, engine="h5netcdf")
        header = json.loads(text := data.attrs.pop("provenance", "{}"))
    except Exception as error:  # HDF5 reports damage through many exception types
        raise InputError(f"{path} is damaged, or is not a {kind} file ({error})") from error
    labels = _label_checksum(data)
    found = data.attrs.pop("format", "netCDF")
    if found != kind:
        raise InputError(f"{path} is a {found} file, not a {kind} file")
    if data.attrs.get("format_version", 0) > version:
        raise InputError(
            f"{path} has format version {data.attrs['format_version']}, and this release reads up "
            f"to {version}; upgrade stochflow"
        )
    # Files from before 0.3.0 have no checksum of their labels.
    same_labels = data.attrs.pop("label_checksum", labels) == labels
    if data.attrs.pop("checksum", None) != _checksum(data, text) or not same_labels:
        raise InputError(f"{path} is damaged, or was edited: its checksum does not match")
    return data, header
