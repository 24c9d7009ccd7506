"""A job's speed at every size: from its `autoscale/throughput` curve, or from the few sizes that were measured."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, pairwise

import numpy as np

from autoscaler.model.job import Job
from autoscaler.model.settings import Settings
from autoscaler.model.status import Curve

DEFAULT_EXPONENT = 0.75
"""With no curve, speed is taken to be size to this power: twice the workers are 68% faster."""
_CAUTIOUS_EXPONENT = 0.5
MARGIN = 0.07
"""Two speeds that are closer than this share are not told apart. The estimator measures each to a third of it."""
_SCALES_WELL = 0.5
"""A step whose speed rose at least as this power of the size shows no peak, whatever a fit makes of the noise."""
_WORTH_A_WORKER = 0.3
"""A gain within the margin is still taken if each added worker brings this share of what the others do."""
_FEW = 4
"""A job's peak is not looked for below this size."""
_APART = 1.3
"""Two sizes show how a job scales only if they differ by this factor."""
_STRAIGHT = 0.65
_MOST_HOPED = 1.25
_WORTH_A_TRIAL = 3600
"""Seconds that a job must have left."""
_ESTIMATES = 24
_MOST_DECLARED = 64
_SLOW_SETTLE = 60
"""Where settling takes fewer seconds, doubling from the start costs little."""
_LEAST, _MOST = 4, 16
_OF_MAXIMUM = 4
"""Its maximum is all that is known of its scale. The last two doublings, where most peaks lie, are still measured."""


def expected_speed(curve: Sequence[tuple[int, float]], size: int) -> float:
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


def change(measured: Curve, before: int, after: int) -> float | None:
    """The share by which it is faster at `after`. None unless both sizes were measured."""
    speeds = dict(measured)
    return speeds[after] / speeds[before] - 1 if before in speeds and after in speeds else None


def is_slower(measured: Curve, before: int, after: int) -> bool:
    return (change(measured, before, after) or 0) < -MARGIN


def peak(curve: Curve, sizes: Sequence[int]) -> int:
    """The least of the allowed sizes at which the job is fastest."""
    places = {i for size, _ in curve for i in (bisect_right(sizes, size) - 1, bisect_left(sizes, size))}
    near = sorted(sizes[min(max(i, 0), len(sizes) - 1)] for i in places)
    return max(near, key=lambda size: expected_speed(curve, size))


def upper_hull(points: Iterable[tuple[int, float]]) -> list[tuple[int, float]]:
    """The corners of the least concave curve that none of these points is above. They ascend in x."""
    hull: list[tuple[int, float]] = []
    for point in points:
        while len(hull) > 1 and slope(hull[-2], hull[-1]) <= slope(hull[-1], point):
            hull.pop()
        hull.append(point)
    return hull


def slope(left: tuple[int, float], right: tuple[int, float]) -> float:
    return (right[1] - left[1]) / (right[0] - left[0])


@lru_cache(maxsize=4096)
def estimate(measured: Curve, declared: Curve, most: int) -> Curve:
    """The measured speeds, and estimates for other sizes up to `most`. Declared speeds give the shape, not the unit."""
    speeds, declared = dict(measured), _shape(declared)
    largest, between = measured[-1][0], _fit(measured, peaks=True)
    earlier = max((size for size in speeds if size * _APART <= largest), default=largest)
    rising = speeds[largest] / speeds[earlier] >= (largest / earlier) ** _SCALES_WELL
    beyond = _fit(measured, peaks=False) if rising else between

    def model(size: int) -> float:
        if declared and size <= declared[-1][0]:
            return expected_speed(declared, size)
        return between(size) if size <= largest else beyond(size)

    top = max(most, largest)
    sizes = {*range(1, min(top, _ESTIMATES) + 1), *(size for size, _ in declared if size <= top), top}
    sizes |= {round(top ** (i / _ESTIMATES)) for i in range(_ESTIMATES)} | {min(2 * largest, top)}
    known = list(speeds)
    curve = dict(speeds)
    for size in sizes - speeds.keys():
        i = bisect_left(known, size)
        low, high = known[max(i - 1, 0)], known[min(i, len(known) - 1)]
        shape = beyond if size > largest and not (declared and size <= declared[-1][0]) else model
        if declared and size > declared[-1][0] and low <= declared[-1][0] and low == high:
            # The declared curve ends, and says nothing of what follows.
            curve[size] = speeds[low] * expected_speed(declared, size) / expected_speed(declared, low)
        elif size < low and not declared:
            # Sizes beyond a peak fit a flat or falling line, by which one worker would do as well as any number.
            curve[size] = speeds[low] * min(shape(size) / shape(low), (size / low) ** DEFAULT_EXPONENT)
        elif low == high:
            curve[size] = speeds[low] * shape(size) / shape(low)
        else:
            shape = model if declared and high <= declared[-1][0] else between
            along = (size - low) / (high - low)
            curve[size] = shape(size) * ((1 - along) * speeds[low] / shape(low) + along * speeds[high] / shape(high))
    return tuple(sorted(curve.items()))


