"""pandas and xarray inputs, read by their labels. Neither library is imported here."""

from typing import Any, NamedTuple

import numpy as np

from stochflow.errors import InputError

_USUAL = ("replica", "particle", "coordinate")


def _is_xarray(value: Any) -> bool:
    return hasattr(value, "dims") and hasattr(value, "coords")


def _is_pandas(value: Any) -> bool:
    return hasattr(value, "axes") and hasattr(value, "iloc")


def in_usual_order(value: Any) -> Any:
    """`value`, with any axes that have the names of a result's in that order, and last."""
    if not _is_xarray(value):
        return value
    if value.ndim == 2 and "particle" in value.dims and "replica" not in value.dims:
        return value.transpose("particle", ...)
    return value.transpose(..., *(axis for axis in _USUAL if axis in value.dims))


def _labels(value: Any, axis: int) -> Any:
    if _is_pandas(value):
        return value.axes[axis]
    return value.indexes.get(value.dims[axis]) if _is_xarray(value) else None


def _mismatch(name: str, own: Any, wanted: Any) -> InputError:
    return InputError(
        f"the labels of {name} do not match: {list(own)!s:.80} and {list(wanted)!s:.80}; "
        "align them, or pass .to_numpy() to pair them by position"
    )


def _reordered(name: str, value: Any, axis: int, wanted: Any) -> Any:
    """Labels that have nothing in common say nothing, and leave the order as it is."""
    own = _labels(value, axis)
    if own is None or wanted is None or own.equals(wanted) or not own.isin(wanted).any():
        return value
    if not (
        own.is_unique and wanted.is_unique and len(own) == len(wanted) == own.isin(wanted).sum()
    ):
        raise _mismatch(name, own, wanted)
    order = own.get_indexer(wanted)
    if _is_pandas(value):
        return value.take(order, axis=axis % value.ndim)
    return value.isel({value.dims[axis]: order})


def matched_rows(name: str, values: Any, table: Any) -> Any:
    """`values`, one for each row of `table`, in the order of those rows."""
    if not all(_is_pandas(x) or _is_xarray(x) for x in (values, table)) or not values.ndim:
        return values
    table = in_usual_order(table)
    rows = -min(table.ndim, 2)
    if _is_xarray(values) and _is_xarray(table) and table.ndim:
        if table.dims[rows] not in values.dims and set(values.dims) <= set(table.dims):
            raise InputError(
                f"{name} run along {values.dims}, but the rows of the points along "
                f"{table.dims[rows]!r}; transpose the points to [..., N, d]"
            )
        values = values.transpose(..., *(axis for axis in table.dims if axis in values.dims))
    axis = 0 if _is_pandas(values) else -1
    return _reordered(name, values, axis, _labels(table, rows) if table.ndim else None)


def matched_columns(name: str, table: Any, model: Any) -> Any:
    """`table`, with its coordinates in the order of those of `model`."""
    if not all((_is_pandas(x) or _is_xarray(x)) and x.ndim > 1 for x in (table, model)):
        return table
    table, model = in_usual_order(table), in_usual_order(model)
    if _is_xarray(table) and _is_xarray(model) and model.dims[-1] in table.dims:
        table = table.transpose(..., model.dims[-1])
    return _reordered(name, table, -1, _labels(model, -1))


def column_names(table: Any) -> tuple[str, ...]:
    """The names of a table's coordinates, if it has distinct ones."""
    if not (_is_pandas(table) or _is_xarray(table)) or table.ndim < 2:
        return ()
    labels = _labels(in_usual_order(table), -1)
    return tuple(map(str, labels)) if labels is not None and labels.is_unique else ()


class Columns(NamedTuple):
    """The labels of a table's columns, kept without the table. xarray also names their `axis`."""

    names: tuple[str, ...]
    axis: Any

    @staticmethod
    def of(table: Any) -> "Columns | None":
        """Those of this table, if it has any."""
        if not (_is_pandas(table) or _is_xarray(table)) or table.ndim < 2:
            return None
        table = in_usual_order(table)
        labels, axis = _labels(table, -1), table.dims[-1] if _is_xarray(table) else None
        return Columns(() if labels is None else tuple(map(str, labels)), axis)

    def matched(self, name: str, table: Any) -> Any:
        """`table`, with its columns in this order."""
        if _is_xarray(table) and self.axis in table.dims:
            table = table.transpose(..., self.axis)
        own = Columns.of(table)
        if own is None or own.names == self.names or set(own.names).isdisjoint(self.names):
            return table
        if sorted(own.names) != sorted(self.names) or len(set(own.names)) < len(own.names):
            raise _mismatch(name, own.names, self.names)
        order = [own.names.index(label) for label in self.names]
        return table.take(order, axis=1) if _is_pandas(table) else table.isel({own.axis: order})


def require_same_order(owner: str, *vectors: Any) -> None:
    """Refuse parameters, one entry per coordinate, whose labels come in different orders."""
    given = [x for x in vectors if (_is_pandas(x) or _is_xarray(x)) and x.ndim == 1]
    for vector in given[1:]:
        name = f"the parameters of {owner}"
        if _reordered(name, vector, 0, wanted := _labels(given[0], 0)) is not vector:
            raise InputError(
                f"{name} have the labels {list(wanted)!s:.80} and {list(_labels(vector, 0))!s:.80}"
                "; put them in one order, as in second.loc[first.index]"
            )


def plain_array(value: Any) -> np.ndarray:
    """`value` without its labels. pandas gives objects for nullable or mixed columns of numbers."""
    if _is_pandas(value):
        types = list(value.dtypes) if value.ndim > 1 else [value.dtype]
        if all(dtype.kind in "biuf" for dtype in types):
            return value.astype(float).to_numpy()
    return np.asarray(in_usual_order(value))
