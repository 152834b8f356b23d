import pytest
import torch

import stochflow as sf
from stochflow.sums.tiles import tiled_sum
from tests.support import close, cloud, experiment, langevin


class Confidence(sf.StationaryKernel):
    """Hegselmann and Krause's pull towards the opinions within reach."""

    def __init__(self, support):
        self.support = support

    def profile(self, difference):
        return (difference.square().sum(-1) - self.support**2).clamp(max=0) / 2


class Repulsion(Confidence):
    """Infinite at zero."""

    def profile(self, difference):
        return (1 / difference.norm(dim=-1) - 1 / self.support).clamp(min=0)


class Opaque(Confidence):
    """It cannot be compiled."""

    def profile(self, difference):
        return super().profile(difference) + 0 * difference.sum().item()


@pytest.mark.parametrize(
    ("kernel", "d", "space"),
    [
        (Confidence(0.3), 1, sf.Euclidean()),
        (Confidence(0.2), 2, sf.Euclidean()),
        (Confidence(0.4), 3, sf.Torus(2)),
        (Confidence(1.0), 5, sf.Euclidean()),
        (Confidence(1e-3), 1, sf.Torus(1)),
        (Repulsion(0.2), 2, sf.Torus(3)),
        (Opaque(0.2), 2, sf.Euclidean()),
    ],
)
def test_cell_lists_give_the_sum_over_pairs(kernel, d, space, monkeypatch):
    mu = cloud(0, 5000, d, weighted=True, space=space)
    mu.points[:300] = mu.points[0]
    monkeypatch.setattr("stochflow.sums.summation.generated", None)
    pairs, others = kernel.form(space, mu.points).pairs, cloud(1, 4000, d, 2).points
    for x, gradient in ((mu.points, True), (others, False)):
        found = (kernel.convolve_gradient if gradient else kernel.convolve)(mu, x)
        close(found[::47], tiled_sum(pairs, gradient, x[::47], mu.points, mu.weights), 1e-11)


def test_hegselmann_krause_opinions_move_as_with_all_pairs():
    def pull(t, x, mu):
        gaps = x[..., None, :, :] - x[..., :, None, :]
        return (gaps * (gaps.abs() < 0.05)).mean(-2)

    options = {"initial": sf.laws.Uniform(0, 1), "particles": 4000, "replicas": 2, "dt": 0.5}
    model = langevin(sf.functionals.Interaction(Confidence(0.05)), 0)
    result = experiment(model, **options).run()
    assert result.routes["force of Confidence"] == "cell lists"
    close(
        result.final.points,
        experiment(sf.dynamics.McKeanVlasov(pull, 0), **options).run().final.points,
    )


@pytest.mark.parametrize("space", [sf.Euclidean(), sf.Torus(1)])
def test_a_wide_support_gives_way_to_all_pairs(space):
    kernel, mu = Confidence(1.2), cloud(0, 3000, space=space)
    shifts = torch.arange(-2, 3) if space.period else torch.zeros(1)
    gaps = mu.points[:9, None, None] - mu.points[:, None] + shifts[:, None]
    close(kernel.convolve(mu, mu.points)[:9], kernel.profile(gaps).sum(-1).mean(-1))
    sf.testing.check(kernel, space=space, dimension=2)


class Leaky(Confidence):
    def profile(self, difference):
        return torch.exp(-difference.square().sum(-1))


class Square(Confidence):
    def profile(self, difference):
        return (1 - difference.abs()).clamp(min=0).prod(-1)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (Leaky(2), "Leaky.support is 2, but its profile is 0.0183 at the distance 2"),
        (Square(1), "Square.support is 1"),
        (Confidence(-1), "Confidence.support must be positive"),
    ],
)
@pytest.mark.parametrize("space", [sf.Euclidean(), sf.Torus(9)])
def test_a_profile_that_is_not_zero_beyond_its_support_is_named(kernel, cause, space):
    with pytest.raises(sf.InputError, match=cause):
        kernel.convolve(mu := cloud(0, 5, 2, space=space), mu.points)
