"""The parts of the published method: sampler, network, losses, one update, and the read-out."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stochflow_rbm import RBM
from stochflow_rbm.solvers.neural.published import losses, training
from stochflow_rbm.solvers.neural.published.network import BASIS, Coefficients, Network
from stochflow_rbm.solvers.neural.published.problem import REACH, Problem
from stochflow_rbm.solvers.neural.published.readout import read_out
from stochflow_rbm.solvers.neural.published.training import PublishedTraining
from stochflow_rbm.solvers.neural.solver import units
from tests.rbm.families import dai_zhang, harrison, network


def generator():
    return torch.Generator().manual_seed(0)


def problem_of(rbm):
    return Problem(rbm, units(rbm, cold_start=True), torch.device("cpu"))


def training_of(rbm, batch):
    return PublishedTraining(rbm, units(rbm, cold_start=True), 1, batch, 0, torch.device("cpu"))


class Exponentials:
    """The exact f_k of the Dai–Zhang family, in a network's place: u_j(z) = −log(1 + z / j)."""

    def __init__(self, d):
        self.rates, self.d = torch.arange(1.0, BASIS + 1), d

    def coefficients(self):
        present = torch.cat([torch.ones(1, self.d), 1 - torch.eye(self.d)])
        factors = present[..., None] * torch.eye(self.d, BASIS)
        return Coefficients(torch.zeros(1 + self.d, 1), factors[:, :, None])

    def basis(self, z):
        return torch.view_as_real(-(1 + z[:, None] / self.rates).log()).mT

    def slopes(self, z):
        slope = -1 / (self.rates + z[:, None])
        return torch.view_as_real(torch.stack([slope, 1j * slope])).mT

    __call__ = Network.forward


class Operations(TorchDispatchMode):
    """Records the name of every tensor operation, and the size of the largest result."""

    def __init__(self):
        super().__init__()
        self.names, self.largest = set(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.names.add(operation.overloadpacket.__name__)
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


def test_a_cold_start_keeps_the_rates_of_the_product_form_out_of_the_units():
    assert units(dai_zhang(6).rbm, cold_start=True) == pytest.approx(np.ones(6))


def test_the_sampler_fills_its_box_and_visits_the_corner_in_high_dimension():
    problem, n = problem_of(dai_zhang(30).rbm), 4000
    x = problem.points(n, 30, generator())
    assert -0.5 <= x.real.min() < -0.49
    assert 4.8 < x.real.max() <= REACH
    assert 4.9 < x.imag.abs().max() <= REACH
    # P(every Re x_j < 0) = E min(1, (q / u)^d) for uniform u and q = 1/11. In a box it is q^d.
    p = 1 / 11 * 30 / 29
    assert (x.real < 0).all(1).float().mean() == pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / n))


def test_the_box_stops_short_of_the_pole_of_harrisons_tandem():
    problem = problem_of(harrison().rbm)  # P(S > t) decays like exp(−t)
    assert problem.left / problem.scale == pytest.approx([-0.5, -0.5])


@pytest.mark.parametrize("rbm", [network(4).rbm, RBM([-1, -1], np.eye(2), [[1, 0.8], [0.5, 1]])])
def test_on_its_ray_one_face_is_left_and_the_points_stay_in_the_box(rbm):
    problem, source = problem_of(rbm), generator()
    k = problem.faces(200, source)
    s = problem.along_rays(k, source)
    x = s[:, None] * problem.rays[k]
    gammas = problem.gammas(x)
    own = gammas[torch.arange(200), 1 + k]
    assert x.real.min() >= problem.left - 1e-6
    torch.testing.assert_close(gammas[:, 1:].abs().sum(1), own.abs(), atol=0, rtol=1e-3)
    torch.testing.assert_close(gammas[:, 0] / own, 1 + s * problem.slopes[k], atol=0, rtol=1e-3)


def test_the_number_of_parameters_does_not_grow_with_the_dimension():
    sizes = {sum(p.numel() for p in Network(d, 8, generator()).parameters()) for d in (1, 5, 100)}
    assert len(sizes) == 1


