"""Checks of schedules, metrics, laws and spaces."""

import math

import torch

from stochflow.dynamics import Dynamics, MeanFieldLangevin
from stochflow.experiment.run.meters import evaluate
from stochflow.functionals import Quadratic
from stochflow.laws import Euclidean, Law, Measure, Normal, Space
from stochflow.laws.spaces import require_described
from stochflow.metrics import Metric, Snapshot
from stochflow.numerics import autodiff
from stochflow.schedules import Schedule
from stochflow.testing import require
from stochflow.testing.probing import blamed, dimensions, replicas_apart, same, sample
from stochflow.validation import finite


def check_schedule(schedule: Schedule) -> None:
    """A finite number at every time, whatever was asked before."""
    name, times = type(schedule).__name__, [0.0, 1e-3, 0.5, 1.0, 30.0, 1e4]
    with blamed(name):
        forward = [finite(f"its value at t = {t}", schedule(t)) for t in times]
        backward = [float(schedule(t)) for t in reversed(times)]
    require(
        forward == backward[::-1],
        f"{name} keeps state: its value at a time depends on earlier calls",
    )


def check_metric(
    metric: Metric, *, dynamics: Dynamics | None = None, dimension: int | None = None
) -> None:
    """One value for each replica, no NaN, no state, and no change to the particles."""
    name, model = type(metric).__name__, dynamics or MeanFieldLangevin(Quadratic(1.0), 1.0)

    def record(mu: Measure) -> torch.Tensor:
        extras = dict.fromkeys(("acceptance", "log_normaliser"), torch.ones(mu.batch))
        return evaluate(name, metric, Snapshot(mu, 0.5, model, extras, Normal()))

    for d in dimensions(model, dimension, lambda d: record(sample(model.space, d, 30)[0])):
        mu = sample(model.space, d, 30, weighted=False)
        before = mu.points.clone()
        with blamed(name):
            first, second = record(mu[0]), record(mu[0])
        require(torch.equal(mu.points, before), f"{name} changes the particles in place")
        require(not first.isnan().any(), f"{name} returns NaN")
        require(torch.equal(first, second), f"{name} keeps state or is random: two calls differ")
        replicas_apart(record, mu, name)


def check_law(law: Law, n: int = 4000) -> None:
    """The sample, `cdf`, `quantile`, `log_density` and `score`, where they exist, must agree."""
    name = type(law).__name__
    with blamed(name):
        x = law.sample(n, 1)
    require(
        x.shape == (n, law.dimension), f"{name}.sample must have shape [n, d], got {list(x.shape)}"
    )
    require(torch.equal(x, law.sample(n, 1)), f"{name}.sample must depend on nothing but the seed")
    try:
        logs = law.log_density(x)
        require(
            logs.shape == (n,) and logs.isfinite().all(),
            f"{name}.log_density must be finite on its own sample, with shape [n]",
        )
        if (
            type(law).score is not Law.score
            and law.log_density(x.clone().requires_grad_()).requires_grad
        ):
            same(
                law.score(x),
                autodiff.gradient(law.log_density, x),
                f"{name}.score disagrees with log_density",
            )
    except NotImplementedError:
        logs = None
    try:
        levels = law.cdf(x[:200])
    except NotImplementedError:
        return
    observed = (x[:, None] <= x[:200]).double().mean(0)
    require(
        (observed - levels).abs().max() < 2.5 / math.sqrt(n),
        f"{name}.cdf disagrees with its sample",
    )
    if logs is not None:
        same(law.quantile(levels), x[:200], f"{name}.quantile does not invert cdf", 1e-5)
        h = 1e-6 * x.std(0)
        slopes = ((law.cdf(x[:200] + h) - law.cdf(x[:200] - h)) / (2 * h)).prod(-1)
        same(logs[:200].exp(), slopes, f"{name}.log_density is not the slope of cdf", 1e-3)


def check_space(space: Space, *, dimension: int | None = None) -> None:
    """`confine` lands inside the space, and leaves points that are inside alone."""
    name = type(space).__name__
    for d in dimensions(space, dimension, lambda d: sample(space, d)):
        inside = space.confine(20 * sample(Euclidean(), d, 100).points)
        require(space.contains(inside).all(), f"{name}.confine leaves points outside the space")
        same(space.confine(inside), inside, f"{name}.confine moves points that are inside")
        with blamed(name):
            require_described(space, inside)
