"""A network whose neurons are copies of any torch module."""

import copy
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from stochflow.errors import InputError
from stochflow.functionals.examples import Loss
from stochflow.functionals.risk import Risk, risk_fields
from stochflow.numerics.inputs import placed
from stochflow.validation import of_type


@attrs.frozen(eq=False, init=False)
class Neurons(Risk):
    """The mean of loss(f(z), y) over the data, for f(z) = ∫ module_x(z) dμ(x).

    A particle x is the module's trainable parameters, flattened in the order of `parameters()`.
    The module maps inputs `[n, ...]` to `[n]` or `[n, k]`. A copy of it is used, in eval mode.
    The other arguments are those of `TwoLayerNetwork`, but a module may rely on the data's units,
    so data far from unit scale are refused until `standardise` is True or False.
    """

    module: nn.Module

    def __init__(
        self,
        module: nn.Module,
        inputs: Any,
        targets: Any,
        loss: str | Loss = "squared",
        batch_size: int | None = None,
        *,
        standardise: bool | None = None,
    ) -> None:
        own = copy.deepcopy(of_type("module", module, base=nn.Module)).double().eval()
        has_codes = any(isinstance(part, nn.Embedding) for part in own.modules())
        fields = risk_fields(inputs, targets, loss, batch_size, standardise, keeps_inputs=has_codes)
        self.__attrs_init__(module=own, **fields)
        if not self.dimension:
            raise InputError(
                f"{type(module).__name__} has no trainable parameters, so its particles would have "
                "no coordinates; wrap its tensors in nn.Parameter"
            )
        if standardise is None:
            self._require_unit_scale()
        self._require_fit()

    @property
    def dimension(self) -> int:
        """The number of the module's trainable parameters."""
        return sum(p.numel() for p in self.module.parameters() if p.requires_grad)

    def _neurons(self, x: Tensor, z: Tensor) -> Tensor:
        self._require_dimension(x)
        each = torch.vmap(self._neuron, (0, None))
        if self.targets.ndim > 2:  # each replica has a minibatch of its own
            return torch.vmap(each)(x, z)
        return each(x.flatten(0, -2), z).unflatten(0, x.shape[:-1])

    def _neuron(self, x: Tensor, z: Tensor) -> Tensor:
        """`[d]` and `[n, ...]` → `[n, k]`."""
        tensors, start = {}, 0
        for name, value in (*self.module.named_parameters(), *self.module.named_buffers()):
            if value.requires_grad:
                tensors[name] = x[start : start + value.numel()].reshape(value.shape)
                start += value.numel()
            elif value.is_floating_point():
                tensors[name] = placed(value, z)
        outputs = torch.func.functional_call(self.module, tensors, (z,))
        return outputs[:, None] if isinstance(outputs, Tensor) and outputs.ndim == 1 else outputs

    def _require_unit_scale(self) -> None:
        units = {"inputs": self._input_units, "targets": self._target_units}
        if off := " and ".join(name for name, found in units.items() if found):
            raise InputError(
                f"the {off} are far from unit scale, where ordinary layers learn little, but to "
                f"rescale them would change what {type(self.module).__name__} computes; pass "
                "standardise=True to fit it to standardised columns, or standardise=False if it "
                "is written for the data's own units"
            )

    @torch.no_grad()
    def _require_fit(self) -> None:
        name, k = type(self.module).__name__, self.targets.shape[-1]
        # As many examples as outputs would hide a transposed result.
        z = self.inputs.detach()[torch.arange(k + 2) % len(self.inputs)]
        try:
            outputs = self._neurons(z.new_zeros(2, self.dimension), z)
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise InputError(
                f"{name} cannot be a neuron for inputs of shape {list(z.shape)}: {error!s:.300}. "
                "It must take one such tensor, return one, and work under torch.vmap"
            ) from error
        if outputs.shape[1:] != (len(z), k):
            raise InputError(
                f"the output of {name} does not fit the targets: for {len(z)} examples it has "
                f"shape {list(outputs.shape[1:])}, and the targets need [{len(z)}, {k}]"
            )