def test_a_face_ignores_its_own_coordinate_and_no_other():
    net, x = Network(3, 4, generator()), torch.full((2, 3), 1 + 1j)
    x[1, 1] = 3 - 2j
    before, after = net(x, net.coefficients())
    assert ((after - before).abs() > 1e-5).tolist() == [True, True, False, True]


def test_the_network_is_the_logarithm_of_its_mixture():
    net, x = Network(3, 4, generator()), problem_of(dai_zhang(3).rbm).points(9, 3, generator())
    a, c = (torch.randn(part.shape, generator=generator()) / 5 for part in net.coefficients())
    u = torch.stack([torch.complex(*net.basis(column).unbind(1)) for column in x.T], 1)
    mixture = (a + (u[:, None, :, None] * c).sum((2, 4))).exp().sum(-1)
    torch.testing.assert_close(net(x, Coefficients(a, c)).exp(), mixture, rtol=1e-4, atol=1e-5)


def test_forward_mode_slopes_agree_with_finite_differences():
    net, h = Network(2, 1, generator()).double(), 1e-6
    z = torch.tensor([0.3 + 1j, 4 - 2j, -0.4], dtype=torch.complex128)
    differences = [(net.basis(z + step) - net.basis(z - step)) / (2 * h) for step in (h, 1j * h)]
    torch.testing.assert_close(net.slopes(z), torch.stack(differences), atol=1e-6, rtol=0)


def test_all_five_losses_vanish_at_the_exact_law_and_the_bar_tells_another_model():
    rbm = dai_zhang(5).rbm
    right = losses.losses(Exponentials(5), problem_of(rbm), 200, generator())
    assert right.keys() == losses.WEIGHTS.keys()
    assert max(right.values()) < 1e-10
    other = problem_of(RBM(rbm.mu, 2 * np.eye(5), rbm.R))
    wrong = losses.losses(Exponentials(5), other, 200, generator())
    assert min(wrong["bar"], wrong["pair"]) > 1e-2


def test_each_loss_has_its_published_value():
    one = torch.ones(1, dtype=torch.complex64)
    huge = torch.full((1, 3), 500 + 0j)  # exp overflows unless ν is taken out
    assert losses.bar(torch.tensor([[1, 1, 2 + 0j]]), huge) == pytest.approx(0.25, rel=1e-3)
    assert losses.pair(1j * one, 3 * one, one) == pytest.approx(4 + np.pi**2 / 4)
    assert losses.monotone(torch.tensor([-5.0, 3]), torch.tensor([2.0])) == pytest.approx(1.9)
    conjugate = torch.tensor([[[1.0, 0]], [[0, -1]]])
    assert losses.cauchy_riemann(conjugate) == 4
    assert losses.zero(torch.tensor([0.25, 0.5]).log()) == pytest.approx(0.25)


def test_the_read_out_of_an_exact_network_is_the_exact_transform():
    rbm, rates = dai_zhang(3).rbm, np.arange(1, 4)
    transform = read_out(Exponentials(3), problem_of(rbm), rbm.push_rates)
    theta = np.array([[0, 0, 0], [1, 2j, 0.5], [3 - 4j, 0, 20j]])
    factors = rates / (rates + theta)
    interior = factors.prod(1)
    assert transform.interior(theta) == pytest.approx(interior, rel=5e-3)
    assert transform.faces(theta) == pytest.approx(rates * interior[:, None] / factors, rel=5e-3)


def test_an_update_never_reads_from_the_device():
    run = training_of(dai_zhang(3).rbm, 16)
    with Operations() as seen:
        run.advance(100, 1e-3)
    assert "_fused_adam_" in seen.names
    assert not seen.names & {"_local_scalar_dense", "nonzero", "masked_select", "equal"}


def test_a_larger_batch_needs_no_larger_tensor(monkeypatch):
    monkeypatch.setattr(training, "TILE", 1000)

    def largest(batch):
        run = training_of(dai_zhang(5).rbm, batch)
        with Operations() as seen:
            run.advance(100, 1e-3)
        return seen.largest

    assert largest(1000) == largest(200)
