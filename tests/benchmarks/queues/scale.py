"""The p99 of networks with 200 stations whose mean services range from 1 to 10,000.

    python -m tests.benchmarks.queues.scale fan|line|wide-line

| `fan` | A gateway sends each job to one single server, so that all have load 0.7 |
| `line` | Every job visits all 200 single servers; the slowest has load 0.7 |
| `wide-line` | The same line at rate 1, with servers for load 0.8, and 220,000 jobs inside |

Services are gamma with SCV 2. The run is a simulation, with the default `rtol` and 30 seconds.
"""

import resource
import sys
import time

import numpy as np

from tests.rbm.network.support import from_tables, gamma, single

MEANS = np.geomspace(1, 10_000, 200).tolist()


def file_of(shape):
    stations = {f"s{k}": {"service": gamma(mean, 2)} for k, mean in enumerate(MEANS)}
    if shape == "fan":
        rates = 0.7 / np.array(MEANS[1:])
        shares = dict(zip(list(stations)[1:], (rates / rates.sum()).tolist(), strict=True))
        stations["s0"] |= {"arrival_rate": rates.sum(), "servers": 20, "routing": shares}
        return {"stations": stations}
    for k, station in enumerate(stations.values()):
        station["routing"] = {f"s{k + 1}": 1} if k < 199 else {}
        station["servers"] = np.ceil(MEANS[k] / 0.8) if shape == "wide-line" else 1
    stations["s0"]["arrival_rate"] = 1 if shape == "wide-line" else 0.7 / MEANS[-1]
    return {"stations": stations}


if __name__ == "__main__":
    single(arrival_rate=0.5, service=1).solve("simulation", rtol=0.5).latency().mean()  # compile
    start = time.process_time()
    solution = from_tables(file_of(sys.argv[1])).solve(budget=30)
    p99 = solution.latency().quantile(0.99)
    print(
        f"p99 {p99} ({float(p99.error / p99.value):.1%}) in {time.process_time() - start:.1f} s, "
        f"{solution.visits:.2g} visits, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB; "
        f"torch imported: {'torch' in sys.modules}"
    )
