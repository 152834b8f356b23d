"""One column of a CSV file, as times or as timestamps."""

import csv
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stochflow.errors import InputError, unknown

MAX_BYTES = 200_000_000
TITLE_ROWS = 30
"""The header is looked for in this many lines."""

SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "min": 60.0,
    "h": 3600.0,
    "d": 86400.0,
}
SECONDS |= {
    "millisecond": 1e-3,
    "sec": 1.0,
    "second": 1.0,
    "minute": 60.0,
    "hour": 3600.0,
    "day": 86400.0,
}

_CLOCKS = (
    (32_874, 58_440, "d", "a spreadsheet's serial date"),
    (1e9, 2.85e9, "s", "a Unix time"),
    (1e12, 2.85e12, "ms", "a Unix time"),
    (1e15, 2.85e15, "us", "a Unix time"),
    (1e18, 2.85e18, "ns", "a Unix time"),
)
"""The numbers that common clocks show from 1990 or 2001 until 2060, with their unit and name."""
_UNITS = '"ms", "s", "min", "h" or "d"'

_DIGIT_DATE = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d){1,2}")
_DURATION = re.compile(r"\d+(:\d\d){1,2}([.,]\d+)?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_SUMMARY = re.compile(r"(grand |sub)?(total|sum|mean|average)s?:?", re.I)


class Column(NamedTuple):
    """The `cells` of a column and the `rows` that they stand in. `source` names the file."""

    source: str
    rows: list[int]
    cells: list[str]
    separator: str

    def times(self) -> np.ndarray:
        """The cells as numbers that are zero or positive."""
        values = self._numbers()
        for n in np.flatnonzero(values < 0):
            raise self._refusal(n, "is negative, but must be a time; correct or delete the row")
        return values

    def timestamps(self, time_unit: str, unit: str | None = None) -> np.ndarray:
        """The cells in `time_unit`. They are ISO 8601 dates, or numbers that count in `unit`."""
        if not isinstance(unit, str | None):
            raise InputError(f"unit must be {_UNITS}, got {unit!r}")
        if re.match(r"\d{4}-\d\d-\d\d", self.cells[0]):
            return self._dates(time_unit)
        values = self._numbers(", or a date such as 2025-03-01 09:30:00")
        self._require_instants(values)
        if unit is None:
            self._require_own_unit(values, time_unit)
            return values
        if _folded(unit) == _folded(time_unit):
            return values
        if not (given := _seconds(unit)):
            raise InputError(f"unit must be {_UNITS}, got {unit!r}")
        if not (wanted := _seconds(time_unit)):
            raise InputError(
                f"to convert {self.source} from {unit!r}, set the network's time_unit to {_UNITS}"
            )
        return values * (given / wanted)

    def _require_instants(self, values: np.ndarray) -> None:
        """Refuse numbers that would pass for timestamps, but mean something else."""
        if all(map(_DIGIT_DATE.fullmatch, self.cells)):
            raise self._refusal(
                0, "looks like a date without separators; write the dates as 2025-03-01 09:30:00"
            )
        known = values[values != 0]
        if 10 <= len(known) < len(values) and _clock(known):
            raise self._refusal(
                (values == 0).argmax(), "lies decades before the others; correct or delete the row"
            )
        # A log may run backwards or be a little out of order. Gaps jump about as far as they range.
        steps = np.diff(values)
        if (
            min((steps < 0).sum(), (steps > 0).sum()) >= max(2, np.count_nonzero(steps) / 4)
            and values.min() < 0.9 * values.max()
            and np.abs(steps).mean() > np.abs(values - np.median(values)).mean()
        ):
            raise InputError(
                f"the numbers in {self.source} go up and down, as the gaps between arrivals do, "
                "but a trace holds their timestamps; add the gaps up, or write arrival_gaps = "
                "{ samples = ... }. If they are timestamps, sort the rows by them"
            )

    def _require_own_unit(self, values: np.ndarray, time_unit: str) -> None:
        """Refuse numbers that may come from a clock with another unit than the network's."""
        if not (clock := _clock(values)):
            return
        unit, name = clock
        wanted = _seconds(time_unit)
        if wanted == SECONDS[unit] or (not wanted and unit != "d"):
            return
        remedy = f'add unit = "{unit}" beside trace to convert them'
        if time_unit:
            remedy += f', or unit = "{time_unit}" if they do count in that'
        if not wanted:
            remedy = f"set time_unit to {_UNITS}, and {remedy}"
        raise self._refusal(
            0,
            f"looks like {name}, as do the other rows, which would count in "
            f"{'days' if unit == 'd' else unit} and not in {time_unit or 'the unit of the network'}"
            f"; {remedy}",
        )

    def _dates(self, time_unit: str) -> np.ndarray:
        import pandas as pd

        dates = pd.to_datetime(self.cells, format="ISO8601", utc=True, errors="coerce")
        for n in np.flatnonzero(dates.isna()):
            raise self._refusal(n, "is not a date such as 2025-03-01 09:30:00")
        if not (seconds := _seconds(time_unit)):
            raise InputError(f"{self.source} holds dates, so set time_unit to {_UNITS}")
        return (dates - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy() / seconds

    def _numbers(self, alternative: str = "") -> np.ndarray:
        for n, cell in enumerate(self.cells):
            if not _NUMBER.fullmatch(cell):
                if _DURATION.fullmatch(cell):
                    raise self._refusal(
                        n,
                        f"is not a plain number{alternative}; convert the column to numbers in "
                        "the unit of the network (a spreadsheet gives seconds with =A2*86400)",
                    )
                problem = "is not a plain number" + alternative if cell else "is empty"
                raise self._refusal(n, f"{problem}; correct or delete the row")
        self._require_one_reading()
        values = np.array([float(cell.replace(",", ".")) for cell in self.cells])
        for n in np.flatnonzero(np.isinf(values)).tolist():
            raise self._refusal(n, "is too large")
        return values

    def _require_one_reading(self) -> None:
        """1,234 can be a thousand or one. So can 1.234, where semicolons hint at decimal commas."""
        commas, points = ([n for n, cell in enumerate(self.cells) if m in cell] for m in ",.")
        marked = commas or points * (self.separator == ";" and len(points) < len(self.cells))
        if marked and (
            (commas and points) or all(_GROUPED.fullmatch(self.cells[n]) for n in marked)
        ):
            raise self._refusal(
                marked[0],
                "may have a decimal mark or a thousands separator; save the file with commas "
                "between the columns, decimal points and no thousands separators",
            )

    def _refusal(self, n: int | np.integer, problem: str) -> InputError:
        return InputError(f"{self.source}, row {self.rows[n]}: {self.cells[n]!r:.40} {problem}")


def _seconds(unit: str) -> float | None:
    label = unit.strip().lower()
    return SECONDS.get(label) or SECONDS.get(label.removesuffix("s"))


def _clock(values: np.ndarray) -> tuple[str, str] | None:
    """The unit and name of the common clock that could have shown all these numbers."""
    first, last = values.min(), values.max()
    return next(((u, name) for low, high, u, name in _CLOCKS if low <= first <= last <= high), None)


def read(path: str | os.PathLike[str], name: str | None) -> Column:
    """The column under the header `name`. A file with a single column needs no name or header."""
    lines = _lines(Path(path).expanduser())
    start, separator, header = _header(str(path), lines, name)
    index = 0 if name is None else header.index(_folded(name))
    column, reader = (
        Column(str(path), [], [], separator),
        csv.reader(lines[start:], delimiter=separator),
    )
    try:
        for cells in reader:
            if "".join(cells).strip() and not cells[0].startswith("# "):
                _require_data(f"{path}, row {start + reader.line_num}", cells, len(header))
                column.rows.append(start + reader.line_num)
                column.cells.append(cells[index].strip() if index < len(cells) else "")
    except csv.Error as error:
        raise InputError(f"{path}, row {start + reader.line_num}: {error}") from None
    if not column.cells:
        raise InputError(f"{path} has no rows of data")
    return column


def _require_data(where: str, cells: list[str], width: int) -> None:
    if "".join(cells[width:]).strip():
        raise InputError(
            f"{where} has more cells than the header; write numbers with a decimal point and no "
            "thousands separators"
        )
    if _SUMMARY.fullmatch(cells[0].strip()):
        raise InputError(f"{where} is a summary, {cells[0]!r}, and no measurement; delete it")


def _lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        # Other columns may hold text in any encoding.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = file.readlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if lines and "\0" in lines[0]:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8")
    return lines


def _folded(text: str) -> str:
    return " ".join(text.split()).casefold()


def _header(source: str, lines: list[str], name: str | None) -> tuple[int, str, list[str]]:
    """The number of lines before the data, the separator, and the names of the columns."""
    if not isinstance(name, str | None):
        raise InputError(f"column must be the name of a column, got {name!r}")
    candidates = [
        (n, mark, [_folded(cell) for cell in next(csv.reader([line[:100_000]], delimiter=mark))])
        for n, line in enumerate(lines[:TITLE_ROWS], 1)
        if line.strip(" ,;\t\n") and not line.lower().startswith("sep=")
        for mark in sorted(",;\t|", key=line.count, reverse=True)
    ]
    if not candidates:
        raise InputError(f"{source} is empty")
    n, mark, first = candidates[0]
    if name is None:
        if any(first[1:]) and all(map(_NUMBER.fullmatch, first)):
            raise InputError(
                f"{source}, row {n} has several numbers and no header; put one number in each "
                "row, with a decimal point, or add a header and set column"
            )
        if any(first[1:]):
            raise InputError(
                f"{source} has several columns; set column to one of: {', '.join(first)}"
            )
        is_data = re.match(r"[+-]?\.?\d|nan$|inf$", first[0])
        return n - bool(is_data), mark, first[:1]
    for n, mark, header in candidates:
        if header.count(_folded(name)) > 1:
            raise InputError(f"{source} has two columns named {name!r}; rename one")
        if _folded(name) in header:
            return n, mark, header
    raise InputError(f"{source}: {unknown('column', name, first)}")
