"""A state as the list of tensors that compiled code works on."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from stochflow import compiler
from stochflow.integrators import State
from stochflow.laws import Measure
from stochflow.numerics import memo


class Packing:
    """The points, the weights unless they are equal, and then the extras, of states like `start`.

    `frame` is where compiled code keeps them. The `volatile` extras are never copied out of it.
    """

    def __init__(self, start: State, volatile: Collection[str] = ()) -> None:
        mu, self.form = start.measure, _form(start)
        if type(start) is not State or not all(
            isinstance(x, Tensor) for x in start.extras.values()
        ):
            raise compiler.Unsupported("its state holds something other than tensors")
        self.sizes = compiler.Sizes(mu.size, mu.batch[0] if mu.batch else None)
        self._space, self._names, self.volatile = mu.space, list(start.extras), volatile
        self._equal_weights = mu.weights if mu.equal_weights else None
        self.frame = compiler.Frame(self.tensors(start), self.sizes)
        others = 1 if mu.equal_weights else 2
        self.is_kept = [True] * others + [name not in volatile for name in self._names]
        self._loaded: tuple[State, int] | None = None

    def fits(self, state: State) -> bool:
        """Whether a state has the same form."""
        return (self._loaded is not None and state is self._loaded[0]) or _form(state) == self.form

    def tensors(self, state: State) -> list[Tensor]:
        """The tensors of a state that fits."""
        mu = state.measure
        weights = [] if mu.equal_weights else [mu.weights]
        return [mu.points, *weights, *(state.extras[name] for name in self._names)]

    def state(self, tensors: Sequence[Tensor]) -> State:
        """The inverse of `tensors`."""
        points, *extras = tensors
        if (weights := self._equal_weights) is None:
            weights = extras.pop(0)
        elif memo.is_recording():  # a constant, where a stored tensor would have to be read
            weights = torch.full_like(points[..., 0], 1 / points.shape[-2])
        mu = Measure.unchecked(points, weights, self._space, self._equal_weights is not None)
        return State(mu, dict(zip(self._names, extras, strict=True)))

    def load(self, state: State, step: int) -> None:
        """Make the frame hold this state for this step, unless it does already."""
        if self._loaded is None or self._loaded[0] is not state or self._loaded[1] != step:
            self.frame.put(self.tensors(state), step)
            self._loaded = state, step

    def unload(self, step: int) -> State:
        """A copy of what compiled steps have left in the frame."""
        state = self.state([self.frame.take(k, step, copy=c) for k, c in enumerate(self.is_kept)])
        self._loaded = state, step
        return state

    def spoil(self) -> None:
        """Note that the frame has been overwritten."""
        self._loaded = None


def _form(state: State) -> tuple:
    mu = state.measure
    tensors = {"": mu.points, **state.extras}
    kinds = {name: (x.shape, x.dtype) for name, x in tensors.items() if isinstance(x, Tensor)}
    return type(state), mu.space, mu.equal_weights, len(tensors), kinds


def first_particles(state: State, count: int) -> State:
    """The state of the first particles alone."""
    mu, axis = state.measure, len(state.measure.batch)

    def part(x: Tensor) -> Tensor:
        return x.narrow(axis, 0, count) if x.shape[axis : axis + 1] == (mu.size,) else x

    weights = part(mu.weights) / part(mu.weights).sum(-1, keepdim=True)
    few = Measure.unchecked(part(mu.points), weights, mu.space, mu.equal_weights)
    return State(few, {name: part(x) for name, x in state.extras.items()})
