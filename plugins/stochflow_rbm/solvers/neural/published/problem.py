"""The BAR in units of its own, and the points at which the network is trained on it."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from stochflow_rbm.bar import ScaledBAR

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

REACH = 5.0
"""The box holds Re x ≤ REACH and |Im x| ≤ REACH in every coordinate."""


class Problem:
    """The BAR for x = θ · scale, in which every face has mass one, as tensors on a device.

    On the ray x = s · `rays[k]` only face k is left, and γ_0 / γ_k = 1 + s · `slopes[k]`.
    """

    def __init__(self, rbm: "RBM", scale: np.ndarray, device: torch.device) -> None:
        bar = ScaledBAR.of(rbm, scale)
        rays, slopes = bar.workloads()
        # φ_0 has a pole at s = −1 / slope, so the box stops halfway to the nearest one.
        self.left = -0.5 / max(1.0, float(slopes.max()))
        ray_ends = -self.left / np.maximum(-rays.min(1), -self.left / REACH)

        self.dimension, self.scale, self.device = rbm.dimension, scale, device
        self.mu, self.Sigma, self.R, self.rays, self.slopes = (
            torch.tensor(array, dtype=torch.complex64, device=device)
            for array in (bar.mu, bar.Sigma, bar.R, rays, slopes)
        )
        self._ray_ends = torch.tensor(ray_ends, dtype=torch.float32, device=device)

    def gammas(self, x: Tensor) -> Tensor:
        """γ_0 = μ·x − ½ xᵀΣx, then each γ_k = −R[:, k]·x: `[n, d]` → `[n, 1 + d]`."""
        interior = x @ self.mu - 0.5 * (x @ self.Sigma * x).sum(1)
        return torch.cat([interior[:, None], -x @ self.R], 1)

    def points(
        self, n: int, d: int, generator: torch.Generator, right: Tensor | float = REACH
    ) -> Tensor:
        """`[n, d]` points from the corner-seeking sampler.

        Each draws a ~ U(left, right) and b ~ U(0, REACH), then Re x_j ~ U(left, a) and
        Im x_j ~ U(−b, b). Unlike uniform points, these are often small in all coordinates at once.
        """
        u = torch.rand(2, n, 1 + d, generator=generator, dtype=torch.float32, device=self.device)
        (a, b), (real, imaginary) = u[..., :1], u[..., 1:]
        return torch.complex(
            self.left + (right - self.left) * a * real, REACH * b * (2 * imaginary - 1)
        )

    def faces(self, n: int, generator: torch.Generator) -> Tensor:
        """`[n]` faces at random."""
        return torch.randint(self.dimension, (n,), generator=generator, device=self.device)

    def along_rays(self, faces: Tensor, generator: torch.Generator) -> Tensor:
        """For each of the `faces`, an s that keeps s · `rays[k]` in the box."""
        return self.points(len(faces), 1, generator, self._ray_ends[faces, None])[:, 0]
