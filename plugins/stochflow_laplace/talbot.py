"""The Bromwich integral on a contour that bends round the negative real axis."""

from typing import ClassVar

import attrs
import numpy as np

from stochflow_laplace.rule import FixedRule, order_field


@attrs.frozen(kw_only=True)
class Talbot(FixedRule):
    """The trapezoidal rule on s t = r θ (cot θ + i), for |θ| < π and r = 2 `terms` / 5.

    This is Abate and Valkó's fixed Talbot method (2004). The contour must enclose every
    singularity, and F must stay bounded on the left: no delays, and little oscillation.
    """

    needs_left_half_plane: ClassVar[bool] = True

    terms: int = order_field("terms", 22, least=2, most=64)

    def nodes(self) -> np.ndarray:
        theta = self._angles()
        return 0.4 * self.terms * np.append(1, theta * (1 / np.tan(theta) + 1j))

    def combine(self, values: np.ndarray) -> np.ndarray:
        theta = self._angles()
        tangent = np.append(0.5, 1 + 1j * (theta / np.sin(theta) ** 2 - 1 / np.tan(theta)))
        return 0.4 * (values @ (tangent * np.exp(self.nodes()))).real

    def _angles(self) -> np.ndarray:
        """The θ above zero. At θ = 0 the formulas are replaced by their limits."""
        return np.pi * np.arange(1, self.terms) / self.terms
