"""The data that a network is fitted to, in units that its neurons can work with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as nn

from stochflow.errors import InputError, unknown
from stochflow.numerics.inputs import as_tensor, placed

Loss = Callable[[Tensor, Tensor], Tensor]

_LARGEST, _NARROWEST, _FARTHEST = 10.0, 0.05, 5.0
"""A column is off scale if its root mean square is larger, its standard deviation narrower, or its
mean more standard deviations from zero than these. Neurons of order one then saturate, or are
nearly constant over the data."""

LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared": lambda f, y: 0.5 * (f - y).square().sum(-1),
    "logistic": lambda f, y: (nn.softplus(f) - y.clamp(min=0) * f).sum(-1),
    "cross-entropy": lambda f, y: -(y * f.log_softmax(-1)).sum(-1),
}


OWN_LOSS = (
    "your own loss(outputs, targets) must give one value for each example, as "
    "lambda f, y: (f - y).abs().sum(-1) does"
)

_TORCH_LOSSES = {
    "MSELoss": "squared",
    "BCEWithLogitsLoss": "logistic",
    "CrossEntropyLoss": "cross-entropy",
}


def require_unreduced(loss: str | Loss) -> None:
    """Refuse a loss of torch's that gives one number for all examples."""
    kind = type(loss)
    if kind.__module__.startswith("torch.nn") and getattr(loss, "reduction", "none") != "none":
        names = [_TORCH_LOSSES[kind.__name__]] if kind.__name__ in _TORCH_LOSSES else LOSSES
        offer = " or ".join(f'loss="{name}"' for name in names)
        raise InputError(f"nn.{kind.__name__} pools all examples; pass {offer}, or else {OWN_LOSS}")


def choice(what: str, given: Any, table: dict[str, Any]) -> Any:
    if callable(given):
        return given
    if (name := str(given).lower().replace("_", "-")) not in table:
        raise unknown(what, given, table)
    return name


def rows(name: str, given: Any) -> Tensor:
    """A tensor with one entry of its first axis for each example, and at least one more axis."""
    values = as_tensor(name, given)
    if not values.ndim or not values.numel():
        raise InputError(f"{name} must have one row per example, got shape {list(values.shape)}")
    return values[:, None] if values.ndim == 1 else values


def labels(targets: Tensor, loss: str | Loss) -> Tensor:
    """The targets `[n, k]` as this loss takes them."""
    if targets.ndim != 2:
        raise InputError(f"targets must have one row per example, got shape {list(targets.shape)}")
    if loss == "cross-entropy" and targets.shape[1] == 1:
        if ((targets < 0) | (targets % 1 != 0)).any():
            raise InputError("cross-entropy needs class numbers 0, 1, ... or rows of probabilities")
        return nn.one_hot(targets[:, 0].long()).to(targets)
    if loss == "logistic" and not ((targets == -1) | ((targets >= 0) & (targets <= 1))).all():
        raise InputError("the logistic loss needs labels 0 and 1, or −1 and 1")
    return targets


class Units(NamedTuple):
    """Data are origin + unit × what the neurons see."""

    origin: Tensor
    unit: Tensor

    @staticmethod
    def of(data: Tensor, standardise: bool | None) -> "Units | None":
        """Mean and standard deviation of each column, or with `None` of those that are off scale.

        Examples with several axes, such as images, count as one column.
        """
        if standardise is False:
            return None
        columns = data.detach() if data.ndim == 2 else data.detach().reshape(-1, 1)
        mean, deviation = columns.mean(0), columns.std(0, correction=0)
        varies = deviation > 1e-12 * mean.abs()
        is_off = (deviation < _NARROWEST) | (mean.abs() > _FARTHEST * deviation)
        is_off = (torch.hypot(mean, deviation) > _LARGEST) | (varies & is_off) | bool(standardise)
        if not is_off.any():
            return None
        return Units(torch.where(is_off, mean, 0), torch.where(is_off & varies, deviation, 1))

    def standard(self, data: Tensor) -> Tensor:
        """From the data's units to the neurons'."""
        return (data - placed(self.origin, data)) / placed(self.unit, data)

    def original(self, values: Tensor) -> Tensor:
        """The inverse of `standard`."""
        return placed(self.origin, values) + placed(self.unit, values) * values
