import pytest
import torch

import stochflow as sf


@pytest.mark.parametrize(
    "make",
    [
        lambda p: sf.schedules.Power(exponent=p),
        lambda p: sf.schedules.Cosine(1.0, duration=p),
        lambda p: sf.kernels.InverseMultiquadric(exponent=p),
        lambda p: sf.Box(-1, p),
    ],
)
def test_a_gradient_is_not_dropped_in_silence(make):
    with pytest.raises(sf.InputError, match="gradient"):
        make(torch.tensor(0.5, requires_grad=True))
