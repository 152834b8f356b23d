import contextlib
import gc
import weakref

import pytest
import torch

import stochflow as sf
from stochflow.experiment.run import recomputation
from tests.support import close, experiment, langevin


@pytest.fixture(autouse=True)
def every_run_is_long(monkeypatch):
    monkeypatch.setattr(recomputation, "_MANY_NUMBERS", 0)


def parameter(value=1.3):
    return torch.tensor(value, dtype=torch.float64, requires_grad=True)


def well(depth):
    return langevin(sf.functionals.Potential(lambda x: (depth * x.cos()).sum(-1)), 0.5)


def late(depth):
    """The parameter appears only after the first stretches, and the model draws from torch."""
    return sf.dynamics.SDE(lambda t, x: -depth * x**3 if t > 0.2 else torch.randn_like(x), 0.5)


def by_func(depth):
    return sf.dynamics.SDE(lambda t, x: torch.func.grad(lambda z: (depth * z).sin().sum())(x), 1)


def pairs(depth):
    return langevin(sf.functionals.Interaction(sf.kernels.Gaussian(depth)) * depth.exp())


@pytest.mark.parametrize("model", [well, late, by_func, pairs])
def test_two_derivatives_are_those_of_a_run_that_keeps_everything(model, monkeypatch):
    def derivatives():
        depth, metrics = parameter(), {"v": sf.metrics.Variance()}
        run = experiment(model(depth), steps=50, metrics=metrics, record_every=9, check_step=False)
        loss = run.run(differentiable=True).tensor("v").sum()
        (first,) = torch.autograd.grad(loss, depth, create_graph=True)
        return torch.stack([first, *torch.autograd.grad(first, depth)]).detach()

    found = derivatives()
    monkeypatch.setattr(recomputation, "_MANY_NUMBERS", 10**9)
    close(found, derivatives(), 1e-13)


def stretches():
    return [x for x in gc.get_objects() if type(x) is recomputation._Stretch]


def test_one_stretch_is_held_at_a_time_and_none_outlives_the_result():
    result = experiment(well(parameter()), steps=400).run(differentiable=True)
    for _ in range(2):
        held = [sum(step is not None for step in stretch.saved) for stretch in stretches()]
        assert len(held) == 20
        assert 19 <= sum(held) <= 21
        result.final.variance().sum().backward(retain_graph=True)
    last = weakref.ref(stretches()[0])
    del result
    gc.collect()
    assert last() is None


def test_a_model_that_has_changed_since_the_run_is_refused():
    depth, shift = parameter(), 0.0
    model = sf.dynamics.SDE(lambda t, x: depth * (shift - x).sin(), 1)
    result = experiment(model, steps=50).run(differentiable=True)
    shift = 1.0
    with pytest.raises(sf.RunError, match="model has changed since this run"):
        result.final.mean().sum().backward()


def test_a_model_with_effects_is_never_run_again():
    depth, calls = parameter(), []
    model = sf.dynamics.SDE(lambda t, x: calls.append(t) or -depth * x, 1)
    result = experiment(model, steps=50).run(differentiable=True)
    before = len(calls)
    result.final.mean().sum().backward()
    assert len(calls) == before


@pytest.mark.parametrize(("smoothing", "jumps"), [(0.0, True), (1e-3, False)])
def test_a_gradient_across_a_jump_of_the_force_is_refused(smoothing, jumps):
    tilt = parameter(0.0)
    energy = sf.functionals.Potential(lambda x: ((x**2 + smoothing).sqrt() - tilt * x).sum(-1))
    with pytest.raises(sf.RunError, match="jumps near") if jumps else contextlib.nullcontext():
        assert experiment(langevin(energy)).run(differentiable=True).final.points.requires_grad
