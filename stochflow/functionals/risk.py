"""The risk of a network that is the mean of its neurons, whatever a neuron is."""

import copy
import math
from abc import abstractmethod
from typing import Any

import attrs
import torch
from torch import Tensor
from torch.nn import functional as nn

from stochflow.errors import InputError
from stochflow.functionals.base import Functional
from stochflow.functionals.examples import (
    LOSSES,
    OWN_LOSS,
    Loss,
    Units,
    choice,
    labels,
    require_unreduced,
    rows,
)
from stochflow.laws import Measure
from stochflow.laws.measure import aligned
from stochflow.numerics import autodiff
from stochflow.numerics.inputs import placed
from stochflow.numerics.labelled import Columns, matched_rows
from stochflow.numerics.noise import Noise
from stochflow.sums.tiles import bounded, pieces, tile_size
from stochflow.validation import of_type, whole


@attrs.frozen(eq=False)
class Risk(Functional):
    """The mean of loss(f(z), y) over the data, for f(z) = ∫ neuron(x, z) dμ(x).

    `inputs` and `targets` hold the data as the neurons see them.
    """

    inputs: Tensor
    targets: Tensor
    loss: str | Loss
    batch_size: int | None
    _input_units: Units | None = attrs.field(repr=False)
    _target_units: Units | None = attrs.field(repr=False)
    _columns: Columns | None = attrs.field(repr=False)

    @property
    @abstractmethod
    def dimension(self) -> int:
        """The number of coordinates of a particle."""

    @abstractmethod
    def _neurons(self, x: Tensor, z: Tensor) -> Tensor:
        """The output of each neuron for each example, `[..., N, n, k]`."""

    def predict(self, mu: Measure, inputs: Any) -> Tensor:
        """The outputs `[..., n, k]` of the network μ, which may be `result.final`.

        A table's columns are matched by their labels to those that the network was given.
        """
        if self._columns:
            inputs = self._columns.matched("the inputs' columns", inputs)
        z = rows("inputs", inputs)
        if z.shape[1:] != (shape := self.inputs.shape[1:]):
            wanted = f"{shape[0]} columns" if len(shape) == 1 else f"examples of shape {[*shape]}"
            raise InputError(f"inputs must have {wanted}, got shape {list(z.shape)}")
        z = self._input_units.standard(z) if self._input_units else z
        blocks = pieces(placed(z, mu.points), self._block_size(mu.points), 0)
        outputs = torch.cat([self._outputs(mu, block) for block in blocks], -2)
        return self._target_units.original(outputs) if self._target_units else outputs

    def value(self, mu: Measure) -> Tensor:
        risk = bounded(
            lambda x, w, z, y: self._risk(self._outputs(Measure.unchecked(x, w, mu.space), z), y),
            mu.weights.numel() * self.targets.shape[-2],
        )
        return sum(risk(mu.points, mu.weights, z, y) for z, y in self._blocks(mu.points))  # type: ignore[return-value]

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        mu, x = aligned(mu, x)
        return sum(  # type: ignore[return-value]
            self._against(x, z, self._pull(self._outputs(mu, z), y))
            for z, y in self._blocks(max(x, mu.points, key=torch.numel))
        )

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        if x is not None:
            return super().gradient(mu, x)
        return sum(self._block_gradient(mu, z, y) for z, y in self._blocks(mu.points))  # type: ignore[return-value]

    def minibatch(self, noise: Noise) -> Functional:
        if self.batch_size is None or self.batch_size >= len(self.inputs):
            return self
        u = noise.uniform("minibatch", (self.batch_size, 2)).double()
        index = (
            (u[..., 0] + (u[..., 1] - 0.5) * torch.finfo(noise.like.dtype).eps) * len(self.inputs)
        ).long()
        index, batch = index.clamp(0, len(self.inputs) - 1), copy.copy(self)
        vars(batch).update(vars(self))
        for name, data in (("inputs", self.inputs), ("targets", self.targets)):
            picked = nn.embedding(index, placed(data, noise.like).flatten(1))
            object.__setattr__(batch, name, picked.unflatten(-1, data.shape[1:]))
        object.__setattr__(batch, "batch_size", None)
        return batch

    def _outputs(self, mu: Measure, z: Tensor) -> Tensor:
        return mu.integrate(self._neurons(mu.points, z))

    def _against(self, x: Tensor, z: Tensor, pull: Tensor) -> Tensor:
        """Σ pull · neuron(x, z) over the examples and the outputs."""
        return (self._neurons(x, z) * pull[..., None, :, :]).sum((-2, -1))

    def _block_gradient(self, mu: Measure, z: Tensor, y: Tensor) -> Tensor:
        """An example's error needs only its own outputs, so a block is used while it is cached."""
        pull = self._pull(self._outputs(mu, z), y)
        return autodiff.gradient(lambda x: self._against(x, z, pull), mu.points)

    def _require_dimension(self, x: Tensor) -> None:
        if x.shape[-1] != self.dimension:
            raise InputError(
                f"a neuron of this network has {self.dimension} coordinates, but the particles "
                f"have {x.shape[-1]}; pass dimension=network.dimension to the experiment"
            )

    def _block_size(self, x: Tensor) -> int:
        return max(1, 2 * tile_size(x) // math.prod(x.shape[:-1]))

    def _blocks(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The examples in blocks. A minibatch has the replicas' axis before theirs."""
        size, axis = self._block_size(x), self.targets.ndim - 2
        z, y = (pieces(placed(data, x), size, axis) for data in (self.inputs, self.targets))
        return list(zip(z, y, strict=True))

    def _risk(self, outputs: Tensor, y: Tensor) -> Tensor:
        loss = self.loss if callable(self.loss) else LOSSES[self.loss]
        losses = loss(outputs, y)
        if losses.shape != outputs.shape[:-1]:
            raise InputError(
                f"the loss must map [..., k] to [...], but it gave shape {list(losses.shape)}; "
                f"{OWN_LOSS}"
            )
        return losses.sum(-1) / self.targets.shape[-2]

    def _pull(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The derivative of the risk in the outputs."""
        if self.loss == "squared":
            return (outputs - y) / self.targets.shape[-2]
        return autodiff.gradient(lambda f: self._risk(f, y), outputs)


def risk_fields(
    inputs: Any,
    targets: Any,
    loss: str | Loss,
    batch_size: int | None,
    standardise: bool | None,
    *,
    keeps_inputs: bool = False,
) -> dict[str, Any]:
    """The fields of a `Risk`, from the arguments that users give."""
    if standardise is not None:
        of_type("standardise", standardise, base=bool)
    loss, targets = choice("loss", loss, LOSSES), matched_rows("the targets", targets, inputs)
    require_unreduced(loss)
    z, y = rows("inputs", inputs), labels(rows("targets", targets), loss)
    if len(z) != len(y):
        raise InputError(f"there are {len(z)} inputs but {len(y)} targets")
    of_z = None if keeps_inputs else Units.of(z, standardise)
    of_y = Units.of(y, standardise) if loss == "squared" else None
    z, y = (units.standard(data) if units else data for data, units in ((z, of_z), (y, of_y)))
    size = batch_size if batch_size is None else whole("batch_size", batch_size)
    layout = {"input_units": of_z, "target_units": of_y, "columns": Columns.of(inputs)}
    return {"inputs": z, "targets": y, "loss": loss, "batch_size": size, **layout}
