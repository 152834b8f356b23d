"""Random formulas on the machine, with no comparison to fall back on."""

import random

import pytest
import torch

from stochflow.numerics import autodiff
from stochflow.numerics.fusion import values
from stochflow.numerics.fusion.expressions import Unsupported
from tests.support import close, cloud

MATRIX = cloud(1, 3, 3).points

# Each maps two tensors [..., N, 3] to a third of moderate size.
RULES = [
    lambda a, b: a + b,
    lambda a, b: torch.sub(a, b, alpha=0.3),
    lambda a, b: 0.7 * (a * b).tanh() * 2,
    lambda a, b: torch.addcmul(a, a.sin(), b, value=-0.5),
    lambda a, b: a / (1 + b.square()) ** 0.7,
    lambda a, b: torch.lerp(a, b, b.sigmoid()),
    lambda a, b: a.detach().tanh() * a + b,
    lambda a, b: torch.where((a > 0.1) & ~(b < -0.2), a, b.cos()),
    lambda a, b: a.masked_fill((b > 0.3).any(-1, keepdim=True), 2) + a.cos().tan(),
    lambda a, b: a - b.mean(-2, keepdim=True),
    lambda a, b: a / (1 + b.var(-2, keepdim=True) + b.std(-1, keepdim=True)),
    lambda a, b: a.softmax(-1) * b + a[..., :1].logsumexp(-1, keepdim=True),
    lambda a, b: a.roll(1, -1) - b.flip(-1).tanh().sinh(),
    lambda a, b: a @ MATRIX / (1 + torch.norm(b, dim=-1, keepdim=True)),
    lambda a, b: torch.cat([a[..., 1:], torch.nn.functional.relu(b[..., :1])], -1),
    lambda a, b: (a + 0.123) % 1.7 + b.clamp(-1, 0.5) * a.size(-1),
    lambda a, b: autodiff.gradient(lambda z: (z * b).sin() * z.mean(-2, keepdim=True), a),
]


def formula(seed):
    rng = random.Random(seed)
    lines = [(rng.choice(RULES), rng.randrange(k + 1), rng.randrange(k + 1)) for k in range(6)]

    def f(x):
        known = [x]
        for rule, first, second in lines:
            known.append(rule(known[first], known[second]))
        return sum(known[-3:])

    return f


@pytest.mark.parametrize("seed", range(120))
@torch.no_grad()
def test_a_random_formula_and_its_gradient_are_torchs(seed):
    f, x = formula(seed), cloud(seed, 300, 3, batch=(2,)).points
    for g in (f, lambda z: autodiff.gradient(lambda y: f(y).sin(), z)):
        close(values._compiled(g, x)(x), g(x), 1e-9)


@pytest.mark.parametrize("f", [lambda x: x * torch.linalg.norm(x, 2), lambda x: x * x.sum(())])
def test_what_only_looks_like_a_known_operation_is_refused(f):
    with pytest.raises(Unsupported):
        values._compiled(f, cloud(0, 20, 3).points)
