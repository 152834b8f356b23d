"""Says why particles became infinite or NaN."""

from torch import Tensor, finfo

_FAR = 30  # times the size of the start: from there on, an exponential may have overflowed


def remedy(before: Tensor, after: Tensor, start: Tensor) -> str:
    """A NaN at points of ordinary size is no overflow: a coefficient has no value there."""
    if after.isinf().any() or before.abs().max() > finfo(before.dtype).max ** 0.1:
        return "give until= in place of dt and steps, lower dt, or use integrators.Tamed()"
    lost = before[after.isnan().any(-1)]
    point = lost[lost.amin(-1).argmin()].tolist()
    if max(map(abs, point)) > _FAR * (1 + start.abs().max().item()):
        return (
            f"the drift or diffusion overflows or has no value at {point!s:.80}, far from the "
            "start. If no particle should get there, lower dt or use integrators.Tamed(); "
            "otherwise keep the argument of a root, logarithm or exponential in range"
        )
    return (
        f"the drift or diffusion has no value at or near the point {point!s:.80}. Keep the "
        "argument of a root or logarithm in range, as in x.clamp(min=0).sqrt(), or confine the "
        "particles with space=sf.Box(low, high)"
    )
