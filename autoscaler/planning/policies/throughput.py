"""The `throughput` policy: each next worker goes to the job that gains most by it.

It raises the sum, over jobs, of a weight times the logarithm of speed. The logarithm makes curves in different units
comparable, and values a worker by the share that it adds, so that a job with few workers outbids one with many.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.requests import total
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.quantity import PODS
from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_duration
from autoscaler.planning.policies.curve import Curve, expected_speed
from autoscaler.planning.policies.policy import Move

# Both go in steps, so that a plan does not change from one second to the next.
_AGES, _AGEING = (600, 1200, 2400, 4800), 0.8
"""At each of these ages in seconds, a job keeps this much of its weight: one that has run for long is likely to go on
for long, and short jobs first is what lowers the mean. The last is a floor, so that nobody starves."""
_PAYBACKS = (180, 600, 1800, 3600)
"""Seconds in which a resize has to repay its restart: about as long as the job has kept its present size."""

_ALL_SIZES = 128
_ROUNDING = 1e-9


class _Scaling(NamedTuple):
    useful: list[int]
    """The sizes that are faster than every smaller one."""
    speeds: list[float]
    corners: list[int]
    slopes: list[float]
    """From each corner to the next, of the concave hull of log speed, less a restart at any size but the present."""


class _Outlook(NamedTuple):
    scaling: _Scaling
    weight: float
    share: float
    """Of the cluster, that one replica takes: the largest of any resource."""
    payback: float
    restart: float
    """The factor in speed that repays a restart within `payback`."""


def turning_points(job: Job) -> list[float]:
    """The times at which the job's weight or payback time takes a step."""
    since = job.created if job.last_resize is None else job.last_resize
    ages = [] if job.created is None else [job.created + age for age in _AGES]
    return ages + ([] if since is None else [since + payback for payback in _PAYBACKS[1:]])


class Throughput:
    def __init__(self, min_gain: Fraction, capacity: Mapping[str, int], now: float) -> None:
        self._min_gain, self._capacity, self._now = float(min_gain), capacity, now
        self._outlooks: dict[JobKey, _Outlook] = {}

    def next_size(self, job: Job, size: int) -> int | Reason:
        if faster := self._faster(job, size, 0):
            return faster
        outlook = self._outlook(job)
        peak, gain = outlook.scaling.useful[-1], outlook.scaling.speeds[-1] / expected_speed(job.throughput, size) - 1
        if gain <= _ROUNDING or peak <= size:
            ends = job.throughput and peak >= job.throughput[-1][0]
            return Reason("peak", f"its throughput {'curve ends' if ends else 'peaks'} at {peak}")
        assumed = "" if job.throughput else " (assumed, for it has no curve)"
        cost, payback = format_duration(job.restart_cost), format_duration(outlook.payback)
        return Reason(
            "small-gain",
            f"{peak} would be {gain:.1%} faster{assumed}: too little to repay a {cost} restart in {payback}",
        )

    def score(self, job: Job, size: int) -> float:
        """What further workers would gain it, for the room that they take. The hull looks past dips."""
        if not job.sizes:
            return 0
        scaling, weight, share, *_ = self._outlook(job)
        return -scaling.slopes[max(bisect_right(scaling.corners, size) - 1, 0)] * weight / share

    def recently_resized(self, job: Job, size: int) -> bool:
        return False  # The restart is in the job's standing already.

    def min_useful_size(self, job: Job, size: int) -> int | None:
        return self._faster(job, size, self._min_gain)

    def min_donor_score(self, job: Job, size: int, new_size: int) -> float:
        return self.score(job, new_size - 1)

    def accepts(self, moves: Iterable[Move]) -> bool:
        """The hull only guides the search. This exact sum rises with every move, so moves cannot go in a circle."""
        gain = 0.0
        for job, *sizes in moves:
            before, after = (_log(self._net_speed(job, self.best_up_to(job, size))) for size in sizes)
            gain += self._outlook(job).weight * (after - before)
        return gain > _ROUNDING

    def best_up_to(self, job: Job, size: int) -> int:
        useful = self._outlook(job).scaling.useful
        if size < useful[0]:
            return size
        best = useful[bisect_right(useful, size) - 1]
        stays = job.minimum <= job.size <= size and self._net_speed(job, job.size) >= self._net_speed(job, best)
        return job.size if stays else best

    def _net_speed(self, job: Job, size: int) -> float:
        return expected_speed(job.throughput, size) / (1 if size == job.size else self._outlook(job).restart)

    def _faster(self, job: Job, size: int, gain: float) -> int | None:
        """The least size that is faster by `gain`, and repays a restart unless the plan restarts the job anyway."""
        outlook, speed = self._outlook(job), expected_speed(job.throughput, size)
        useful, speeds, *_ = outlook.scaling
        needed = max(speed * (1 + gain - _ROUNDING), speed * (outlook.restart if size == job.size else 1))
        i = max(bisect_right(speeds, needed), bisect_right(useful, size))
        return useful[i] if i < len(useful) else None

    def _outlook(self, job: Job) -> _Outlook:
        if job.key not in self._outlooks:
            # With no times to go by, a job is taken to be old and settled.
            age = math.inf if job.created is None else self._now - job.created
            steady = age if job.last_resize is None else self._now - job.last_resize
            payback = _PAYBACKS[max(bisect_right(_PAYBACKS, steady) - 1, 0)]
            restart = 1 + job.restart_cost / payback
            scaling = _scaling(job.throughput, job.sizes, job.size, restart)
            weight = _AGEING ** bisect_right(_AGES, age)
            self._outlooks[job.key] = _Outlook(scaling, weight, self._share(job), payback, restart)
        return self._outlooks[job.key]

    def _share(self, job: Job) -> float:
        requests = total({PODS: len(job.templates)}, *(shape_of(template.spec).requests for template in job.templates))
        shares = (amount / self._capacity[name] for name, amount in requests.items() if self._capacity.get(name))
        return max(shares, default=0) or 1


@lru_cache(maxsize=4096)
def _scaling(curve: Curve, sizes: Sequence[int], current: int, restart: float) -> _Scaling:
    useful: list[int] = []
    speeds: list[float] = []
    hull: list[tuple[int, float]] = []
    for size in _sample(curve, sizes, current):
        speed = expected_speed(curve, size)
        if not speeds or speed > speeds[-1]:
            useful.append(size)
            speeds.append(speed)
        point = size, _log(speed) - (0 if size == current else math.log(restart))
        while len(hull) > 1 and _slope(hull[-2], hull[-1]) <= _slope(hull[-1], point):
            hull.pop()
        hull.append(point)
    slopes = [_slope(left, right) for left, right in pairwise(hull)]
    return _Scaling(useful, speeds, [size for size, _ in hull], [*slopes, -math.inf])


def _sample(curve: Curve, sizes: Sequence[int], current: int) -> list[int]:
    """A maximum may be in the millions. Between the curve's own sizes, steps of under 1% are as good as any."""
    chosen, i = {len(sizes) - 1}, 0
    while i < len(sizes):
        chosen.add(i)
        i += 1 + i // _ALL_SIZES
    for size in (current, *(size for size, _ in curve)):
        above = bisect_right(sizes, size)
        chosen.update(i for i in (above - 1, above) if 0 <= i < len(sizes))
    return [sizes[i] for i in sorted(chosen)]


def _slope(left: tuple[int, float], right: tuple[int, float]) -> float:
    return (right[1] - left[1]) / (right[0] - left[0])


def _log(speed: float) -> float:
    """A speed is positive, but a share of a tiny one can round to nothing."""
    return math.log(max(speed, math.ulp(0)))
