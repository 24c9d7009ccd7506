"""The `throughput` policy: each next worker goes to the job that gains most by it.

It raises the sum, over jobs, of a weight times the logarithm of speed. The logarithm makes curves in different units
comparable, and values a worker by the share that it adds, so that a job with few workers outbids one with many.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple, Self

from autoscaler.lifecycle.saves import JUST_SAVED, saves
from autoscaler.model.job import Job
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.shape import total
from autoscaler.model.quantity import PODS
from autoscaler.model.reasons import Reason
from autoscaler.model.status import Curve
from autoscaler.model.times import format_duration
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.owners import believed_cost
from autoscaler.planning.policies.policy import Policy
from autoscaler.speed.curve import cautious_curve, expected_speed, head_start, slope, upper_hull

_PAYBACKS = (180, 600, 1800, 3600)
"""Seconds in which a resize has to repay its restart: about as long as the job has kept its present size."""

_AGES, _AGEING = (600, 1200, 2400, 4800), 0.8
"""At each of these ages in seconds, a job keeps this much of its weight: one that has run for long is likely to go on
for long. The last is a floor, so that nobody starves. They are steps, so that a plan does not change by the second."""
_LEAST = 0.05
"""The weight of a rank at the very least, so that among many jobs the longest do not starve."""

_NEARLY_LINEAR = 1.1
"""Real curves rise a little faster than the size here and there, and are left as they are."""
_ALL_SIZES = 128
_ROUNDING = 1e-9


class _Scaling(NamedTuple):
    """How a job's speed rises with its size."""

    useful: list[int]
    """The sizes that are faster than every smaller one."""
    speeds: list[float]
    corners: list[int]
    slopes: list[float]
    """From each corner to the next, of the concave hull of log speed, less a restart at any size but the present."""


class Throughput(Policy):
    """Scores a job by what further workers would gain it, for the room that they take."""

    uses_speed = charges_restarts = True

    def __init__(self, job: Job, pods: Sequence[Pod], capacity: Capacity) -> None:
        super().__init__(job, pods, capacity)
        since = job.created if job.last_resize is None else job.last_resize
        steady = math.inf if since is None else capacity.now - since
        requests, cluster = total({PODS: len(pods)}, *(pod.requests for pod in pods)), capacity.node_state.total
        if capacity.teams and capacity.teams.of_job[job.key].score(requests) < 0:
            steady = math.inf  # Nobody takes back what its team is guaranteed.
        if (left := job.time_left(capacity.now)) is not None:
            steady = min(steady, left)
        self._curve: Curve = (
            _at_most_linear(job.throughput, job.minimum, job.size) if job.throughput and job.sizes else job.throughput
        )
        if not job.throughput and 0 < job.size < (most := head_start(job, capacity.settings, capacity.now)):
            self._curve = cautious_curve(job.size, most, job.maximum)
        self._weight = _by_age(job, capacity.now)
        self._payback = _PAYBACKS[max(bisect_right(_PAYBACKS, steady) - 1, 0)]
        # Rounded, so that a plan does not change by the second.
        cost = job.restart_cost + saves(job, capacity.now).unsaved // JUST_SAVED * JUST_SAVED
        self._cost = believed_cost(cost, capacity.settings)
        self._restart = 1 + self._cost / self._payback
        """The factor in speed that repays a restart within the payback time."""
        self._share = max((n / cluster[name] for name, n in requests.items() if cluster.get(name)), default=0) or 1
        """Of the cluster, that one replica takes: the largest of any resource."""

    @classmethod
    def compare(cls, peers: Sequence[Self]) -> None:
        weights = _by_work_left([(peer.job, peer._share) for peer in peers], peers[0].capacity.now)
        for peer, weight in zip(peers, weights, strict=True):
            peer._weight = weight

    @staticmethod
    def replan_times(job: Job) -> list[float]:
        since = job.created if job.last_resize is None else job.last_resize
        ages = [] if job.created is None else [job.created + age for age in _AGES]
        ages += [job.status.latest_finish] if job.status.latest_finish else []
        return ages + ([] if since is None else [since + payback for payback in _PAYBACKS[1:]])

    def next_size(self, size: int) -> int | Reason:
        if faster := self._faster(size, 0):
            return faster
        curve = self.job.throughput
        peak, gain = self._scaling.useful[-1], self._scaling.speeds[-1] / expected_speed(self._curve, size) - 1
        if gain <= _ROUNDING or peak <= size:
            return Reason(
                "peak", f"its throughput {'curve ends' if curve and peak >= curve[-1][0] else 'peaks'} at {peak}"
            )
        assumed = "" if curve else " (assumed, for it has no curve)"
        cost = f"a {format_duration(self._cost)} restart in {format_duration(self._payback)}"
        return Reason("small-gain", f"{peak} would be {gain:.1%} faster{assumed}: too little to repay {cost}")

    def score(self, size: int) -> float:
        """The hull looks past dips in the curve, and has the cost of a restart in it."""
        if not self.job.sizes:
            return 0
        rise = self._scaling.slopes[max(bisect_right(self._scaling.corners, size) - 1, 0)]
        return -rise * self._weight / self._share

    def min_useful_size(self, size: int) -> int | None:
        return self._faster(size, float(self.capacity.settings.min_gain))

    def min_donor_score(self, new_size: int) -> float:
        return self.score(new_size - 1)

    def donor_score(self, size: int, new_size: int) -> float:
        """By the workers that it would lose. A job at its peak has no use for more, yet may need all that it has."""
        return self.score(new_size)

    def gain(self, size: int, new_size: int) -> float:
        """The hull only guides the search. This exact sum rises with every move, so moves cannot go in a circle."""
        before, after = (_log(self._net_speed(self.best_up_to(n))) for n in (size, new_size))
        return self._weight * (after - before)

    def best_up_to(self, size: int) -> int:
        job, useful = self.job, self._scaling.useful
        if size < useful[0]:
            return size
        best = useful[bisect_right(useful, size) - 1]
        stays = job.minimum <= job.size <= size and self._net_speed(job.size) >= self._net_speed(best)
        return job.size if stays else best

    @cached_property
    def _scaling(self) -> _Scaling:
        return _scaling(self._curve, self.job.sizes, self.job.size, self._restart)

    def _net_speed(self, size: int) -> float:
        return expected_speed(self._curve, size) / (1 if size == self.job.size else self._restart)

    def _faster(self, size: int, gain: float) -> int | None:
        """The least size that is faster by `gain`, and repays a restart unless the plan restarts the job anyway."""
        speed, (useful, speeds, *_) = expected_speed(self._curve, size), self._scaling
        needed = max(speed * (1 + gain - _ROUNDING), speed * (self._restart if size == self.job.size else 1))
        i = max(bisect_right(speeds, needed), bisect_right(useful, size))
        return useful[i] if i < len(useful) else None


