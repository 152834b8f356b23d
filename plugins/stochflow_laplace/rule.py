"""What the classical methods share: a fixed rule, and an error bar that does not trust it."""

from abc import abstractmethod

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow.transforms import Estimate, Inverter, Transform
from stochflow.validation import whole
from stochflow_laplace.auto import Auto
from stochflow_laplace.sampling import Samples

_BLOCK = 2**15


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
        nodes = self.nodes()
        first, *others = blocks(t, len(nodes))
        own: list[np.ndarray] = []

        def with_own_nodes(s: np.ndarray) -> np.ndarray:
            """The first block travels with the first call, so that a small job needs only one."""
            if own:
                return transform(s)
            values = transform(np.concatenate([s, scaled(nodes, first).ravel() + abscissa]))
            own.append(values[len(s) :])
            return values[: len(s)]

        check = Auto(frequency=self.frequency).invert(
            with_own_nodes, t, abscissa=abscissa, rtol=rtol
        )
        sample = Samples(transform, abscissa, np.iscomplexobj(check.value))
        # A complex f needs F at the conjugates of the nodes too, which takes a call of its own.
        known = sample if sample.is_complex else Samples(lambda _: own[0], abscissa)
        with np.errstate(all="ignore"):
            parts = [self._apply(known, nodes, first)]
            parts += [self._apply(sample, nodes, block) for block in others]
            value = np.concatenate(parts, -1)
            return judged(known.restore(t, value, np.zeros(value.shape)).value, check)

    def _apply(self, sample: Samples, nodes: np.ndarray, t: np.ndarray) -> np.ndarray:
        values = sample(s := scaled(nodes, t))
        advice = "; this method needs it on the left too, unlike 'auto'"
        sample.require_finite(s, values, advice if self.needs_left_half_plane else "")
        return self.combine(values) / t


def blocks(t: np.ndarray, nodes: int) -> list[np.ndarray]:
    """The times, in blocks whose values of F stay in the cache."""
    size = max(_BLOCK // nodes, 1)
    return [t[start : start + size] for start in range(0, len(t), size)]


def scaled(nodes: np.ndarray, t: np.ndarray) -> np.ndarray:
    """nodes / t as `[T, K]`. NumPy would divide by t as if it were complex, which is slow."""
    return (np.ascontiguousarray(nodes, complex).view(float) / t[:, None]).view(complex)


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
