import math
import pickle

import numpy as np
import pytest
from scipy import stats

from stochflow.errors import AccuracyWarning, StochflowError
from stochflow_rbm.network import Network, Route
from stochflow_rbm.network.solvers.simulation import Simulation
from stochflow_rbm.network.solvers.simulation.batches import Batches
from tests.rbm.network.support import (
    AMPLE,
    erlang_c,
    from_tables,
    gamma,
    gm1,
    gm1_decay,
    series,
    single,
)


@pytest.mark.parametrize(("load", "scv"), [(0.3, 2), (0.6, 0), (0.8, 0.5)])
def test_the_latency_of_gm1_is_found_to_the_default_tolerance(load, scv):
    decay, solution = gm1_decay(load, scv), gm1(load, scv).solve(**AMPLE)
    latency = solution.latency()
    for found, truth in [
        (latency.mean(), 1 / decay),
        (latency.quantile(0.99), math.log(100) / decay),
        (solution.mean_present()[0], load / decay),
    ]:
        assert found.covers(truth) and found.meets(0.02)


def test_the_error_bars_of_short_runs_cover_the_truth_and_are_not_idle():
    network, decay = gm1(0.7, 2), gm1_decay(0.7, 2)
    truth, scores = np.array([1, math.log(2), math.log(100)]) / decay, []
    for seed in range(25):
        latency = network.solve(rtol=0.5, seed=seed, **AMPLE).latency()
        found = [latency.mean(), latency.quantile(0.5), latency.quantile(0.99)]
        scores += [abs(e.value - x) / e.error for e, x in zip(found, truth, strict=True)]
    assert np.mean(np.array(scores) > 1) <= 0.02
    assert np.median(scores) > 0.1


def test_batch_errors_allow_for_correlation_between_batches():
    rng, series = np.random.default_rng(0), np.zeros((256, 2000))
    for n in range(256):
        series[n] = 0.8 * series[n - 1] + rng.standard_normal(2000)
    found = Batches(np.zeros((256, 0))).ratio(100 + series, np.ones((256, 1)))
    assert found.covers(100).mean() > 0.985  # errors for independent batches would cover 0.68


def test_the_latency_with_retries_has_the_variance_that_takacs_found():
    rate, again = 0.35, 0.5
    latency = Network([rate], [1], [[again]]).solve(**AMPLE).latency().as_is
    q, t = 1 - again, np.linspace(0, 200, 4001)
    variance = ((1 - again**2) + rate * again) / ((1 - again**2) - rate * again) / (q - rate) ** 2
    tail = latency.tail(t)
    second, error = (np.trapezoid(2 * t * y, t) for y in (tail.value, tail.error))
    assert abs(second - 1 / (q - rate) ** 2 - variance) < error < 0.15 * variance
    assert latency.mean().covers(1 / (q - rate)) and latency.mean().meets(1e-8)


def test_a_far_tail_resumes_the_run_and_leaves_earlier_answers_alone():
    solution = gm1(0.3, 0.5).solve(rtol=0.04, **AMPLE)
    latency = solution.latency()
    p99, first, far = float(latency.quantile(0.99)), solution.visits, latency.quantile(0.9999)
    assert far.covers(math.log(1e4) / gm1_decay(0.3, 0.5)) and far.meets(0.04)
    assert solution.visits > first
    assert float(latency.quantile(0.99)) == p99


@pytest.mark.parametrize(("load", "scv"), [(0.4, 4), (0.8, 0.25)])
def test_beyond_the_simulation_the_error_bar_covers_the_model(load, scv):
    latency = gm1(load, scv).solve(rtol=0.1, **AMPLE).latency().as_is
    tails = 10.0 ** -np.arange(1, 13)
    times = -np.log(tails) / gm1_decay(load, scv)
    assert latency.reach > 1e-5
    assert latency.quantile(1 - tails).covers(times).all()
    assert latency.quantile(1 - tails).value == pytest.approx(times, rel=0.2)
    assert latency.tail(times).covers(tails).all()
    assert (np.diff(latency.tail(np.linspace(0, times[-1], 999)).value) <= 0).all()


