"""The matrix's timings as rows of a CSV file, and what they add up to."""

import csv
import itertools
import statistics
from pathlib import Path

from tests.benchmarks.matrix.cells import INTERFACES
from tests.benchmarks.race import duration

PLACE = ("family", "component", "N", "d", "dtype")
COLUMNS = (*PLACE, *INTERFACES, "peer", "peer's time")


def row(place, ours, peers):
    """One size of one component, with times in seconds. The peer is the fastest one."""
    peer = min(peers, key=peers.get, default="")
    times = {name: f"{t:.3g}" for name, t in {**ours, "peer's time": peers.get(peer)}.items() if t}
    where = dict(zip(PLACE, map(str, place), strict=True))
    return dict.fromkeys(COLUMNS, "") | where | times | {"peer": peer}


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def update(path, new):
    old = read(path) if Path(path).exists() else []
    rows = {tuple(r[column] for column in PLACE): r for r in [*old, new]}
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())


def ratios(row):
    """The peer's time over ours, for each interface."""
    timed = [name for name in INTERFACES if row[name] and row["peer"]]
    return {name: float(row["peer's time"]) / float(row[name]) for name in timed}


def line(row):
    found = ratios(row)
    ours = [
        f"{name} {duration(float(row[name]))}" + (f" ({found[name]:.2f}×)" if found else "")
        for name in INTERFACES
        if row[name]
    ]
    peer = [f"{row['peer']} {duration(float(row[COLUMNS[-1]]))}"] if found else []
    return f"{' '.join(row[column] for column in PLACE[1:])}: {', '.join(ours + peer)}"


def summary(rows):
    """The ratios of each family."""
    lines = ["| Family | Cells | Geometric mean | Below 1× | Lowest |", "| --- " * 5 + "|"]
    for family, group in itertools.groupby(rows, lambda r: r["family"]):
        if found := [ratio for r in group for ratio in ratios(r).values()]:
            mean, lost = statistics.geometric_mean(found), sum(ratio < 1 for ratio in found)
            lines.append(f"| {family} | {len(found)} | {mean:.1f}× | {lost} | {min(found):.2g}× |")
    return "\n".join(lines)
