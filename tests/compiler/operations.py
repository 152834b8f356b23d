"""Functions of a cloud that, between them, use all that the compiler has a formula for."""

import torch
from torch.nn import functional as nn


def matrix(x, rows, columns):
    entries = torch.linspace(-1, 2, rows * columns, dtype=x.dtype, device=x.device)
    return entries.view(rows, columns).sin()


def in_place(x):
    total = torch.zeros_like(x)
    total += x
    total[..., 0] *= 2
    total[..., 1::2] -= x[..., :1]
    return total


def through_a_reshape(x):
    y = x.clone(memory_format=torch.contiguous_format)
    y.flatten(-2)[..., 1::3] = 0.5
    return y


def masked(x):
    y = x.clone()
    y[y > 0.5] = 0.25
    return y


def gaps(x):
    return x[..., :, None, :] - x[..., None, :, :]


def layers(x):
    return torch.tanh(x @ matrix(x, x.shape[-1], 17)) @ matrix(x, 17, x.shape[-1])


def likelihood(x):
    logits = x @ matrix(x, x.shape[-1], 29)
    law = torch.distributions.Bernoulli(logits=logits, validate_args=False)
    return x + law.log_prob((matrix(x, 1, 29)[0] > 0).to(x)).mean(-1, keepdim=True)


def covariance(x):
    centred = x - x.mean(-2, keepdim=True)
    return x @ (centred.mT @ centred) / x.shape[-2]


def triangular(x):
    lower = matrix(x, d := x.shape[-1], d).tril(-1) / d + torch.eye(d, device=x.device)
    return torch.linalg.solve_triangular(lower, x.mT, upper=False).mT


def whitened(x):
    z = x.tanh()
    spread = z.mT @ z / x.shape[-2] + torch.eye(x.shape[-1], device=x.device)
    return x @ torch.linalg.cholesky(spread) + x @ torch.linalg.cholesky(spread, upper=True)


def normalised(x):
    weight = matrix(x, 1, x.shape[-1])[0]
    whole = nn.layer_norm(x, x.shape[-2:], eps=1)
    return nn.layer_norm(x, x.shape[-1:], weight, -weight, 0.1) + whole


# Each maps [..., N, d] to the same shape.
OPERATIONS = [
    *(torch.sin, torch.tanh, torch.sigmoid, torch.erf, torch.atan, nn.softplus, nn.gelu),
    *(in_place, through_a_reshape, masked, layers, likelihood, covariance, triangular),
    *(whitened, normalised),
    lambda x: x * x / (1 + x.abs()),
    lambda x: (1 + x * x).log() - (-x * x).exp(),
    lambda x: torch.where(x > 0.1, x, 0.3 * x).clamp(-2, 3),
    lambda x: x.roll(1, -1) - x.flip(-1),
    lambda x: x.roll(-2, -2) + x.flip(-2),
    lambda x: torch.cat([x[..., 1:], x[..., :1] * 2], -1),
    lambda x: torch.stack([column * k for k, column in enumerate(x.unbind(-1), 1)], -1) / 9,
    lambda x: nn.pad(x, (1, 1))[..., 2:] + x,
    lambda x: x.cumsum(-1) / 4,
    lambda x: x * x[..., :3].prod(-1, keepdim=True),
    lambda x: x.softmax(-1) + x.log_softmax(-2),
    lambda x: x - x.logsumexp(-1, keepdim=True),
    lambda x: x / (1 + x.norm(dim=-1, keepdim=True)),
    lambda x: x - x.mean(-2, keepdim=True) * x.var(-2, keepdim=True, correction=0),
    lambda x: x + x.amax(-2, keepdim=True) - x.min(-1, keepdim=True).values,
    lambda x: x + x.sum() / x.numel(),
    lambda x: x / len(x),
    lambda x: x + x[..., :1, :] * x[..., -1:],
    lambda x: x[..., torch.arange(x.shape[-1], device=x.device) * 5 % x.shape[-1]],
    lambda x: x.gather(-1, x.argmax(-1, keepdim=True)) - x,
    lambda x: x.flatten(-2).roll(1, -1).view(x.shape),
    lambda x: x.mT.reshape(x.shape),
    lambda x: x.sort(-2).values + x,
    lambda x: (
        torch.einsum("...ni,ij,...nj->...n", x, matrix(x, *x.shape[-1:] * 2), x)[..., None] - x
    ),
    lambda x: (torch.diag_embed(x) + x[..., None]).diagonal(0, -2, -1),
    lambda x: (gaps(x) * (-gaps(x).square().sum(-1, keepdim=True)).exp()).mean(-2),
    lambda x: (-torch.cdist(x, x + 1, 2, "donot_use_mm_for_euclid_dist")).softmax(-1) @ x,
]


def composed(indices):
    def f(x):
        first = x
        for k in indices:
            x = OPERATIONS[k](x)
        return x + 0.5 * first

    return f


def points(seed, replicas, n, d):
    shape = (n, d) if replicas is None else (replicas, n, d)
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
