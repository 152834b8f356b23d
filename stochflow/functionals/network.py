"""The risk of a two-layer neural network whose neurons are the particles."""

import math
from collections.abc import Callable
from typing import Any

import attrs
import torch
from torch import Tensor
from torch.nn import functional as nn

from stochflow.errors import InputError, unknown
from stochflow.functionals.base import Functional
from stochflow.laws import Measure
from stochflow.laws.measure import aligned
from stochflow.numerics import autodiff
from stochflow.numerics.inputs import as_tensor, placed
from stochflow.numerics.labelled import matched_rows
from stochflow.numerics.noise import Noise
from stochflow.sums.tiles import bounded, pieces, tile_size
from stochflow.validation import whole

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "softplus": nn.softplus,
    "gelu": nn.gelu,
}
LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared": lambda f, y: 0.5 * (f - y).square().sum(-1),
    "logistic": lambda f, y: (nn.softplus(f) - y.clamp(min=0) * f).sum(-1),
    "cross-entropy": lambda f, y: -(y * f.log_softmax(-1)).sum(-1),
}


def _choice(what: str, given: Any, table: dict[str, Any]) -> Any:
    if callable(given):
        return given
    if (name := str(given).lower().replace("_", "-")) not in table:
        raise unknown(what, given, table)
    return name


