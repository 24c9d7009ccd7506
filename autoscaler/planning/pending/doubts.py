"""Whether a pending pod lacks only room. No job shrinks for one that would not start if it had some."""

from functools import cached_property
from typing import NamedTuple

from autoscaler.model.job import Job
from autoscaler.model.kube.pods.groups import VolcanoPodGroup
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.spec import DEFAULT_SCHEDULER
from autoscaler.model.times import format_duration, parse_time
from autoscaler.planning.pending.gangs import Gangs
from autoscaler.planning.state import PlanState


class Doubt(NamedTuple):
    """Why room might not start a pod, and whether room that is free is still kept for it."""

    message: str
    keeps_room: bool = False


class Doubts:
    """What the cluster shows of its schedulers, queues and gangs."""

    def __init__(self, state: PlanState) -> None:
        self._capacity, self._limits = state.capacity, state.limits
        self.gangs = Gangs(state.capacity.cluster)

    def of(self, pod: Pod, job: Job | None = None) -> Doubt | None:
        """`job` is the one that a pod which does not exist yet is due to."""
        if pod.key in self._limits.ignored_pods:
            return Doubt("it has had room and did not bind, so no job shrinks for it")
        volcano = self._capacity.volcano
        group = self.gangs.group(pod, job.key if job else None)
        # Where a Queue's limit explains it, a shrink within that Queue would start it.
        if pod.queued and not (group and volcano.excess([(pod, max(self.gangs.lacks(group), 1))])):
            return Doubt("its scheduler holds it for a queue or a quota, so room would not start it")
        if refusal := volcano.not_open(pod):
            return Doubt(f"{refusal}, so room would not start it")
        if pod.seen_by_scheduler or (
            group and (group.status.conditions or (isinstance(group, VolcanoPodGroup) and group.status.phase))
        ):
            return None
        if pod.exists:
            return self._unseen(pod) if pod.created else None
        # A job that has no creation time is only proposed, and no scheduler could have looked at it.
        name = _scheduler(pod)
        if job and job.created is not None and name != DEFAULT_SCHEDULER and name not in self._working:
            return Doubt(f"there is no sign that the scheduler {name} is running", keeps_room=True)
        return None

    def _unseen(self, pod: Pod) -> Doubt | None:
        """A scheduler marks a pod within moments. kube-scheduler is taken to be about to."""
        name, timeout = _scheduler(pod), self._limits.timing.bind_timeout
        if name == DEFAULT_SCHEDULER and (pod.shape.spec.scheduling_gates or not self._shows_marks):
            return None
        if (ends := parse_time(pod.created) + timeout) <= self._capacity.now:
            return Doubt(f"the scheduler {name} has not looked at it in {format_duration(timeout)}; is it running?")
        self._capacity.replan_times.append(ends)
        return None if name == DEFAULT_SCHEDULER else Doubt(f"the scheduler {name} has yet to look at it", True)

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


def _scheduler(pod: Pod) -> str:
    return pod.shape.spec.scheduler_name or DEFAULT_SCHEDULER
