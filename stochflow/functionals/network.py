"""The risk of a two-layer neural network whose neurons are the particles."""

from collections.abc import Callable
from typing import Any

import attrs
import torch
from torch import Tensor
from torch.nn import functional as nn

from stochflow.errors import InputError
from stochflow.functionals.examples import Loss, choice
from stochflow.functionals.risk import Risk, risk_fields
from stochflow.laws import Measure
from stochflow.numerics import autodiff

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "softplus": nn.softplus,
    "gelu": nn.gelu,
}


@attrs.frozen(eq=False, init=False)
class TwoLayerNetwork(Risk):
    """The mean of loss(f(z), y) over the data, for f(z) = ∫ a · activation(w·z + b) dμ(a, w, b).

    `inputs` is `[n, p]` and `targets` `[n]` or `[n, k]`, so a particle has `dimension` = k + p + 1
    coordinates. "logistic" takes labels 0 and 1 or ±1, and "cross-entropy" takes class numbers or
    rows of probabilities. The activation may be any elementwise function, and the loss any
    function from two `[..., k]` tensors to `[...]`. With `batch_size`, each step sees that many
    examples, drawn with replacement.

    Columns that are far from unit scale are standardised, in the inputs and in the targets of the
    squared loss. The risk is in those units, and `predict` in the data's. `standardise` may also be
    True for all columns, or False for none.
    """

    activation: str | Callable[[Tensor], Tensor]

    def __init__(
        self,
        inputs: Any,
        targets: Any,
        activation: str | Callable[[Tensor], Tensor] = "tanh",
        loss: str | Loss = "squared",
        batch_size: int | None = None,
        *,
        standardise: bool | None = None,
    ) -> None:
        activation = choice("activation", activation, ACTIVATIONS)
        fields = risk_fields(inputs, targets, loss, batch_size, standardise)
        self.__attrs_init__(activation=activation, **fields)
        if self.inputs.ndim != 2:
            raise InputError(
                f"inputs must have one row per example, got shape {list(self.inputs.shape)}"
            )

    @property
    def dimension(self) -> int:
        """The number of coordinates of a particle: output weights, input weights and the bias."""
        return self.targets.shape[-1] + self.inputs.shape[-1] + 1

    def _neurons(self, x: Tensor, z: Tensor) -> Tensor:
        a, w = self._layers(x)
        return self._activate(w @ _with_ones(z).mT)[..., None] * a[..., None, :]

    # The output is linear in a, so the rest are matrix products that never form `_neurons`.
    # Where torch takes the step, that makes it two to four times as fast.

    def _outputs(self, mu: Measure, z: Tensor) -> Tensor:
        a, w = self._layers(mu.points)
        return self._activate(_with_ones(z) @ w.mT) @ (a * mu.weights[..., None])

    def _against(self, x: Tensor, z: Tensor, pull: Tensor) -> Tensor:
        a, w = self._layers(x)
        return ((self._activate(w @ _with_ones(z).mT) @ pull) * a).sum(-1)

    def _block_gradient(self, mu: Measure, z: Tensor, y: Tensor) -> Tensor:
        (a, w), z = self._layers(mu.points), _with_ones(z)
        hidden, slope = autodiff.value_and_gradient(self._activate, z @ w.mT)
        pull = self._pull(hidden @ (a * mu.weights[..., None]), y)
        is_scalar = a.shape[-1] == 1
        in_w = ((pull * z).mT @ slope) * a.mT if is_scalar else z.mT @ (slope * (pull @ a.mT))
        return torch.cat([pull.mT @ hidden, in_w], -2).mT.contiguous()

    def _layers(self, x: Tensor) -> tuple[Tensor, Tensor]:
        self._require_dimension(x)
        k = self.targets.shape[-1]
        return x[..., :k], x[..., k:]

    def _activate(self, z: Tensor) -> Tensor:
        return self.activation(z) if callable(self.activation) else ACTIVATIONS[self.activation](z)


def _with_ones(z: Tensor) -> Tensor:
    """One more column, for the bias."""
    return nn.pad(z, (0, 1), value=1.0)
