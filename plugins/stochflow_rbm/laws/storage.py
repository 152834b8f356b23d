"""Stationary laws as netCDF files. A file names classes only through the registry."""

from typing import Any

import numpy as np
import xarray as xr

from stochflow.errors import InputError, StochflowError
from stochflow.io.files import PathLike, read_dataset, write_dataset
from stochflow.registry import component, components
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.laws.transform import BARTransform
from stochflow_rbm.model import RBM

KIND, VERSION = "stochflow RBM law", 1


def save(law: StationaryLaw, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the model, the law and its evidence."""
    arrays: dict[str, np.ndarray] = {}
    header = _encode(law, "law", arrays)
    data = xr.Dataset(
        {name: ([f"{name}.axis{n}" for n in range(a.ndim)], a) for name, a in arrays.items()}
    )
    write_dataset(path, data, header, kind=KIND, version=VERSION, overwrite=overwrite)


def load(path: PathLike) -> StationaryLaw:
    """The law that `law.save(path)` wrote."""
    data, header = read_dataset(path, kind=KIND, version=VERSION)
    try:
        return _decode(header, data)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is incomplete ({error!r}); solve and save again") from error


def _registered(kind: str, item: StationaryLaw | BARTransform) -> str:
    if item.name not in components(kind) or component(kind, item.name) is not type(item):
        raise StochflowError(
            f"{type(item).__name__} cannot be saved, because nothing could load it: give the class "
            f"a `name`, and register it under that name as an {kind}"
        )
    return item.name


def _encode(item: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    """`item` as plain values, with its arrays moved to `arrays`."""
    match item:
        case StationaryLaw():
            model = {"mu": item.rbm.mu, "Sigma": item.rbm.Sigma, "R": item.rbm.R}
            parts = {"rbm": model, "method": item.method, "evidence": item.evidence}
            parts["state"] = item.state()
            return {"$law": _registered("rbm-law", item), **_encode(parts, key, arrays)}
        case BARTransform():
            name = _registered("rbm-transform", item)
            return {"$transform": name, "arrays": _encode(item.arrays(), key, arrays)}
        case np.ndarray():
            arrays[key] = item
            return {"$array": key}
        case dict():
            return {name: _encode(part, f"{key}.{name}", arrays) for name, part in item.items()}
        case list() | tuple():
            return [_encode(part, f"{key}.{n}", arrays) for n, part in enumerate(item)]
        case np.generic():
            return item.item()
    return item


def _decode(item: Any, data: xr.Dataset) -> Any:
    match item:
        case {"$law": name}:
            rbm, state = RBM(**_decode(item["rbm"], data)), _decode(item["state"], data)
            return component("rbm-law", name).from_state(
                rbm, item["method"], item["evidence"], state
            )
        case {"$transform": name}:
            return component("rbm-transform", name).from_arrays(_decode(item["arrays"], data))
        case {"$array": key}:
            return data[key].to_numpy()
        case dict():
            return {name: _decode(part, data) for name, part in item.items()}
        case list():
            return [_decode(part, data) for part in item]
    return item
