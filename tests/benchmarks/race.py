"""Times stochflow and its peers in turn, in one process, and prints the ratios."""

import sys
import time
from typing import NamedTuple


class Race(NamedTuple):
    """`ours` and each of `peers` are `(function, units of work in one call)`."""

    ours: tuple
    peers: dict
    target: float | None = None


def measure(race, rounds=3):
    """The best seconds per unit of work for each side, after a call that compiles."""
    sides = {"stochflow": race.ours, **race.peers}
    best = dict.fromkeys(sides, float("inf"))
    for turn in range(rounds + 1):
        for name, (call, units) in sides.items():
            began = time.perf_counter()
            call()
            if turn:
                best[name] = min(best[name], (time.perf_counter() - began) / units)
            time.sleep(0.02)  # lets the last side's threads stop spinning
    return best


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def report(races, words=None):
    """Run the races whose names contain one of the words, or else of the command's arguments."""
    words = sys.argv[1:] if words is None else words
    print("| Work | stochflow | Peers | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    for name, build in races.items():
        if words and not any(word in name for word in words):
            continue
        race = build()
        times = measure(race)
        ours = times.pop("stochflow")
        peers = ", ".join(f"{peer} {duration(t)}" for peer, t in times.items())
        target = f"{race.target:g}×" if race.target else ""
        ratio = float(f"{min(times.values()) / ours:.3g}")
        print(f"| {name} | {duration(ours)} | {peers} | {ratio:g}× | {target} |", flush=True)
