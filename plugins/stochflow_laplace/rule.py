"""What the classical methods share: a fixed rule, and an error bar that does not trust it."""

from abc import abstractmethod

import attrs
import numpy as np

from stochflow.errors import InputError, whole
from stochflow.transforms import Estimate, Inverter
from stochflow.transforms.base import Transform
from stochflow_laplace.auto import Auto
from stochflow_laplace.sampling import Samples


@attrs.frozen(kw_only=True)
class FixedRule(Inverter):
    """A rule that turns F at the points `nodes / t` into t f(t).

    No such rule can see what its nodes miss, and two orders of it miss the same. So the error
    bar is the distance to the result of `Auto(frequency=frequency)`, plus that result's error.
    """

    frequency: float | None = None

    @abstractmethod
    def nodes(self) -> np.ndarray:
        """The points s t at which F is needed, `[K]`. Their conjugates are implied."""

    @abstractmethod
    def combine(self, values: np.ndarray) -> np.ndarray:
        """t f(t) for a real f, from F at the nodes: `[..., K]` → `[...]`."""

    def invert(
        self, transform: Transform, t: np.ndarray, *, abscissa: float, rtol: float
    ) -> Estimate:
        nodes = self.nodes() / t[:, None]
        own: list[np.ndarray] = []

        def with_own_nodes(s: np.ndarray) -> np.ndarray:
            """The rule's nodes travel with the first call, so that a smooth f needs only one."""
            if own:
                return transform(s)
            values = transform(np.concatenate([s, nodes.ravel() + abscissa]))
            own.append(values[len(s) :])
            return values[: len(s)]

        check = Auto(frequency=self.frequency).invert(
            with_own_nodes, t, abscissa=abscissa, rtol=rtol
        )
        # A complex f needs F at the conjugates of the nodes too, which takes a call of its own.
        is_complex = np.iscomplexobj(check.value)
        sample = Samples(transform if is_complex else lambda _: own[0], abscissa, is_complex)
        with np.errstate(all="ignore"):
            values = sample(nodes)
            advice = "; this method needs it on the left too, unlike 'auto'"
            sample.require_finite(nodes, values, advice if self.needs_left_half_plane else "")
            value = self.combine(values) / t
            return judged(sample.restore(t, value, np.zeros(value.shape)).value, check)


def judged(value: np.ndarray, check: Estimate) -> Estimate:
    """`value` with an error bar that covers all that the bar of `check` covers."""
    with np.errstate(all="ignore"):
        error = (abs(value - check.value) + check.error) * (1 + 1e-15)
    return Estimate(value, np.where(np.isfinite(error), error, np.inf))


def order_field(name: str, default: int, least: int, most: int) -> int:
    """An attrs field for the order of a rule."""

    def convert(value: int) -> int:
        if whole(name, value, least=least) > most:
            raise InputError(f"{name} must be at most {most}, got {value!r}")
        return int(value)

    return attrs.field(default=default, converter=convert)