def test_a_load_that_no_run_can_settle_gets_the_approximation_and_a_warning():
    latency = gm1(0.99999, 3).solve(budget=0.2).latency()
    decay = gm1_decay(0.99999, 3)
    with pytest.warns(AccuracyWarning, match="misses rtol"):
        mean, p99 = latency.mean(), latency.quantile(0.99)
    assert latency.method == "approximation"
    assert mean.covers(1 / decay) and p99.covers(math.log(100) / decay)
    assert p99.value == pytest.approx(math.log(100) / decay, rel=0.01)


@pytest.mark.parametrize("method", ["auto", "simulation"])
def test_a_line_without_any_variability_has_no_waits(method):
    network = Network([1, 0], [0.9, 0.7], [[0, 1], [0, 0]], 0, 0)
    solution = network.solve(method, **AMPLE)
    assert not network.rbm.Sigma.any()
    assert solution.mean_wait().value.tolist() == [0, 0]
    assert solution.latency().quantile([0.01, 0.99]).value == pytest.approx([1.6, 1.6])
    assert solution.latency().as_is.tail([1.59, 1.6, 1.61]).value.tolist() == [1, 0, 0]


def test_constant_services_in_series_wait_as_long_as_the_slowest_alone():
    network = Network([0.7, 0], [0.5, 1], [[0, 1], [0, 0]], service_scv=0)
    slowest = Network([0.7], [1], service_scv=0).solve().latency()
    latency, levels = network.solve(**AMPLE).latency(), [0.1, 0.5, 0.99]
    assert network.rbm.Sigma[1, 1] == 0
    assert latency.mean().covers(0.5 + slowest.mean().value)
    assert latency.quantile(levels).covers(0.5 + slowest.quantile(levels).value).all()


def test_two_clockwork_streams_are_averaged_over_their_offset():
    # One of two jobs waits 0.3 − u if their offset u is below 0.3, which is twice 0.3 of a cycle.
    routes = {name: Route(1, [0], 0.3, 0, 0) for name in "AB"}
    wait = Network(0, [None], routes=routes).solve(rtol=0.2, **AMPLE).mean_wait()
    assert wait.covers(0.3**2 / 2) and wait.meets(1.5)


def test_atoms_of_the_latency_are_inside_the_error_bars():
    network = Network([1], [2], [[0.5]], service_scv=0, servers=math.inf)
    latency = network.solve(**AMPLE).latency().as_is
    assert latency.quantile([0.4, 0.6, 0.8, 0.99]).covers([2, 4, 6, 14]).all()
    assert latency.tail([2, 3.999, 4, 4.001, 5]).covers([0.5, 0.5, 0.25, 0.25, 0.25]).all()


def test_a_wait_too_rare_to_be_seen_is_not_claimed_to_be_zero():
    wait = Network([2], [1], servers=20).solve("simulation", **AMPLE).mean_wait()
    assert wait.value == 0 and wait.covers(Network([2], [1], servers=20).solve().mean_wait().value)


def test_the_jobs_of_one_entrance_have_their_own_latency():
    network = Network([0.2, 0.3], [1, 1], [[0, 1], [0.2, 0]], names=["web", "api"])
    stay = 1 / (1 - network.load)
    solution = network.solve("simulation", rtol=0.05, routes=[["api", ...]], **AMPLE)
    assert solution.latency(["api", ...]).mean().covers(0.25 * stay[0] + 1.25 * stay[1])


def test_bramsons_network_is_found_unstable_although_every_load_is_below_one():
    route = Route(1, [0, 1, 1, 1, 1, 0], [0.001, 0.897, 0.001, 0.001, 0.001, 0.899])
    network = Network(0, [None, None], routes={"A": route})
    assert network.load == pytest.approx([0.9, 0.9])
    with pytest.raises(StochflowError, match="appears to be unstable"):
        network.solve(**AMPLE)


def test_a_latency_survives_the_way_back_from_a_worker_process():
    latency = gm1(0.5, 2).solve(rtol=0.2, budget=600).latency()
    returned = pickle.loads(pickle.dumps(latency))
    assert float(returned.quantile(0.9)) == float(latency.quantile(0.9))


def test_a_seed_fixes_the_answer():
    network = gm1(0.5, 2)
    means = [float(network.solve(rtol=0.2, seed=s, **AMPLE).latency().mean()) for s in (1, 1, 2)]
    assert means[0] == means[1] != means[2]


