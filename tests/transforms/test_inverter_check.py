import numpy as np
import pytest

import stochflow as sf
from stochflow.testing.inverters import check
from stochflow_laplace import Auto, Talbot


class Altered(sf.Inverter):
    def __init__(self, inner, change):
        self.inner, self.change = inner, change

    def invert(self, transform, t, *, abscissa, rtol):
        return self.change(self.inner.invert(transform, t, abscissa=abscissa, rtol=rtol))


class BlindToOscillation(sf.Inverter):
    def invert(self, transform, t, *, abscissa, rtol):
        return Auto(frequency=0).invert(transform, t, abscissa=abscissa, rtol=rtol)


@pytest.mark.parametrize(
    ("inverter", "fault"),
    [
        (Altered(Auto(), lambda e: sf.Estimate(e.value + 1e-6, e.error)), "false error bar at t"),
        (Altered(Auto(), lambda e: sf.Estimate(e.value, np.inf)), "not within 5%"),
        (Altered(Auto(), lambda e: e.value), "not an Estimate"),
        (Altered(Auto(), lambda e: e[None]), "returns the shape"),
        (Altered(Talbot(), lambda e: e), "set needs_left_half_plane"),
        (BlindToOscillation(), "false error bar at t = 500"),
    ],
)
def test_the_check_names_the_fault_of_an_inverter(inverter, fault):
    with pytest.raises(AssertionError, match=fault):
        check(inverter)
