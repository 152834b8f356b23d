"""The matrix's timings as rows of a CSV file, and what they add up to.

`python -m tests.benchmarks.matrix.table FILE` sums up a saved file, and lists the cells that lose.
"""

import collections
import csv
import statistics
import sys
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


def _grouped(rows, *columns):
    groups = collections.defaultdict(list)
    for r in rows:
        groups[tuple(r[column] for column in columns)].append(r)
    return groups.items()


def _mean(rows, interfaces=INTERFACES):
    found = [ratio for r in rows for name, ratio in ratios(r).items() if name in interfaces]
    return f"{float(f'{statistics.geometric_mean(found):.2g}'):g}×" if found else ""


def summary(rows, *columns):
    """The geometric means of the ratios, for each value of the `columns`."""
    header = [*map(str.capitalize, (*columns, "all", *INTERFACES)), "Cells", "Below 1×", "Lowest"]
    lines = [header, ["---"] * len(header)]
    for names, group in _grouped(rows, *columns):
        if found := [ratio for r in group for ratio in ratios(r).values()]:
            means = [_mean(group), *(_mean(group, [name]) for name in INTERFACES)]
            lost = sum(ratio < 1 for ratio in found)
            lines.append([*names, *means, len(found), lost, f"{min(found):.2f}×"])
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def losses(rows):
    """Every size at which some interface loses, worst first."""
    losing = [r for r in rows if min(ratios(r).values(), default=1) < 1]
    return "\n".join(map(line, sorted(losing, key=lambda r: min(ratios(r).values()))))


if __name__ == "__main__":
    saved = read(sys.argv[1])
    print(
        summary(saved, "family"), summary(saved, "family", "component"), losses(saved), sep="\n\n"
    )
