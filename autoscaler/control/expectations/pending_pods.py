"""Tracks Pending pods that have room and should bind soon. Growth waits for them.

One that does not bind in time is ignored for a while; otherwise we would shrink a job for it, grow the job back, and
repeat.
"""

from collections import Counter
from collections.abc import Sequence

from autoscaler.cluster import Cluster
from autoscaler.control.timing import Timing
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.times import parse_time
from autoscaler.planning.job_reasons import Receiver
from autoscaler.planning.pending.results import PendingPods

_ONE_MORE_TRY = 15
"""Seconds in which the scheduler comes back to a pod that has just got room. Its longest back-off is 10."""


class PendingPodExpectations:
    """How long each group of pending pods is waited for, and the pods that are being ignored."""

    def __init__(self, timing: Timing, memory: float) -> None:
        self._timing, self._memory = timing, memory
        self._ignored_until: dict[PodKey, float] = {}
        self._groups: dict[tuple[Receiver, str], tuple[int, float]] | None = None
        """By owner and status: how many pods there are, and until when they are expected."""

    def ignored(self, cluster: Cluster, now: float) -> set[PodKey]:
        self._ignored_until = {k: end for k, end in self._ignored_until.items() if now < end and k in cluster.waiting}
        return set(self._ignored_until)

    def deadlines(self) -> list[float]:
        return [*(end for _, end in (self._groups or {}).values()), *self._ignored_until.values()]

    def expected(self, cluster: Cluster, pending: Sequence[PendingPods], now: float) -> list[PendingPods]:
        """Call it with every plan."""
        placed = [pods for pods in pending if pods.row.status != "unplaceable"]
        counts = Counter[tuple[Receiver, str]]()
        for key, _, row in placed:
            counts[key, row.status] += row.count
        groups: dict[tuple[Receiver, str], tuple[int, float]] = {}
        for pods in placed:
            group = pods.key, pods.row.status
            before, end = (self._groups or {}).get(group, (None, 0.0))
            # Only a fall is progress. More pods like those that do not bind would hold growth up for ever.
            groups[group] = counts[group], self._end(pods, now) if before is None or counts[group] < before else end
        self._groups = groups
        late = [pods for pods in placed if now >= groups[pods.key, pods.row.status][1]]
        # Workers above a job's minimum are taken back instead.
        if shapes := {
            (pod.namespace, pod.shape) for _, pod, row in late if row.reason == "fits" and not row.above_minimum
        }:
            alike = (key for key, pod in cluster.waiting.items() if (pod.namespace, pod.shape) in shapes)
            self._ignored_until |= dict.fromkeys(alike, now + self._memory)
        return [pods for pods in placed if now < groups[pods.key, pods.row.status][1]]

    def _end(self, pods: PendingPods, now: float) -> float:
        if pods.row.status == "helped":
            return now + self._timing.leave_timeout
        timeout = self._timing.bind_timeout
        if self._groups is None and pods.pod.created:
            # It waited before we started, and every `plan --apply` should not sit that out anew.
            return min(now + timeout, max(parse_time(pods.pod.created) + timeout, now + _ONE_MORE_TRY))
        return now + timeout