def test_a_slow_station_downstream_does_not_spoil_a_route():
    stations = {
        "web": {"arrival_gaps": gamma(2, 2), "service": 1, "routing": {"tape": 1e-7}},
        "tape": {"service": gamma(1e7, 2)},
    }
    solution = from_tables({"stations": stations}).solve(**AMPLE)
    p99 = solution.latency(["web"]).quantile(0.99)
    assert p99.covers(math.log(100) / gm1_decay(0.5, 2)) and p99.meets(0.02)
    whole = solution.latency().quantile(0.99)
    assert whole.covers(math.log(100) / gm1_decay(0.5, 2)) and whole.meets(0.02)
    assert solution.visits < 3e7


def test_a_long_line_is_measured_only_once_it_has_filled():
    means = np.geomspace(1, 300, 30)
    latency = series(2, means, servers=math.inf).solve(Simulation, rtol=0.03, **AMPLE).latency()
    assert latency.mean().covers(means.sum()) and latency.mean().meets(0.03)


def test_a_budget_is_spent_before_giving_up_and_is_not_overrun():
    gm1(0.5, 2).solve(rtol=0.5).latency().mean()  # compiles
    solution = single(
        arrival_rate=1.6, servers=2, service_mean=1, service_scv=3, capacity=50
    ).solve(rtol=1e-5, budget=1)
    with pytest.warns(AccuracyWarning):
        solution.latency().quantile(0.99), solution.wait("s").mean(), solution.mean_present()
    assert 0.9 < solution.inquiry.budget.spent < 1.1


def test_memory_does_not_grow_with_the_length_of_a_run():
    station = {"arrival_rate": 1.2, "service": gamma(1, 2), "patience": 1e9, "capacity": 9}
    simulation = single(**station).solve(Simulation, rtol=0.2, **AMPLE)
    simulation.latency().mean()
    (run,) = simulation.inquiry.solver._runs
    sizes = [len(pickle.dumps((run.layout.state, run.layout.agenda, run.layout.tapes)))]
    run.reach(16 * run.duration)
    assert (
        len(pickle.dumps((run.layout.state, run.layout.agenda, run.layout.tapes))) < 1.01 * sizes[0]
    )


def test_times_keep_their_digits_when_gaps_dwarf_services():
    latency = single(arrival_rate=1e-9, service=1).solve(Simulation, rtol=0.03, **AMPLE).latency()
    assert latency.quantile([0.1, 0.99]).covers(stats.expon.ppf([0.1, 0.99])).all()


def test_the_mean_wait_behind_a_service_of_infinite_variance_gets_no_bound():
    solution = single(arrival_rate=0.1, service=stats.pareto(1.8)).solve(
        Simulation, rtol=0.2, budget=0.2
    )
    with pytest.warns(AccuracyWarning):
        assert solution.wait("s").mean().error == math.inf


def test_a_service_too_rare_to_be_drawn_is_inside_the_bar():
    service = {"type": "mixture", "weights": [1, 1e-9], "parts": [1, gamma(1e5, 0)]}
    solution = single(arrival_rate=0.5, service=service).solve(Simulation, budget=0.2)
    with pytest.warns(AccuracyWarning):
        wait = solution.wait("s").mean()
    assert wait.value < 1.2 and wait.covers(0.5 * 12 / (2 * (0.5 - 5e-5)))


def test_periods_much_longer_than_the_memory_each_behave_as_if_steady():
    rates = [1, 2.4, 0]
    network = single(arrival_rate={"every": 4000, "values": rates}, servers=3, service=1)
    solution = network.solve(rtol=0.05, **AMPLE)
    for k, rate in enumerate(rates[:2]):
        assert solution.wait("s", period=k).mean().covers(erlang_c(3, rate) / (3 - rate))
        assert solution.throughput(period=k).covers(rate)
    with pytest.raises(StochflowError, match="no job arrives for all jobs, period 2"):
        solution.latency(period=2)


def test_a_cycle_too_long_for_the_budget_is_refused_at_once():
    network = single(arrival_rate={"every": 43200, "values": [2000, 500]}, service=1e-4)
    with pytest.raises(StochflowError, match=r"1\.1e\+08 visits.*raise the budget to 146"):
        network.solve()