@lru_cache(maxsize=4096)
def planning_curve(measured: Curve, declared: Curve, sizes: Sequence[int], size: int) -> Curve:
    """The estimate, changed so that a job at `size` tries what may be much faster, and never moves for noise."""
    curve = dict(estimate(measured, declared, max(sizes[-1], size)))
    if not declared and (hope := _smaller_to_try(measured, sizes) or _worth_trying(measured, sizes)):
        curve[hope[0]] = max(hope[1], expected_speed(sorted(curve.items()), hope[0]))
    here = curve[size] = expected_speed(sorted(curve.items()), size)
    best = peak(tuple(sorted(curve.items())), sizes)
    gain = expected_speed(sorted(curve.items()), best) / here - 1
    stays = gain < MARGIN and not (best > size and gain >= _WORTH_A_WORKER * (best / size - 1))
    # Only a measurement of the present size can show that a smaller one is faster.
    unmeasured = size not in dict(measured)
    return tuple(
        (n, min(speed, here) if stays or (unmeasured and n < size) else speed) for n, speed in sorted(curve.items())
    )


def as_measured(job: Job, now: float) -> Job:
    """The job with its measured speeds in its curve, and without a finish time that is long overdue."""
    if job.finishes_at is not None and job.time_left(now) is None:
        job = replace(job, finishes_at=None)
    if job.observed_throughput and job.sizes and job.size:
        curve = _half_first(job, now) or planning_curve(job.observed_throughput, job.throughput, job.sizes, job.size)
        job = replace(job, throughput=curve)
    return job


def _half_first(job: Job, now: float) -> Curve:
    """A curve that has it try half its size, if it was grown to a large one unmeasured and may be past its peak."""
    (size, speed), *others = job.observed_throughput
    half, left = job.size_at_most(size // 2) or 0, job.time_left(now)
    if others or job.throughput or 2 * size <= job.maximum or half < max(job.submitted, _FEW + 1):
        return ()
    if job.size == size and left is not None and left < _WORTH_A_TRIAL:
        return ()
    return ((half, speed * _MOST_HOPED), (size, speed)) if job.size in (half, size) else ()


def thinned(curve: Curve) -> Curve:
    """An owner may declare any number of sizes, and must not slow the plan by that."""
    return curve[::-1][:: len(curve) // _MOST_DECLARED + 1][::-1]


def _shape(declared: Curve) -> Curve:
    """As shares of its fastest, kept within what can be multiplied by a measured speed."""
    fastest = max((speed for _, speed in declared), default=1)
    return tuple((size, max(speed / fastest, 1e-9)) for size, speed in thinned(declared))


def _smaller_to_try(measured: Curve, sizes: Sequence[int]) -> tuple[int, float] | None:
    """Half its smallest measured size and a speed to hope for, if growth gained nothing: its peak may be below."""
    (smallest, speed), fastest = measured[0], max(speed for _, speed in measured)
    if smallest * _APART > measured[-1][0] or fastest > speed * (1 + MARGIN):
        return None
    half = sizes[max(bisect_right(sizes, max(smallest // 2, _FEW)) - 1, 0)]
    return (half, fastest * _MOST_HOPED) if smallest > _FEW and half * _APART <= smallest else None


def _worth_trying(measured: Curve, sizes: Sequence[int]) -> tuple[int, float] | None:
    """A size beside the fastest, with its speed if the job's peak is sharper than the model can be."""
    points = [(0, 0.0), *measured]
    slopes = [slope(left, right) for left, right in pairwise(points)]
    fastest, hopes = max(speed for _, speed in measured), []
    for i in range(1, len(slopes)):
        (low, left), (high, right) = points[i : i + 2]
        place = bisect_right(sizes, (low + high) // 2) - 1
        if fastest not in (left, right) or high - low < max(3, low / 4) or place < 0 or sizes[place] <= low:
            continue
        # Once the measurements have begun to bend, the model follows them well enough.
        if slopes[i - 1] < _STRAIGHT * slopes[0]:
            continue
        speed = left + min(slopes[i - 1], slopes[0]) * (sizes[place] - low)
        if i + 1 < len(slopes):
            speed = min(speed, right - slopes[i + 1] * (high - sizes[place]))
        if speed > fastest * (1 + MARGIN):
            hopes.append((min(speed, fastest * _MOST_HOPED), sizes[place]))
    return (max(hopes)[1], max(hopes)[0]) if hopes else None


def _fit(measured: Curve, *, peaks: bool) -> Callable[[int], float]:
    """Seconds for a unit of work are A / n + B + C n: what is shared out, what is not, and the cost of talking.

    None of the three is negative. One size cannot tell them apart, two give A and B, and three give C.
    """
    if len(measured) == 1:
        return lambda size: float(size**DEFAULT_EXPONENT)
    sizes, speeds = np.array(measured).T
    unit = float(sizes[-1])
    # Each row is divided by its measured time, so that errors are relative.
    terms = np.column_stack([(sizes / unit) ** power * speeds / speeds.max() for power in (-1, 0, 1)])
    usable = range(3 if peaks and len(measured) > 2 else 2)
    least, best = math.inf, np.zeros(3)
    for chosen in (list(some) for count in usable for some in combinations(usable, count + 1)):
        weights = np.zeros(3)
        weights[chosen] = np.linalg.lstsq(terms[:, chosen], np.ones(len(sizes)))[0]
        if weights.min() >= 0 and (error := float(((terms @ weights - 1) ** 2).sum())) < least:
            least, best = error, weights
    a, b, c = best.tolist()
    return lambda size: float(1 / (a * unit / size + b + c * size / unit))


def head_start(job: Job, settings: Settings, now: float) -> int:
    """The size that a new job may reach unmeasured, or 0. Each doubling skipped saves a measurement and a restart."""
    speed = settings.speed
    if not speed or speed.settle < _SLOW_SETTLE or job.observed_throughput or not job.sizes:
        return 0
    if job.created is None or now >= job.created + speed.settle or job.maximum <= 2 * _LEAST:
        return 0
    return min(max(job.maximum // _OF_MAXIMUM, _LEAST), _MOST)