@attrs.frozen(eq=False, init=False)
class TwoLayerNetwork(Functional):
    """The mean of loss(f(z), y) over the data, for f(z) = ∫ a · activation(w·z + b) dμ(a, w, b).

    `inputs` is `[n, p]` and `targets` `[n]` or `[n, k]`, so a particle has `dimension` = k + p + 1
    coordinates. "logistic" takes labels 0 and 1 or ±1, and "cross-entropy" takes class numbers or
    rows of probabilities. The activation may be any elementwise function, and the loss any
    function from two `[..., k]` tensors to `[...]`. With `batch_size`, each step sees that many
    examples, drawn with replacement.
    """

    inputs: Tensor
    targets: Tensor
    activation: str | Callable[[Tensor], Tensor]
    loss: str | Callable[[Tensor, Tensor], Tensor]
    batch_size: int | None

    def __init__(
        self,
        inputs: Any,
        targets: Any,
        activation: str | Callable[[Tensor], Tensor] = "tanh",
        loss: str | Callable[[Tensor, Tensor], Tensor] = "squared",
        batch_size: int | None = None,
    ) -> None:
        activation, loss = (
            _choice("activation", activation, ACTIVATIONS),
            _choice("loss", loss, LOSSES),
        )
        targets = matched_rows("the targets", targets, inputs)
        z, y = _rows("inputs", inputs), _rows("targets", targets)
        if len(z) != len(y):
            raise InputError(f"there are {len(z)} inputs but {len(y)} targets")
        if loss == "cross-entropy" and y.shape[1] == 1:
            if ((y < 0) | (y % 1 != 0)).any():
                raise InputError(
                    "cross-entropy needs class numbers 0, 1, ... or rows of probabilities"
                )
            y = nn.one_hot(y[:, 0].long()).to(z)
        if loss == "logistic" and not ((y == -1) | ((y >= 0) & (y <= 1))).all():
            raise InputError("the logistic loss needs labels 0 and 1, or −1 and 1")
        size = batch_size if batch_size is None else whole("batch_size", batch_size)
        self.__attrs_init__(z, y, activation, loss, size)

    @property
    def dimension(self) -> int:
        """The number of coordinates of a particle: output weights, input weights and the bias."""
        return self.targets.shape[-1] + self.inputs.shape[-1] + 1

    def predict(self, mu: Measure, inputs: Any) -> Tensor:
        """The outputs `[..., n, k]` of the network μ, which may be `result.final`."""
        z = _rows("inputs", inputs)
        if z.shape[-1] != self.inputs.shape[-1]:
            raise InputError(
                f"inputs must have {self.inputs.shape[-1]} columns, got shape {list(z.shape)}"
            )
        return torch.cat(
            [self._outputs(mu, block) for block, _ in self._blocks(mu.points, z, z)], -2
        )

    def value(self, mu: Measure) -> Tensor:
        risk = bounded(
            lambda x, w, z, y: self._risk(self._outputs(Measure.unchecked(x, w, mu.space), z), y),
            mu.weights.numel() * self.inputs.shape[-2],
        )
        return sum(risk(mu.points, mu.weights, z, y) for z, y in self._blocks(mu.points))  # type: ignore[return-value]

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        mu, x = aligned(mu, x)
        a, w = self._layers(x)
        return sum(  # type: ignore[return-value]
            ((self._activate(w @ z.mT) @ self._pull(self._outputs(mu, z), y)) * a).sum(-1)
            for z, y in self._blocks(max(x, mu.points, key=torch.numel))
        )

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        if x is not None:
            return super().gradient(mu, x)
        # An example's error needs only its own column, so each block is used while it is in cache.
        a, w = self._layers(mu.points)
        weighted, in_a, in_w = a * mu.weights[..., None], a.new_zeros(()), a.new_zeros(())
        for z, y in self._blocks(mu.points):
            hidden, slope = autodiff.value_and_gradient(self._activate, z @ w.mT)
            pull = self._pull(hidden @ weighted, y)
            in_a = in_a + pull.mT @ hidden
            if a.shape[-1] == 1:
                in_w = in_w + ((pull * z).mT @ slope) * a.mT
            else:
                in_w = in_w + z.mT @ (slope * (pull @ a.mT))
        return torch.cat([in_a, in_w], -2).mT.contiguous()

    def minibatch(self, noise: Noise) -> Functional:
        if self.batch_size is None or self.batch_size >= len(self.inputs):
            return self
        u = noise.uniform("minibatch", (self.batch_size, 2)).double()
        index = (
            (u[..., 0] + (u[..., 1] - 0.5) * torch.finfo(noise.like.dtype).eps) * len(self.inputs)
        ).long()
        index = index.clamp(0, len(self.inputs) - 1)
        z, y = (
            nn.embedding(index, placed(data, noise.like)) for data in (self.inputs, self.targets)
        )
        batch = object.__new__(type(self))
        batch.__attrs_init__(z, y, self.activation, self.loss, None)
        return batch

    def _layers(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if x.shape[-1] != self.dimension:
            raise InputError(
                f"a neuron of this network has {self.dimension} coordinates, but the particles "
                f"have {x.shape[-1]}; pass dimension=network.dimension to the experiment"
            )
        k = self.targets.shape[-1]
        return x[..., :k], x[..., k:]

    def _blocks(
        self, x: Tensor, z: Tensor | None = None, y: Tensor | None = None
    ) -> list[tuple[Tensor, Tensor]]:
        """The examples in blocks, with a column of ones for the bias."""
        z, y = (self.inputs, self.targets) if z is None or y is None else (z, y)
        rows = max(1, 2 * tile_size(x) // math.prod(x.shape[:-1]))
        z = nn.pad(placed(z, x), (0, 1), value=1.0)
        return list(zip(pieces(z, rows, -2), pieces(placed(y, x), rows, -2), strict=True))

    def _outputs(self, mu: Measure, z: Tensor) -> Tensor:
        a, w = self._layers(mu.points)
        return self._activate(z @ w.mT) @ (a * mu.weights[..., None])

    def _activate(self, z: Tensor) -> Tensor:
        return self.activation(z) if callable(self.activation) else ACTIVATIONS[self.activation](z)

    def _risk(self, outputs: Tensor, y: Tensor) -> Tensor:
        loss = self.loss if callable(self.loss) else LOSSES[self.loss]
        losses = loss(outputs, y)
        if losses.shape != outputs.shape[:-1]:
            raise InputError(
                f"the loss must map [..., k] to [...], but it gave shape {list(losses.shape)}"
            )
        return losses.sum(-1) / self.inputs.shape[-2]

    def _pull(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The derivative of the risk in the outputs."""
        if self.loss == "squared":
            return (outputs - y) / self.inputs.shape[-2]
        return autodiff.gradient(lambda f: self._risk(f, y), outputs)


def _rows(name: str, given: Any) -> Tensor:
    values = as_tensor(name, given)
    if values.ndim not in (1, 2) or not values.numel():
        raise InputError(f"{name} must have one row per example, got shape {list(values.shape)}")
    return values.reshape(len(values), -1)
