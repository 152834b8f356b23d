import math
import pickle

import numpy as np
import pytest
from scipy import optimize

from stochflow.errors import AccuracyWarning, StochflowError
from stochflow_rbm.network import Network, Route
from stochflow_rbm.network.batches import Batches

AMPLE = {"budget": 600}  # so that no result depends on the speed of the machine


def gm1_decay(load, scv):
    """The latency of GI/M/1 is exponential, with rate 1 − σ for the root of σ = A*(1 − σ)."""

    def excess(s):
        return 1 - s - ((1 + s * scv / load) ** (-1 / scv) if scv else math.exp(-s / load))

    return optimize.brentq(excess, 1e-6, 1)


@pytest.mark.parametrize(("load", "scv"), [(0.3, 4), (0.6, 0), (0.9, 0.5)])
def test_the_latency_of_gm1_is_found_to_the_default_tolerance(load, scv):
    decay, solution = gm1_decay(load, scv), Network([load], [1], arrival_scv=scv).solve(**AMPLE)
    latency = solution.latency()
    for found, truth in [
        (latency.mean(), 1 / decay),
        (latency.quantile(0.99), math.log(100) / decay),
        (solution.mean_present()[0], load / decay),
    ]:
        assert found.covers(truth) and found.meets(0.02)


def test_the_error_bars_of_short_runs_cover_the_truth_and_are_not_idle():
    network, decay = Network([0.7], [1], arrival_scv=2), gm1_decay(0.7, 2)
    truth, scores = np.array([1, math.log(2), math.log(100)]) / decay, []
    for seed in range(40):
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
    solution = Network([0.3], [1], arrival_scv=0.5).solve(rtol=0.04, **AMPLE)
    latency, first = solution.latency(), solution.visits
    p99, far = float(latency.quantile(0.99)), latency.quantile(0.9999)
    assert far.covers(math.log(1e4) / gm1_decay(0.3, 0.5)) and far.meets(0.04)
    assert solution.visits > first
    assert float(latency.quantile(0.99)) == p99


@pytest.mark.parametrize(("load", "scv"), [(0.4, 4), (0.8, 0.25)])
def test_beyond_the_simulation_the_error_bar_covers_the_model(load, scv):
    latency = Network([load], [1], arrival_scv=scv).solve(rtol=0.1, **AMPLE).latency().as_is
    tails = 10.0 ** -np.arange(1, 13)
    times = -np.log(tails) / gm1_decay(load, scv)
    assert latency.reach > 1e-5
    assert latency.quantile(1 - tails).covers(times).all()
    assert latency.quantile(1 - tails).value == pytest.approx(times, rel=0.2)
    assert latency.tail(times).covers(tails).all()
    assert (np.diff(latency.tail(np.linspace(0, times[-1], 999)).value) <= 0).all()


def test_a_load_that_no_run_can_settle_gets_the_approximation_and_a_warning():
    latency = Network([0.99999], [1], arrival_scv=3).solve(budget=0.2).latency()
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
    assert wait.covers(0.3**2 / 2) and wait.meets(0.7)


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
    latency = Network(0.5, 1, arrival_scv=2).solve(rtol=0.2, budget=600).latency()
    returned = pickle.loads(pickle.dumps(latency))
    assert float(returned.quantile(0.9)) == float(latency.quantile(0.9))


def test_a_seed_fixes_the_answer():
    network = Network([0.5], [1], arrival_scv=2)
    means = [float(network.solve(rtol=0.2, seed=s, **AMPLE).latency().mean()) for s in (1, 1, 2)]
    assert means[0] == means[1] != means[2]