def test_a_trace_is_replayed_in_a_loop():
    # The three jobs at time 0 wait 0, 1 and 2, and the fourth does not wait. The loop lasts 12.
    solution = single(arrival_rate={"trace": [5, 5, 14, 5]}, service=gamma(1, 0)).solve(**AMPLE)
    assert float(solution.wait("s").mean()) == pytest.approx(0.75, rel=1e-6)
    assert solution.throughput().covers(1 / 3)


def test_traces_from_one_log_keep_their_timing_to_each_other():
    # Each job of b comes half a service after one of a.
    routes = {
        name: {"arrival_rate": {"trace": times}, "stations": ["s"]}
        for name, times in (("a", [0, 10, 40]), ("b", [0.5, 10.5]))
    }
    solution = from_tables({"stations": {"s": {"service": gamma(1, 0)}}, "routes": routes}).solve(
        **AMPLE
    )
    assert float(solution.wait("s", "b").mean()) == pytest.approx(0.5, rel=1e-6)


def test_two_calls_in_parallel_take_what_flatto_and_hahn_found():
    api = {
        "arrival_rate": 0.7,
        "servers": math.inf,
        "service": 0,
        "calls": [{"parallel": ["a", "b"]}],
    }
    solution = from_tables(
        {"stations": {"api": api, "a": {"service": 1}, "b": {"service": 1}}}
    ).solve(**AMPLE)
    assert solution.latency().mean().covers((12 - 0.7) / 8 / 0.3)
    assert solution.latency(["a"]).mean().covers(1 / 0.3)


def test_a_job_is_lost_as_soon_as_one_of_its_parallel_calls_has_failed():
    calls = [{"parallel": [{"station": "slow", "timeout": 1, "retries": 1}, "slower"]}]
    stations = {"api": {"arrival_rate": 1, "servers": math.inf, "service": 0, "calls": calls}}
    stations |= {
        name: {"servers": math.inf, "service": gamma(t, 0)}
        for name, t in (("slow", 3), ("slower", 9))
    }
    solution = from_tables({"stations": stations}).solve(**AMPLE)
    assert solution.lost().covers(1) and solution.mean_present().covers([2, 6, 9]).all()


def test_a_rejected_call_is_tried_again_at_once():
    api = {
        "arrival_rate": 1,
        "servers": math.inf,
        "service": 0,
        "calls": [{"station": "db", "retries": 2}],
    }
    solution = from_tables({"stations": {"api": api, "db": {"service": 1, "capacity": 1}}}).solve(
        **AMPLE
    )
    assert solution.lost().covers(0.5) and solution.lost("db").covers(0.75)
    assert solution.visit_rate().covers([1, 2]).all()


BLOCKING = {"service": 1, "capacity": 2, "when_full": "block"}


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (
            {
                "stations": {
                    "a": {"arrival_rate": 0.3, "routing": {"b": 1}, **BLOCKING},
                    "b": {"routing": {"a": 0.4}, **BLOCKING},
                }
            },
            "deadlock: the jobs at stations 'a', 'b'",
        ),
        (
            {
                "stations": {
                    "api": {
                        "arrival_rate": 0.8,
                        "servers": math.inf,
                        "service": 0,
                        "calls": [{"station": "db", "timeout": 6, "retries": 3}],
                    },
                    "db": {"service": 1},
                }
            },
            "station 'db' keep growing.*retries of station 'api' can make a storm",
        ),
        (
            {
                "stations": {
                    "api": {"arrival_rate": 0.4, "service": 1.2, "calls": ["db"]},
                    "db": {"service": 1, "arrival_rate": 0.55},
                }
            },
            "station 'api' keep growing.*server is held",
        ),
        (
            {
                "stations": {"s": {"service": 1, "capacity": 1}},
                "users": {"u": {"count": 2, "think": 0, "enter": "s"}},
            },
            "time stands still.*'s'",
        ),
    ],
)
def test_a_network_that_never_settles_is_an_error_that_names_the_stations(file, message):
    with pytest.raises(StochflowError, match=message):
        from_tables(file).solve(**AMPLE).latency().mean()


def test_a_storm_that_could_happen_is_mentioned():
    api = {
        "arrival_rate": 0.5,
        "servers": math.inf,
        "service": 0,
        "calls": [{"station": "db", "timeout": 90, "retries": 2}],
    }
    (note,) = from_tables({"stations": {"api": api, "db": {"service": 1}}}).solve().assumptions
    assert "retries would overload 'db'" in note
