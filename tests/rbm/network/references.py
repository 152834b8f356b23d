"""Generated networks with known answers, from Markov chains and from formulas.

Nothing here uses stochflow. Each family takes a random generator, and returns the tables of a
network file and the true value of some calls on its solution.
"""

import itertools
import math

import numpy as np
from scipy import integrate, linalg, optimize, sparse, special, stats
from scipy.sparse.linalg import spsolve


def chain(start, moves):
    """The reachable states, and the generator. `moves` yields the next states with their rates."""
    index, states, entries = {start: 0}, [start], []
    for i, state in enumerate(states):
        for target, rate in moves(state):
            if rate > 0:
                if target not in index:
                    index[target] = len(states)
                    states.append(target)
                entries += [(rate, i, index[target]), (-rate, i, i)]
    rates, rows, columns = zip(*entries, strict=True)
    return states, sparse.csr_array((rates, (rows, columns)), (len(states),) * 2)


def expectation(start, moves):
    """The function that averages a function of the state over the stationary law."""
    states, generator = chain(start, moves)
    law = np.r_[1, spsolve(generator[1:, 1:].T.tocsc(), -generator[[0], 1:].toarray()[0])]
    return lambda function: law @ [function(state) for state in states] / law.sum()


def tandem(rng):
    """Three small stations that reject or block, with patience, and bursts or closed users."""
    servers, means = rng.integers(1, 4, 3).tolist(), rng.uniform(0.5, 1.3, 3)
    means, room = (means * servers).tolist(), (servers + rng.integers(0, 4, 3)).tolist()
    blocks = [False, *(rng.random(2) < 0.6)]
    patience = [float(rng.uniform(1, 5)) if rng.random() < 0.3 else math.inf for _ in servers]
    users, think = int(rng.integers(3, 9)) * (rng.random() < 0.4), float(rng.uniform(2, 6))
    rates, spells = [0.4, 1.5], rng.uniform(3, 20, 2).tolist()

    def arrivals(state):
        return (users - sum(state[1])) / think if users else rates[state[0]]

    def freed(present, held, k):
        """A job has left station k, so those that are blocked before it move up."""
        present[k] -= 1
        if k and held[k - 1]:
            held[k - 1], present[k] = held[k - 1] - 1, present[k] + 1
            freed(present, held, k - 1)

    def after(state, k, served):
        present, held = list(state[1]), list(state[2])
        if served and k < 2 and present[k + 1] == room[k + 1] and blocks[k + 1]:
            held[k] += 1
        else:
            if served and k < 2:
                present[k + 1] = min(present[k + 1] + 1, room[k + 1])
            freed(present, held, k)
        return state[0], tuple(present), tuple(held)

    def moves(state):
        phase, present, held = state
        yield (1 - phase, present, held), (not users) / spells[phase]
        yield (phase, (min(present[0] + 1, room[0]), *present[1:]), held), arrivals(state)
        for k, n in enumerate(present):
            yield after(state, k, True), (min(n, servers[k]) - held[k]) / means[k]
            yield after(state, k, False), max(n - servers[k], 0) / patience[k]

    mean = expectation((0, (0, 0, 0), (0, 0, 0)), moves)
    done = mean(lambda state: min(state[1][2], servers[2]) / means[2])
    answers = {"throughput()": done, "lost()": 1 - done / mean(arrivals)}
    answers |= {f"mean_present()[{k}]": mean(lambda state: state[1][k]) for k in range(3)}
    if all(blocks[1:]) and min(patience) == math.inf:
        answers["latency().mean()"] = mean(lambda state: sum(state[1])) / done
    stations = {
        f"s{k}": {
            "servers": servers[k],
            "service": means[k],
            "capacity": room[k],
            "patience": patience[k],
            "when_full": "block" if blocks[k] else "reject",
            "routing": {f"s{k + 1}": 1} if k < 2 else {},
        }
        for k in range(3)
    }
    if users:
        file = {"users": {"u": {"count": users, "think": think, "enter": "s0"}}}
    else:
        stations["s0"]["arrival_rate"], file = {"rates": rates, "mean_durations": spells}, {}
    return file | {"stations": stations}, {c: v for c, v in answers.items() if v > 1e-12}


