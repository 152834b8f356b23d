"""Learns the units in which a target is round, from running moments of positions and forces.

They are a `scale` for each coordinate and, for a dense mass, a matrix `root`: a point is
scale · (z @ root) in terms of a round z. `widest` is the first principal axis of z, times its
variance. All have an axis of length one in place of the particles', or are matrices.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from stochflow.laws import Measure

_MEMORY = 6.0  # the moments forget as the step number to this power
_WIDEST = 2.0  # times the variance: the squared scale where there is no force, as between walls
_LEAST_RIDGE = 1e-9


def unlearnt(x: Tensor, dense: bool) -> dict[str, Tensor]:
    """The extras before any step, for these points."""
    zeros = torch.zeros_like(x[..., :1, :])
    found = {"centre": x.mean(-2, keepdim=True), "variance": zeros, "information": zeros}
    found["widest"] = torch.ones_like(zeros)
    if not dense:
        return found
    identity = torch.diag_embed(torch.ones_like(x[..., 0, :]))
    found |= dict.fromkeys(("root", "inverse_root"), identity)
    # Products square the condition number, which single precision has no room for.
    return found | dict.fromkeys(("position_products", "force_products"), identity.double())


def natural_scale(variance: Tensor, information: Tensor, otherwise: Tensor) -> Tensor:
    """A unit for each coordinate, from its variance and its mean squared force.

    It is the geometric mean of the two widths that they imply. For a normal law with independent
    coordinates that is exact from any cloud about the mean, however wide.
    """
    square = torch.minimum((variance / information).sqrt(), _WIDEST * variance)
    return torch.where((square > 0) & square.isfinite(), square.sqrt(), otherwise)


def rounded(units: Mapping[str, Tensor], offsets: Tensor) -> Tensor:
    """Displacements in the round units."""
    z = offsets / units["scale"]
    return z @ units["inverse_root"] if "root" in units else z


def learnt(
    mu: Measure, force: Tensor, old: Mapping[str, Tensor], is_open: Tensor
) -> dict[str, Tensor]:
    """The extras after one more step. The units change only while `is_open`."""
    weight = _MEMORY / (old["steps"] + _MEMORY)

    def pooled(name: str, values: Tensor) -> Tensor:
        return torch.lerp(old[name], values.mean(-2, keepdim=True), weight)

    offsets = mu.space.difference(mu.points, old["centre"])
    new = {
        "centre": old["centre"] + weight * offsets.mean(-2, keepdim=True),
        "variance": pooled("variance", offsets.square()),
        "information": pooled("information", force.square()),
    }
    units = {"scale": natural_scale(new["variance"], new["information"], old["scale"])}
    if "root" in old:
        for name, values in (("position_products", offsets), ("force_products", force)):
            products = values.double().mT @ values.double() / mu.size
            new[name] = torch.lerp(old[name], products, weight.double())
        units |= _roots(new, units["scale"], mu.size * (1 + old["steps"] / 4))
    new |= {name: torch.where(is_open, value, old[name]) for name, value in units.items()}
    # One turn of power iteration.
    z, axis = rounded(new, offsets), torch.nn.functional.normalize(old["widest"], dim=-1)
    widest = pooled("widest", z * (z * axis).sum(-1, keepdim=True))
    return new | {"widest": torch.where(widest == 0, old["widest"], widest)}


def _roots(moments: Mapping[str, Tensor], scale: Tensor, count: Tensor) -> dict[str, Tensor]:
    """`natural_scale` for matrices: the Σ that solves Σ G Σ = C, for the products C of positions
    and G of forces. A ridge keeps it diagonal until the `count` of draws is well above d.
    """
    outer, dimension = scale.double().mT * scale.double(), scale.shape[-1]
    ridge = (dimension / count.double()) ** 4
    identity = torch.eye(dimension, dtype=torch.float64, device=scale.device)

    def regular(products: Tensor) -> Tensor:
        diagonal = products.diagonal(dim1=-2, dim2=-1)[..., None, :]
        return products + identity * ((ridge + _LEAST_RIDGE) * diagonal + (diagonal == 0))

    lower = torch.linalg.cholesky(regular(moments["force_products"] * outer))
    values, axes = torch.linalg.eigh(
        lower.mT @ regular(moments["position_products"] / outer) @ lower
    )
    fourth_roots = values.clamp(min=1e-14 * values.amax(-1, keepdim=True))[..., None, :] ** 0.25
    inverse_root = lower @ (axes / fourth_roots) @ axes.mT
    return {
        "root": torch.linalg.inv(inverse_root).to(scale),
        "inverse_root": inverse_root.to(scale),
    }
