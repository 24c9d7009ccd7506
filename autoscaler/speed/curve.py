"""A job's speed at each size, from its `autoscale/throughput` curve."""

from bisect import bisect_left
from collections.abc import Sequence

Curve = Sequence[tuple[int, float]]
"""Sizes, ascending, and the speed at each."""

DEFAULT_EXPONENT = 0.75
"""With no curve, speed is taken to be size to this power: twice the workers are 68% faster."""
_CAUTIOUS_EXPONENT = 0.5


def expected_speed(curve: Curve, size: int) -> float:
    """Linear between the sizes given, and from zero up to the first. Beyond the last, no gain is assumed."""
    if not curve:
        return float(size**DEFAULT_EXPONENT)
    i = bisect_left(curve, (size,))
    if i == len(curve):
        return curve[-1][1]
    (left, low), (right, high) = curve[i - 1] if i else (0, 0.0), curve[i]
    return high if size == right else low + (high - low) * ((size - left) / (right - left))


def cautious_curve(size: int, most: int, maximum: int) -> Curve:
    """For a growth from `size` to at most `most` that is a guess, and should not outbid what is known of other jobs."""
    here = expected_speed((), size)
    return tuple(
        (n, min(expected_speed((), n), here * (n / size) ** _CAUTIOUS_EXPONENT)) for n in (*range(1, most + 1), maximum)
    )