def two_classes(rng, discipline=None):
    """A finite station with two priorities. It has patience, or servers that fail."""
    discipline = discipline or str(rng.choice(["priority", "preemptive", "sharing"]))
    c, means = int(rng.integers(1, 4)), rng.uniform(0.5, 2, 2)
    room, rates = c + int(rng.integers(2, 8)), rng.uniform(0.25, 0.55, 2) * c / means
    failure, repair, patience = rng.uniform([10, 1, 2], [40, 5, 8]).tolist()

    def changed(counts, i, by):
        return tuple(n + by * (j == i) for j, n in enumerate(counts))

    def working(state):
        (high, low), other = state
        if discipline == "priority":
            return other
        if discipline == "sharing":
            return np.array([high, low]) * min(1, (c - other) / max(high + low, 1))
        return min(high, c - other), min(low, max(c - other - high, 0))

    def filled(present, serving):
        """Without preemption, a free server takes the waiting job of the highest priority."""
        for i in 0, 1:
            serving = changed(serving, i, min(present[i] - serving[i], c - sum(serving)))
        return present, serving

    def moves(state):
        present, other = state
        for i in 0, 1:
            more, fewer = changed(present, i, 1), changed(present, i, -1)
            enters, ends = rates[i] * (sum(present) < room), working(state)[i] / means[i]
            if discipline == "priority":
                yield filled(more, other), enters
                yield filled(fewer, changed(other, i, -1)), ends
                yield (fewer, other), (present[i] - other[i]) / patience
            else:
                yield (more, other), enters
                yield (fewer, other), ends
        if discipline != "priority":
            yield (present, other + 1), sum(working(state)) / failure
            yield (present, other - 1), other / repair

    mean, answers = expectation(((0, 0), (0, 0) if discipline == "priority" else 0), moves), {}
    for i, name in enumerate("ab"):
        done = mean(lambda state: working(state)[i] / means[i])
        answers[f"lost('{name}')"] = 1 - done / rates[i]
        if discipline != "priority":
            answers[f"latency('{name}').mean()"] = mean(lambda state: state[0][i]) / done
    answers["mean_present()[0]"] = mean(lambda state: sum(state[0]))
    station = {"servers": c, "capacity": room, "discipline": discipline}
    station |= (
        {"patience": patience}
        if discipline == "priority"
        else {"time_to_failure": failure, "time_to_repair": repair}
    )
    routes = {
        name: {
            "arrival_rate": float(rates[i]),
            "stations": ["s"],
            "service": float(means[i]),
            "priority": i + 1,
        }
        for i, name in enumerate("ab")
    }
    return {"stations": {"s": station}, "routes": routes}, answers


def day(rng):
    """Arrivals and shifts that follow a cycle, with patience: the periodic forward equation."""
    every, patience, room = float(rng.uniform(3, 12)), float(rng.uniform(1, 4)), 14
    shifts = rng.integers(1, 6, 3).tolist()
    rates = (rng.uniform(0.6, 1.3, 3) * shifts).tolist()
    states = [(busy, queue) for busy in range(6) for queue in range(room + 1 - busy)]

    def filled(busy, queue, servers):
        taken = min(queue, max(servers - busy, 0))
        return states.index((busy + taken, queue - taken))

    steps, losses = [], []
    for rate, servers in zip(rates, shifts, strict=True):
        generator, shift = np.zeros((2, len(states), len(states)))
        for i, (busy, queue) in enumerate(states):
            shift[i, filled(busy, queue, servers)] = 1
            changes = (
                (busy, queue + 1, rate * (busy + queue < room)),
                (busy - 1, queue, busy),
                (busy, queue - 1, queue / patience),
            )
            for *target, speed in (change for change in changes if change[2]):
                generator[i, [filled(*target, servers), i]] += speed, -speed
        values = [[rate * (b + q == room) + q / patience, b + q] for b, q in states]
        whole = linalg.expm(
            every * np.block([[generator, np.array(values)], [np.zeros((2, len(states) + 2))]])
        )
        steps.append(shift @ whole[:-2, :-2])
        losses.append(shift @ whole[:-2, -2:])
    law, sums = np.linalg.matrix_power(np.linalg.multi_dot(steps), 200)[0], 0
    for step, loss in zip(steps, losses, strict=True):
        law, sums = law @ step, sums + law @ loss
    station = {
        "arrival_rate": {"every": every, "values": rates},
        "servers": {"every": every, "values": shifts},
    }
    station |= {"service": 1, "patience": patience, "capacity": room}
    return {"stations": {"s": station}}, {
        "lost()": sums[0] / (every * sum(rates)),
        "mean_present()[0]": sums[1] / (3 * every),
    }


