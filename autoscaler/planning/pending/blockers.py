"""Whether a pending pod lacks only room. No job shrinks for one that would not start if it had some."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from autoscaler.model.job import Job
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.kube.pod_groups import VolcanoPodGroup
from autoscaler.model.kube.pod_spec import DEFAULT_SCHEDULER
from autoscaler.model.times import format_duration, parse_time
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_reasons import Receiver
from autoscaler.planning.job_state import JobState
from autoscaler.planning.pending.gangs import Gangs
from autoscaler.planning.state import PlanState

NEVER_MADE = "its pods have had room and were not made, so none is kept for them"


class Blocker(NamedTuple):
    """Why a pod might not start even with room, and whether room that is free is still kept for it."""

    message: str
    keeps_room: bool = False


class Blockers:
    """Finds each pod's `Blocker`, by what the cluster shows of its schedulers, queues and gangs."""

    def __init__(self, state: PlanState) -> None:
        self._capacity, self._context = state.capacity, state.context
        self.gangs = Gangs(state.capacity.cluster)

    def of(self, pod: Pod, job: Job | None = None) -> Blocker | None:
        """`job` is the one that a pod which does not exist yet is due to."""
        if pod.exists and pod.key in self._context.ignored_pods:
            return Blocker("it has had room and did not bind, so no job shrinks for it")
        volcano = self._capacity.volcano
        group = self.gangs.group(pod, job.key if job else None)
        # Where a Queue's limit explains it, a shrink within that Queue would start it.
        if pod.queued and not (group and volcano.excess([(pod, max(self.gangs.lacks(group), 1))])):
            return Blocker("its scheduler holds it for a queue or a quota, so room would not start it")
        if refusal := volcano.not_open(pod):
            return Blocker(f"{refusal}, so room would not start it")
        if pod.seen_by_scheduler or (
            group and (group.status.conditions or (isinstance(group, VolcanoPodGroup) and group.status.phase))
        ):
            return None
        if pod.exists:
            return self._unseen(pod)
        # A job that has no creation time is only proposed, and no scheduler could have looked at it.
        name = _scheduler(pod)
        if job and job.created is not None and name != DEFAULT_SCHEDULER and name not in self._working:
            return Blocker(f"there is no sign that the scheduler {name} is running", keeps_room=True)
        return None

    def never_made(self, key: Receiver) -> bool:
        """Whether the controller has given up on the pods that a job or a gang is due."""
        return key in self._context.ignored_pods or PodKey(key.namespace, "") in self._context.ignored_pods

    def of_due_pods(self, planned: JobState) -> Blocker | None:
        """The API server may be refusing them. Where it is not, the first of them soon exists, and speaks for all."""
        job, capacity, timeout = planned.job, self._capacity, self._context.timing.bind_timeout
        if not (job.fixed_due or job.lacks_nodes) or due_since(job, capacity) is None:
            return None
        due = Counter(i for replica in job.replicas for i in replica.due)
        if not (due or job.fixed_due) or any(planned.admitted[i].refusal for i in due):
            return None
        if job.status.phase != "Binding" and self.never_made(job.key):  # That phase has a deadline of its own.
            return Blocker(NEVER_MADE)
        pods = (*job.workers, *job.fixed_pods)
        if (
            not all(pod.node for pod in pods)
            or self.gangs.owned_by(job.key)
            or capacity.quotas.refusal([(planned.admitted[i].pod, count) for i, count in due.items()])
            or not capacity.cluster.pods  # A dump without pods says nothing by the lack of one.
        ):
            return None
        if self._context.applied or (pods and capacity.now >= _last_made(job) + timeout):
            return Blocker(
                "its controller has yet to make its pods, and no job shrinks until one exists", keeps_room=True
            )
        if capacity.now < _last_made(job) + timeout:
            return None
        return Blocker(f"its controller has made no pod in {format_duration(timeout)}; see the job's Events")

    def deadlines(self) -> Iterator[float]:
        """When a scheduler, or a job's controller, will have had long enough."""
        yield from (self._seen_by(pod) for pod in self._capacity.cluster.waiting.values() if not pod.seen_by_scheduler)
        for job in () if self._context.applied else self._capacity.jobs:
            if job.lacks_pods:
                yield _last_made(job) + self._context.timing.bind_timeout

    def _seen_by(self, pod: Pod) -> float:
        """When its scheduler should have marked it. Infinity where the lack of a mark says nothing."""
        unmarked = _scheduler(pod) == DEFAULT_SCHEDULER and (pod.shape.spec.scheduling_gates or not self._shows_marks)
        return math.inf if unmarked or not pod.created else parse_time(pod.created) + self._context.timing.bind_timeout

    def _unseen(self, pod: Pod) -> Blocker | None:
        """A scheduler marks a pod within moments. kube-scheduler is taken to be about to."""
        name, timeout = _scheduler(pod), self._context.timing.bind_timeout
        if (deadline := self._seen_by(pod)) == math.inf:
            return None
        if deadline <= self._capacity.now:
            return Blocker(f"the scheduler {name} has not looked at it in {format_duration(timeout)}; is it running?")
        return None if name == DEFAULT_SCHEDULER else Blocker(f"the scheduler {name} has yet to look at it", True)

    @cached_property
    def _shows_marks(self) -> bool:
        """A trimmed dump has no conditions, and so says nothing by the lack of one."""
        return any(
            p.node and p.seen_by_scheduler for pods in self._capacity.cluster.pods.values() for p in pods.values()
        )

    @cached_property
    def _working(self) -> set[str]:
        pods = (pod for pods in self._capacity.cluster.pods.values() for pod in pods.values())
        return set(map(_scheduler, (pod for pod in pods if pod.node or pod.seen_by_scheduler)))


def due_since(job: Job, capacity: Capacity) -> float | None:
    """When its pods fell due, as far as that shows. None if no controller can be expected to make them yet."""
    now, workload = capacity.now, capacity.cluster.workloads.get(job.key.workload)
    if job.created is None or (workload and workload.proposed) or (job.stopped and now < (job.status.until or 0)):
        return None
    return now if job.workers or job.fixed_pods else _last_made(job)


def _last_made(job: Job) -> float:
    newest = max((pod.created for pod in (*job.workers, *job.fixed_pods)), default="")
    return max(job.created or 0, job.last_resize or 0, parse_time(newest) if newest else 0)


def _scheduler(pod: Pod) -> str:
    return pod.shape.spec.scheduler_name or DEFAULT_SCHEDULER
