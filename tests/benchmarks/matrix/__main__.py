"""Every component beside its best peer, at every size and through every interface.

    python -m tests.benchmarks.matrix [FAMILY[:COMPONENT]...] [--n N...] [--d D...] [--dtype TYPE]

With `--save FILE`, the cells that were run replace their rows in that CSV file.
"""

import argparse
import importlib
import sys
import time

from tests.benchmarks.matrix import table
from tests.benchmarks.matrix.cells import seconds

FAMILIES = (
    "dynamics",
    "integrators",
    "functionals",
    "kernels",
    "metrics",
    "densities",
    "inverters",
)


def cells(options):
    for choice in options.choices or FAMILIES:
        family, _, wanted = choice.partition(":")
        for name, row in importlib.import_module(f"{__package__}.{family}").ROWS.items():
            for n, d, dtype in row.sizes if wanted in ("", name) else ():
                chosen = zip((n, d, dtype), (options.n, options.d, options.dtype), strict=True)
                if all(not values or value in values for value, values in chosen):
                    yield (family, name, n, d, dtype), row.cell


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("choices", nargs="*")
    parser.add_argument("--n", type=int, nargs="+")
    parser.add_argument("--d", type=int, nargs="+")
    parser.add_argument("--dtype", nargs="+")
    parser.add_argument("--save")
    options, rows = parser.parse_args(), []
    for place, build in cells(options):
        began = time.perf_counter()
        if cell := build(*place[2:]):
            ours, peers = ({k: seconds(side) for k, side in sides.items()} for sides in cell)
            rows.append(table.row(place, ours, peers))
            print(table.line(rows[-1]), f"[{time.perf_counter() - began:.1f} s]", file=sys.stderr)
            if options.save:
                table.update(options.save, rows[-1])
    print(table.summary(rows, "family"))


main()
