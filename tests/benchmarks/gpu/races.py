"""Times each row in a process of its own. All compile at once, and then take turns on the card."""

import multiprocessing
import time
import traceback

import numpy as np
import torch

import stochflow as sf
from tests.benchmarks.gpu.models import ROWS
from tests.benchmarks.race import duration

PEER_SECONDS = 2.0
"""Our run has as many steps as the fastest peer takes in this time."""

LIBRARIES = ("lax.scan", "diffrax", "torch.compile")


def seconds(work, *arguments):
    torch.cuda.synchronize()
    began = time.perf_counter()
    work(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - began


def pace(peer, least):
    """The time of one step, over at least so many seconds."""
    once = seconds(peer.solve, peer.unit)
    if once >= least:
        return once / peer.unit
    steps = peer.unit * int(least / once + 1)
    return seconds(peer.solve, steps) / steps


def experiment(model, dtype, steps):
    options = {"dt": model.dt, "steps": steps, "seed": 0, "dtype": dtype, "device": "cuda"}
    return sf.Experiment(model.dynamics, model.start, **options)


def compiled_peers(model, dtype):
    from tests.benchmarks.gpu import peers

    few = model._replace(start=model.start[:512])
    with torch.no_grad():
        expected = model.dynamics.drift(0.0, sf.Measure(few.start)).numpy()
    for form in model.forms:
        drift, x = peers.prepared(few, form, peers.jnp, "float64")
        found = drift(x).T if form[1] else drift(x)
        assert np.allclose(found, expected, rtol=1e-7, atol=1e-7 * abs(expected).max())
    ready = [build() for build in peers.builders(model, dtype)]
    for peer in ready:
        peer.solve(peer.unit)
    return ready


def row(name, dtype, model, ready):
    paces = [(pace(peer, 0.03), peer) for peer in ready]
    best = [
        min((x for x in paces if x[1].name == library), key=lambda x: x[0]) for library in LIBRARIES
    ]
    theirs = [min(first, pace(peer, 0.2)) for first, peer in best]
    steps = round(PEER_SECONDS / min(theirs))
    own = min(seconds(experiment(model, dtype, steps).run) for _ in range(2)) / steps
    ratio, goal = min(theirs) / own, ROWS[name][1]
    verdict = f"{ratio:.1f}×" if ratio >= goal else f"**{ratio:.1f}×**"
    cells = [name, dtype, *map(duration, (own, *theirs)), verdict, f"{goal:g}×"]
    return f"| {' | '.join(cells)} |"


def _race(name, dtype, everyone, turn, lines):
    try:
        try:
            model = ROWS[name][0]()
            ready = compiled_peers(model, dtype)
            assert "on the GPU" in experiment(model, dtype, 8).run().routes["step"]
        finally:
            everyone.wait()
        with turn:
            lines.put(((name, dtype), row(name, dtype, model, ready)))
    except Exception:  # one row's failure should not cost the others
        lines.put(((name, dtype), f"{name}, {dtype}:\n{traceback.format_exc(-4)}"))


def report(words):
    cells = [(name, dtype) for name in ROWS for dtype in ("float32", "float64")]
    cells = [cell for cell in cells if not words or any(word in " ".join(cell) for word in words)]
    spawn = multiprocessing.get_context("spawn")
    shared = spawn.Barrier(len(cells)), spawn.Lock(), (lines := spawn.Queue())
    workers = [spawn.Process(target=_race, args=(*cell, *shared)) for cell in cells]
    for worker in workers:
        worker.start()
    found = dict(lines.get() for _ in cells)
    for worker in workers:
        worker.join()
    print(f"| Work | dtype | stochflow | {' | '.join(LIBRARIES)} | Ratio | Goal |\n{'| --- ' * 8}|")
    print(*(found[cell] for cell in cells), sep="\n", flush=True)