def heavy(rng, mean):
    """The table of a heavy-tailed time of this mean, and the same law in SciPy."""
    kind = str(rng.choice(["lognormal", "weibull", "pareto"]))
    scv = float(rng.choice([0.2, 0.5, 1.5] if kind == "pareto" else [2, 4, 8]))
    if kind == "lognormal":
        law = stats.lognorm(math.sqrt(math.log1p(scv)), scale=mean / math.sqrt(1 + scv))
    elif kind == "pareto":
        alpha = 1 + math.sqrt(1 + 1 / scv)
        law = stats.pareto(alpha, scale=mean * (alpha - 1) / alpha)
    else:
        k = optimize.brentq(
            lambda k: special.gamma(1 + 2 / k) / special.gamma(1 + 1 / k) ** 2 - 1 - scv, 0.1, 9
        )
        law = stats.weibull_min(k, scale=mean / special.gamma(1 + 1 / k))
    return {"type": kind, "mean": float(mean), "scv": scv}, law


def square(law):
    return law.var() + law.mean() ** 2


def cobham(rng):
    """One server with two heavy-tailed classes: in order with breakdowns, or by priority."""
    discipline, (low, high) = (
        str(rng.choice(["fcfs", "priority", "preemptive"])),
        rng.uniform(0.15, 0.35, 2),
    )
    (first, a), (second, b) = heavy(rng, 1.0), heavy(rng, 3.0)
    station, rates = {"discipline": discipline}, np.array([high, low / 3])
    means, squares = np.array([1.0, 3.0]), np.array([square(a), square(b)])
    if discipline != "preemptive":
        station["time_to_repair"], repair = heavy(rng, 5.0)
        station["time_to_failure"] = 50
        means, squares = 1.1 * means, 1.1**2 * squares + means / 50 * square(repair)
    loads, residuals = rates * means, rates * squares / 2
    waits = np.array([residuals.sum(), residuals.sum()]) / (1 - loads.sum())
    if discipline != "fcfs":
        waits = np.array(
            [residuals[0] if discipline == "preemptive" else residuals.sum(), waits[1]]
        ) / (1 - loads[0])
    stays = waits + means / [1, 1 - loads[0] * (discipline == "preemptive")]
    routes = {
        name: {"arrival_rate": float(rate), "stations": ["s"], "service": table, "priority": n}
        for n, (name, rate, table) in enumerate(zip("ab", rates, (first, second), strict=True), 1)
    }
    answers = {
        "latency('a').mean()": stays[0],
        "latency('b').mean()": stays[1],
        "wait('s', 'b').mean()": waits[1],
    }
    return {"stations": {"s": station}, "routes": routes}, answers | {
        "wait('s', 'b').tail(0)": loads.sum()
    }


def closed_sharing(rng):
    """Users, a shared processor and a disk, with heavy tails: mean value analysis."""
    users, again = int(rng.integers(3, 30)), float(rng.uniform(0.3, 0.8))
    demands = np.array([1, again]) / (1 - again) * (means := rng.uniform(0.5, 1.5, 2))
    think, queues = float(users * demands.max() * rng.uniform(0.6, 1.5)), np.zeros(2)
    for n in range(1, users + 1):
        stays = demands * (1 + queues)
        queues = (rate := n / (think + stays.sum())) * stays
    stations = {
        "cpu": {
            "discipline": "sharing",
            "service": heavy(rng, means[0])[0],
            "routing": {"disk": again},
        },
        "disk": {"service": float(means[1]), "routing": {"cpu": 1}},
    }
    file = {
        "stations": stations,
        "users": {"u": {"count": users, "think": heavy(rng, think)[0], "enter": "cpu"}},
    }
    return file, {
        "throughput()": rate,
        "latency().mean()": stays.sum(),
        "mean_present()[1]": queues[1],
    }


