"""The network for f_k = log φ_k, where k = 0 is the interior and k = 1 … d are the faces.

    f_k(x) = log Σ_r exp(a_kr + Σ_{j≠k} g_kjr(x_j)),        g_kjr(z) = Σ_b c_kjrb u_b(z)

One perceptron gives the complex functions u_b from Fourier features of z, and another gives the
real c_kjrb from fixed embeddings of k and j. So no parameter belongs to a coordinate, and the d²
terms of a point cost d passes and one matrix product. With one component r, f_k is the sum over
coordinates of Dai and Zhang; with more, φ_k is a mixture of products.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from stochflow_rbm.solvers.neural.published.problem import REACH

FREQUENCIES = 8
EMBEDDING = 64
WIDTH = 64
BASIS = 16


class Perceptron(nn.Module):
    """Two SiLU layers, then a linear one whose weights start at `gain` times the usual size."""

    def __init__(self, inputs: int, outputs: int, gain: float, generator: torch.Generator) -> None:
        super().__init__()

        def weights(m: int, n: int) -> Tensor:
            return torch.randn(m, n, generator=generator, dtype=torch.float32) * math.sqrt(2 / m)

        self.hidden = nn.ParameterList([weights(inputs, WIDTH), weights(WIDTH, WIDTH)])
        self.biases = nn.Parameter(torch.zeros(2, WIDTH, dtype=torch.float32))
        self.last = nn.Parameter(gain * weights(WIDTH, outputs))

    def forward(self, x: Tensor) -> Tensor:
        for weight, bias in zip(self.hidden, self.biases, strict=True):
            x = silu(x @ weight + bias)
        return x @ self.last

    def tangent(self, x: Tensor, dx: Tensor) -> Tensor:
        """The derivative at `x` along `dx`, in forward mode."""
        for weight, bias in zip(self.hidden, self.biases, strict=True):
            total = x @ weight + bias
            gate = total.sigmoid()
            x = total * gate
            dx = dx @ weight * (gate + x * (1 - gate))
        return dx @ self.last


class Coefficients(NamedTuple):
    """The a of shape `[1 + d, components]`, and the c of shape `[1 + d, d, components, BASIS]`."""

    log_weights: Tensor
    factors: Tensor


class Network(nn.Module):
    phases: Tensor
    frequencies: Tensor
    pairs: Tensor
    present: Tensor

    def __init__(self, dimension: int, components: int, generator: torch.Generator) -> None:
        super().__init__()
        self.functions = Perceptron(4 * FREQUENCIES, 2 * BASIS, 1.0, generator)
        self.mixer = Perceptron(2 * EMBEDDING, (1 + components) * BASIS, 0.1, generator)
        self.weigher = nn.Parameter(torch.zeros(EMBEDDING, components, dtype=torch.float32))

        rates = torch.logspace(-0.5, 1, FREQUENCIES, dtype=torch.float64) / REACH
        index = torch.arange(1 + dimension, dtype=torch.float64)
        embedding = torch.outer((index + 0.5) * math.pi / len(index), torch.arange(EMBEDDING)).cos()
        constants = {
            "frequencies": torch.block_diag(2 * rates, rates).repeat(1, 2),
            "phases": torch.arange(2.0).repeat_interleave(2 * FREQUENCIES) * math.pi / 2,
            "pairs": torch.cat(torch.broadcast_tensors(embedding[:, None], embedding[1:]), -1),
            "present": (index[:, None] != index[1:])[..., None, None],
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.float(), persistent=False)

    def coefficients(self) -> Coefficients:
        d, components = self.pairs.shape[1], self.weigher.shape[1]
        outputs = self.mixer(self.pairs).unflatten(-1, (-1, BASIS))
        # Components start close together, and part only where the law is dependent.
        shared, own = outputs.split([1, components], 2)
        interior, offsets = (shared + 0.1 * own).split([1, d])
        # A face is the interior plus an offset, scaled so that its d terms sum to order one.
        factors = torch.cat([interior, interior + 0.3 / math.sqrt(d) * offsets]) * self.present
        log_weights = self.pairs[:, 0, :EMBEDDING] @ self.weigher / math.sqrt(EMBEDDING)
        return Coefficients(log_weights - math.log(components), factors)

    def basis(self, z: Tensor) -> Tensor:
        """Re u and Im u, with u(0) = 0: `[n]` → `[n, 2, BASIS]`."""
        u = self.functions(self._angles(torch.cat([z.new_zeros(1), z])).sin())
        return (u[1:] - u[0]).unflatten(-1, (2, BASIS))

    def slopes(self, z: Tensor) -> Tensor:
        """The derivatives of `basis` in Re z and in Im z: `[n]` → `[2, n, 2, BASIS]`."""
        angles = self._angles(z)
        slopes = self.functions.tangent(angles.sin(), angles.cos() * self.frequencies[:, None])
        return slopes.unflatten(-1, (2, BASIS))

    def forward(self, x: Tensor, coefficients: Coefficients) -> Tensor:
        """Every f_k: `[n, d]` → `[n, 1 + d]`."""
        u = self.basis(x.flatten()).unflatten(0, x.shape)
        real, imaginary = torch.einsum("njcb,kjrb->cnkr", u, coefficients.factors)
        real = real + coefficients.log_weights
        # The largest component sets the branch of the logarithm, and keeps the sum in range.
        largest = real.argmax(-1, keepdim=True)
        size, phase = (part.detach().gather(-1, largest) for part in (real, imaginary))
        moduli, angles = (real - size).exp(), imaginary - phase
        total = torch.complex((moduli * angles.cos()).sum(-1), (moduli * angles.sin()).sum(-1))
        return torch.complex(size, phase)[..., 0] + total.log()

    def _angles(self, z: Tensor) -> Tensor:
        return torch.view_as_real(z) @ self.frequencies + self.phases