@lru_cache(maxsize=4096)
def _at_most_linear(curve: Curve, minimum: int, current: int) -> Curve:
    """Twice the workers count as twice as fast at most, or a made-up curve would outbid every honest one."""
    for size in filter(None, sorted({minimum, max(current, minimum)})):
        best = max([expected_speed(curve, size), *(speed for n, speed in curve if minimum <= n < size)])
        if any(n > size and speed > _NEARLY_LINEAR * best * n / size for n, speed in curve):
            points = sorted({size: expected_speed(curve, size), **dict(curve)}.items())
            curve = tuple((n, min(speed, best * n / size) if n > size else speed) for n, speed in points)
    return curve


@lru_cache(maxsize=4096)
def _scaling(curve: Curve, sizes: Sequence[int], current: int, restart: float) -> _Scaling:
    useful: list[int] = []
    speeds: list[float] = []
    points = []
    for size in _sample(curve, sizes, current):
        speed = expected_speed(curve, size)
        if not speeds or speed > speeds[-1]:
            useful.append(size)
            speeds.append(speed)
        points.append((size, _log(speed) - (0 if size == current else math.log(restart))))
    hull = upper_hull(points)
    slopes = [slope(left, right) for left, right in pairwise(hull)]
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


def _log(speed: float) -> float:
    """A speed is positive, but a share of a tiny one can round to nothing."""
    return math.log(max(speed, math.ulp(0)))


def _by_age(job: Job, now: float) -> float:
    return _AGEING ** bisect_right(_AGES, _age(job, now))


def _by_work_left(jobs: Sequence[tuple[Job, float]], now: float) -> list[float]:
    """For jobs that compete, each with the share of the cluster that one replica takes.

    Of n jobs, the one with most work left has 1/n and the one with least has 1. One with no finish time keeps its
    weight by age, and is ranked as if it were half done.
    """
    weights = [_by_age(job, now) for job, _ in jobs]
    if all(job.finishes_at is None for job, _ in jobs):
        return weights
    work = [_work_left(job, now) * share for job, share in jobs]
    ahead, most = 0, 1.0
    for _, tied in groupby(sorted(range(len(jobs)), key=work.__getitem__), key=work.__getitem__):
        ranked = max(1 - ahead / len(jobs), _LEAST)
        for i in tied:
            if jobs[i][0].finishes_at is None:
                most = min(most, weights[i])  # Or else any finish time, however far, would be a gain.
            else:
                weights[i] = min(ranked, most, weights[i] if _is_late(jobs[i][0], now) else 1)
            ahead += 1
    return weights


def _is_late(job: Job, now: float) -> bool:
    return job.status.latest_finish is not None and now >= job.status.latest_finish


def _work_left(job: Job, now: float) -> float:
    """In replica-seconds at its minimum, so that a resize does not change a job's rank."""
    left = job.time_left(now)
    speed, slowest = (expected_speed(job.throughput, size) for size in (max(job.size, 1), max(job.minimum, 1)))
    return (_age(job, now) if left is None else left) * max(job.minimum, 1) * min(speed / max(slowest, 1e-300), 1e9)


def _age(job: Job, now: float) -> float:
    """With no time to go by, a job is taken to be old."""
    return math.inf if job.created is None else max(now - job.created, 0)