def erlang_loss(rng):
    """Threads with no queue, each held for its own service and a call: Erlang B."""
    servers = int(rng.integers(2, 20))
    busy, lost = servers * float(rng.uniform(0.7, 1.2)), 1.0
    for n in range(1, servers + 1):
        lost = busy * lost / (n + busy * lost)
    table, law = heavy(rng, 0.7)
    api = {
        "arrival_rate": busy,
        "servers": servers,
        "capacity": servers,
        "service": {"type": "constant", "value": 0.3},
        "calls": ["db"],
    }
    answers = {
        "lost()": lost,
        "latency().mean()": 1.0,
        "latency().quantile(0.99)": 0.3 + law.ppf(0.99),
    }
    return {"stations": {"api": api, "db": {"servers": math.inf, "service": table}}}, answers


def retries(rng):
    """One thread makes a call with a timeout and retries: M/G/1, with a sum of cut-off times."""
    table, law = heavy(rng, 1.0)
    timeout, count, rate = (
        float(law.ppf(rng.uniform(0.6, 0.9))),
        int(rng.integers(3)),
        float(rng.uniform(0.2, 0.4)),
    )
    late = law.sf(timeout)
    first, second = (law.expect(lambda x: x**n, ub=timeout) for n in (1, 2))
    lost, tries, longest = late ** (count + 1), np.arange(count + 1), (count + 1) * timeout
    served = late**tries @ (first + tries * timeout * (1 - late))
    squares = late**tries @ (
        second + 2 * tries * timeout * first + (tries * timeout) ** 2 * (1 - late)
    )
    wait = rate * (squares + lost * longest**2) / (2 * (1 - rate * (served + lost * longest)))
    api = {
        "arrival_rate": rate,
        "service": 0,
        "calls": [{"station": "db", "timeout": timeout, "retries": count}],
    }
    answers = {
        "lost()": lost,
        "wait('api').mean()": wait,
        "latency().mean()": wait + served / (1 - lost),
    }
    answers["mean_present()[1]"] = rate * (late**tries).sum()  # Tries that timed out go on.
    return {"stations": {"api": api, "db": {"servers": math.inf, "service": table}}}, answers


def fan_out(rng):
    """Calls in parallel to stations without queues: the largest of heavy-tailed times."""
    tables, laws = zip(
        *(heavy(rng, rng.uniform(0.5, 2)) for _ in range(rng.integers(2, 6))), strict=True
    )

    def tail(t):
        return -math.expm1(sum(law.logcdf(t) for law in laws))

    stations = {f"s{k}": {"servers": math.inf, "service": table} for k, table in enumerate(tables)}
    api = {
        "arrival_gaps": heavy(rng, 1.0)[0],
        "servers": math.inf,
        "service": 0,
        "calls": [{"parallel": list(stations)}],
    }
    answers = {
        f"latency().quantile({q})": optimize.brentq(lambda t: tail(t) - 1 + q, 1e-9, 1e6)
        for q in (0.5, 0.99)
    }
    pieces = itertools.pairwise([0, *np.geomspace(0.1, 1e9, 21)])
    answers["latency().mean()"] = sum(integrate.quad(tail, *piece)[0] for piece in pieces)
    return {"stations": {"api": api, **stations}}, answers


def heavy_gaps(rng):
    """GI/M/1: the latency is exponential with rate 1 − σ, where σ = E exp(−(1 − σ) gap)."""
    table, law = heavy(rng, 1 / rng.uniform(0.3, 0.8))

    def excess(rate):
        return (
            integrate.quad(lambda u: math.exp(-rate * law.ppf(u)), 0, 1, epsabs=1e-7)[0] - 1 + rate
        )

    rate = optimize.brentq(excess, 1e-3, 1, xtol=1e-7)
    answers = {
        "latency().mean()": 1 / rate,
        "latency().quantile(0.99)": math.log(100) / rate,
        "wait('s').tail(0)": 1 - rate,
    }
    return {"stations": {"s": {"arrival_gaps": table, "service": 1}}}, answers


FAMILIES = (
    tandem,
    two_classes,
    day,
    cobham,
    closed_sharing,
    erlang_loss,
    retries,
    fan_out,
    heavy_gaps,
)
