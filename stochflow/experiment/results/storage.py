"""Results as netCDF files. A file has the lowest format version that can hold it."""

import collections
import math
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stochflow.experiment.results.stacking import Part, Stack, Variable, place, stack
from stochflow.io.files import PathLike, read_dataset, write_dataset

FORMAT, VERSION = "stochflow result", 2

# A sweep is padded, which suits other readers, while that stays within this size.
_PADDING_FACTOR, _PADDING_ENTRIES = 4, 2**13
_LONGEST_NAME = 255  # bytes, in the netCDF C library


def write(path: PathLike, result: Part, overwrite: bool) -> None:
    """Store a run or a sweep."""
    import xarray as xr

    variables, header = result
    if isinstance(variables, Stack):
        header = header | {"runs": [_with_layout(part) for part in variables.parts]}
        if _pads_well(variables):
            _add_rows(header["runs"], variables)
        else:
            variables, header = _packed(variables), header | {"packed": True}
    data = xr.Dataset(dict(variables))
    names = map(str, {*data.variables, *data.dims})
    renamed = {name: stored for name in names if (stored := _portable(name)) != name}
    if renamed:
        data = data.rename(renamed)
        header = header | {"names": {stored: name for name, stored in renamed.items()}}
    has_populations = any("populations" in run for run in header.get("runs", [header]))
    version = VERSION if renamed or "packed" in header or has_populations else 1
    write_dataset(path, data, header, kind=FORMAT, version=version, overwrite=overwrite)


def read(path: PathLike) -> Part:
    """What `write` stored, in any version."""
    data, header = read_dataset(path, kind=FORMAT, version=VERSION)
    data = data.rename(header.pop("names", {}))
    variables = {
        str(name): (tuple(map(str, v.dims)), v.values) for name, v in data.variables.items()
    }
    if "axes" not in header:
        return Part(variables, header)
    labels = {name: variables[name][1].tolist() for name in header["axes"]}
    layouts = [run.pop("layout") for run in header["runs"]]
    if header.get("packed"):
        runs = _unpacked(variables, layouts)
    else:
        runs = _unpadded(variables, layouts, tuple(map(len, labels.values())))
    return stack(labels, [Part(*part) for part in zip(runs, header["runs"], strict=True)])


def _portable(name: str) -> str:
    """`name`, or a substitute if the netCDF C library would reject it."""
    normal = unicodedata.normalize("NFC", name)
    starts_well = name[0].isalnum() or name[0] == "_" or not name[0].isascii()
    if starts_well and name == normal and len(name.encode()) <= _LONGEST_NAME:
        return name
    return f"_{normal[:60]}_{zlib.crc32(name.encode()):08x}"


def _with_layout(part: Part) -> dict[str, Any]:
    """A run's provenance, with what it takes to cut its arrays back out."""
    arrays = {
        name: [axes, values.shape, values.dtype.name]
        for name, (axes, values) in part.variables.items()
    }
    return part.provenance | {"layout": {"arrays": arrays, "rows": None}}


def _pads_well(sweep: Stack) -> bool:
    own = sum(values.size for part in sweep.parts for _, values in part.variables.values())
    return sum(map(sweep.padded_size, sweep)) <= _PADDING_FACTOR * own + _PADDING_ENTRIES


def _add_rows(runs: list[dict[str, Any]], sweep: Stack) -> None:
    """Note which times a run has, if it lacks some."""
    for run, part in zip(runs, sweep.parts, strict=True):
        clock = part.variables["time"][1] if "time" in part.variables else sweep.times
        if len(clock) < len(sweep.times):
            run["layout"]["rows"] = np.searchsorted(sweep.times, clock).tolist()


def _unpadded(
    stored: Mapping[str, Variable], layouts: list[dict[str, Any]], shape: tuple[int, ...]
) -> Iterator[dict[str, Variable]]:
    every_row = np.arange(len(stored["time"][1]))
    for index, layout in zip(np.ndindex(shape), layouts, strict=True):
        rows = every_row if layout["rows"] is None else every_row[layout["rows"]]
        variables: dict[str, Variable] = {}
        for name, (own, sizes, dtype) in layout["arrays"].items():
            axes, padded = stored[name]
            if name not in ("time", "replica"):
                axes, padded = axes[len(index) :], np.asarray(padded[index])
            variables[name] = tuple(own), np.asarray(padded[place(axes, own, sizes, rows)], dtype)
        yield variables


def _packed(sweep: Stack) -> dict[str, Variable]:
    """Each variable as the flattened arrays of the runs, end to end."""
    pieces = collections.defaultdict(list)
    for part in sweep.parts:
        for name, (_, values) in part.variables.items():
            pieces[name].append(values.ravel())
    return {name: sweep[name] for name in sweep.labels} | {
        f"packed__{name}": ((f"axis__{name}__packed",), np.concatenate(arrays))
        for name, arrays in pieces.items()
    }


def _unpacked(
    stored: Mapping[str, Variable], layouts: list[dict[str, Any]]
) -> Iterator[dict[str, Variable]]:
    used = collections.Counter[str]()
    for layout in layouts:
        variables: dict[str, Variable] = {}
        for name, (axes, shape, dtype) in layout["arrays"].items():
            first = used[name]
            used[name] += math.prod(shape)
            values = stored[f"packed__{name}"][1][first : used[name]]
            variables[name] = tuple(axes), np.asarray(values.reshape(shape), dtype)
        yield variables
