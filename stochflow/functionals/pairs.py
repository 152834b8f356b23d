"""Functionals that are quadratic in the measure."""

import attrs
from torch import Tensor

from stochflow.distances import mmd2
from stochflow.distances.discrepancies import stein_kernel
from stochflow.errors import InputError
from stochflow.functionals.base import Functional
from stochflow.kernels import InverseMultiquadric, Kernel
from stochflow.laws import Atoms, Law, Measure
from stochflow.laws.adoption import adopt
from stochflow.laws.convert import as_measure, law_field
from stochflow.validation import checked, of_type


def _symmetric(kernel: Kernel, mu: Measure) -> Kernel:
    if not kernel.form(mu.space, mu.points).symmetric:
        raise InputError(
            f"{kernel!r} is not symmetric, so its force comes from no energy; "
            "average k(x, y) and k(y, x), or use dynamics.McKeanVlasov"
        )
    return kernel


@attrs.frozen(eq=False)
class Interaction(Functional):
    """The pair energy ½ ∬ k(x, y) dμ(x) dμ(y) of a symmetric kernel.

    If k is infinite at x = y, as −log ‖x − y‖ is, the self-pairs are left out.
    """

    kernel: Kernel = checked(of_type, base=Kernel)

    def value(self, mu: Measure) -> Tensor:
        return 0.5 * mu.integrate(self.kernel.convolve(mu, mu.points))

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        return _symmetric(self.kernel, mu).convolve(mu, x)

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        return _symmetric(self.kernel, mu).convolve_gradient(mu, mu.points if x is None else x)


@attrs.frozen(eq=False)
class MMD(Functional):
    """½ MMD²(μ, target) = ½ ∬ k d(μ − target) d(μ − target). The target is points."""

    kernel: Kernel = checked(of_type, base=Kernel)
    target: Law = checked(lambda _, given: Atoms(as_measure(given, "the target of MMD")))

    def _target(self, mu: Measure) -> Measure:
        return as_measure(adopt(self.target, mu.space, mu.dimension), "target")

    def value(self, mu: Measure) -> Tensor:
        return 0.5 * mmd2(mu, self.target, self.kernel)

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        return _symmetric(self.kernel, mu).witness(mu, self._target(mu), x)

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        x = mu.points if x is None else x
        return _symmetric(self.kernel, mu).witness(mu, self._target(mu), x, gradient=True)


@attrs.frozen(eq=False)
class KSD(Functional):
    """½ the squared kernel Stein discrepancy from a target, of which only the score is needed."""

    target: Law = law_field()
    kernel: Kernel = checked(of_type, InverseMultiquadric(), base=Kernel)

    def _energy(self, mu: Measure) -> Interaction:
        return Interaction(stein_kernel(self.target, self.kernel, mu))

    def value(self, mu: Measure) -> Tensor:
        return self._energy(mu).value(mu)

    def first_variation(self, mu: Measure, x: Tensor) -> Tensor:
        return self._energy(mu).first_variation(mu, x)

    def gradient(self, mu: Measure, x: Tensor | None = None) -> Tensor:
        return self._energy(mu).gradient(mu, x)
