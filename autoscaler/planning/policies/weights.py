"""How much each job counts under `throughput`. Short jobs first is what lowers the mean completion time."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby

from autoscaler.model.job import Job
from autoscaler.speed.curve import expected_speed

AGES, _AGEING = (600, 1200, 2400, 4800), 0.8
"""At each of these ages in seconds, a job keeps this much of its weight: one that has run for long is likely to go on
for long. The last is a floor, so that nobody starves. They are steps, so that a plan does not change by the second."""
_LEAST = 0.05
"""The weight of a rank at the very least, so that among many jobs the longest do not starve."""


def by_age(job: Job, now: float) -> float:
    return _AGEING ** bisect_right(AGES, _age(job, now))


def by_work_left(jobs: Sequence[tuple[Job, float]], now: float) -> list[float]:
    """For jobs that compete, each with the share of the cluster that one replica takes.

    Of n jobs, the one with most work left has 1/n and the one with least has 1. One with no finish time keeps its
    weight by age, and is ranked as if it were half done.
    """
    weights = [by_age(job, now) for job, _ in jobs]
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
                weights[i] = min(ranked, most, weights[i] if _is_past_due(jobs[i][0], now) else 1)
            ahead += 1
    return weights


def _is_past_due(job: Job, now: float) -> bool:
    return job.record.due is not None and now >= job.record.due


def _work_left(job: Job, now: float) -> float:
    """In replica-seconds at its minimum, so that a resize does not change a job's rank."""
    left = job.time_left(now)
    speed, slowest = (expected_speed(job.throughput, size) for size in (max(job.size, 1), max(job.minimum, 1)))
    return (_age(job, now) if left is None else left) * max(job.minimum, 1) * min(speed / max(slowest, 1e-300), 1e9)


def _age(job: Job, now: float) -> float:
    """With no time to go by, a job is taken to be old."""
    return math.inf if job.created is None else max(now - job.created, 0)
