"""Whether a job's workers crash or stay unready. What a pod does not say counts as fine."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autoscaler.model.job import Job, Replica
from autoscaler.model.kube.pod import CRASH_LOOP, Pod, PodFaults
from autoscaler.model.times import format_time, time_or_none

PATIENCE = 300
"""Seconds for which a worker may be unready after it, or the last of its peers, has started."""
_RESTARTING = 0.4
"""For this share of that time after a resize, a worker that exits is taken to restart for the resize."""
_MANY_RESTARTS = 3
_SHORT_RUN = 600
"""After a longer run the kubelet too forgets a container's earlier crashes."""
_RECOVERY = 300
"""Seconds without a crash after which a job is healthy again. Between crashes, a worker with no probe is Ready."""
_REPLACEMENT = 900
"""A Job's controller waits for up to ten minutes before it replaces a worker that keeps failing."""


class Symptom(NamedTuple):
    """One sign of ill health, and when it counts."""

    start: float
    end: float
    onset: float | None
    """When the trouble began, if the pods tell."""
    message: str


def symptoms(job: Job, patience: float = PATIENCE) -> list[Symptom]:
    """Past, present and to come if the pods stay as they are."""
    if not job.faulty_pods:
        return []
    resized = -math.inf if job.last_resize is None else job.last_resize
    restarted = resized + patience * _RESTARTING
    running = [(pod, pod.faults) for pod in job.faulty_pods if pod.faults and not pod.finished]
    return [
        *(found for pod, faults in running for found in _crashes(pod, faults, resized, restarted)),
        *_failures(job, resized, restarted),
        *_unready(job, running, resized, patience),
    ]


def present(found: list[Symptom], now: float) -> list[Symptom]:
    return [symptom for symptom in found if symptom.start <= now < symptom.end]


def ready_at(replicas: Sequence[Replica]) -> float | None:
    """When the last of these workers became Ready. None while one is missing, starting or unready."""
    pods = [pod for replica in replicas for pod in replica.pods]
    if not pods or any(replica.due for replica in replicas):
        return None
    if any(pod.phase != "Running" or (pod.faults and pod.faults.unready) for pod in pods):
        return None
    return time_or_none(max(pod.ready_since for pod in pods)) or 0


def _crashes(pod: Pod, faults: PodFaults, resized: float, restarted: float) -> Iterator[Symptom]:
    """Of a container that its kubelet restarts."""
    began, ended = map(time_or_none, faults.failed_run or ("", ""))
    repeated = faults.restarts >= _MANY_RESTARTS
    short = began is not None and ended is not None and ended - began < _SHORT_RUN
    # The Ready condition of such a pod keeps changing, so its last run may tell of an earlier onset.
    times = (time_or_none(faults.unready_since), began if repeated and short else None)
    onset = min(filter(None, times), default=ended)
    restarts = f"{faults.restarts} restart{'s' * (faults.restarts != 1)}"
    if faults.waiting == CRASH_LOOP:
        start = -math.inf if repeated else restarted
        yield Symptom(start, math.inf, onset, f"worker {pod.name} is in {CRASH_LOOP}, after {restarts}")
    elif repeated and short and ended is not None and not resized <= ended < restarted:
        yield Symptom(-math.inf, ended + _RECOVERY, onset, f"worker {pod.name} keeps crashing, with {restarts}")


def _failures(job: Job, resized: float, restarted: float) -> Iterator[Symptom]:
    """Of pods that are replaced. One crash takes down all workers at once, so only that of a replacement counts."""
    runs = sorted(
        (ended, time_or_none(pod.faults.failed_run[0] if pod.faults.failed_run else "") or created, created, pod.name)
        for pod in job.faulty_pods
        if pod.finished and pod.faults and (created := time_or_none(pod.created))
        if (ended := time_or_none(pod.faults.failed_run[1] if pod.faults.failed_run else pod.faults.unready_since))
    )
    if not runs:
        return
    ended, began, created, name = runs[-1]
    earlier = [end for end, *_ in runs[:-1] if created - _REPLACEMENT <= end <= created]
    if earlier and ended - began < _SHORT_RUN:
        whole = ready_at(job.replicas) is not None
        if not (whole and resized <= ended < restarted):
            end = ended + (_RECOVERY if whole else _REPLACEMENT)
            start = restarted if resized <= earlier[0] else -math.inf
            yield Symptom(start, end, earlier[0], f"its workers keep failing: {name} did at {format_time(ended)}")


def _unready(job: Job, running: list[tuple[Pod, PodFaults]], resized: float, patience: float) -> Iterator[Symptom]:
    workers = [pod for replica in job.replicas for pod in replica.pods if pod.node]
    unready = [(pod, faults) for pod, faults in running if faults.unready]
    # A worker may be unready only because it waits for peers: one that pulls its image, or those of its minimum.
    starting = any(pod.phase == "Pending" and not (pod.faults and pod.faults.waiting) for pod in workers)
    if starting or (job.sizes and len(workers) < job.minimum * len(job.templates)):
        unready = [(pod, faults) for pod, faults in unready if faults.waiting]
    times = [
        (since, pod.name, t)
        for pod, t in unready
        if (since := time_or_none(t.unready_since) or time_or_none(pod.created))
    ]
    if not times:
        return
    since, name, faults = min(times)
    starts = (pod.faults.started if pod.faults else "" if pod.restarts else pod.ready_since for pod in workers)
    start = max(since, resized, -math.inf if faults.waiting else time_or_none(max(starts)) or -math.inf) + patience
    state = f"is in {faults.waiting}" if faults.waiting else f"has been unready since {format_time(since)}"
    ready = len(workers) - sum(faults.unready for _, faults in running)
    yield Symptom(start, math.inf, since, f"{ready}/{len(workers)} workers are Ready: {name} {state}")
