"""Tracks Pending pods that have room and should bind soon. Growth waits for them.

One that does not bind in time is ignored for a while; otherwise we would shrink a job for it, grow the job back, and
repeat.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from autoscaler.control.backend import Backend
from autoscaler.model.kube.pods.pod import Pod, PodKey
from autoscaler.model.times import format_time, parse_time
from autoscaler.model.timing import Timing
from autoscaler.planning.job_reasons import Receiver
from autoscaler.planning.pending.results import PendingPods
from autoscaler.sources.kube.events import PastWarning

_DID_NOT_BIND = "DidNotBind"
_ONE_MORE_TRY = 15
"""Seconds in which the scheduler comes back to a pod that has just got room. Its longest back-off is 10."""


class PendingPodExpectations:
    """How long each group of pending pods is waited for, and the pods that are being ignored."""

    def __init__(self, backend: Backend, timing: Timing) -> None:
        self._backend, self._timing = backend, timing
        self._ignored_until: dict[PodKey, float] = {}
        self._groups: dict[tuple[Receiver, str], tuple[int, float]] | None = None
        """By owner and status: how many pods there are, and until when they are expected."""

    def ignored(self, now: float) -> set[PodKey]:
        cluster = self._backend.cluster
        self._ignored_until = {k: end for k, end in self._ignored_until.items() if now < end and k in cluster.waiting}
        return set(self._ignored_until)

    def recall(self, past: Iterable[PastWarning]) -> None:
        for key, uid, reason, _, at in past:
            pod = self._backend.cluster.waiting.get(key)
            if reason == _DID_NOT_BIND and pod and pod.uid == uid:
                self._ignore(pod, at)

    def deadlines(self) -> list[float]:
        return [*(end for _, end in (self._groups or {}).values()), *self._ignored_until.values()]

    def expected(self, pending: Sequence[PendingPods], now: float) -> list[PendingPods]:
        """Call it with every plan."""
        placed = [pods for pods in pending if pods.row.status != "unplaceable"]
        counts = Counter[tuple[Receiver, str]]()
        for key, _, row, _ in placed:
            counts[key, row.status] += row.count
        groups: dict[tuple[Receiver, str], tuple[int, float]] = {}
        for pods in placed:
            group = pods.key, pods.row.status
            before, end = (self._groups or {}).get(group, (None, 0.0))
            # The timer restarts only when fewer are Pending, or more of the same would hold growth up for ever.
            groups[group] = counts[group], self._end(pods, now) if before is None or counts[group] < before else end
        self._groups = groups
        late = [pods for pods in placed if now >= groups[pods.key, pods.row.status][1]]
        # Workers above a job's minimum are taken back instead.
        for _, pod, row, _ in late:
            if row.reason == "fits" and not row.above_minimum and pod.exists and pod.key not in self._ignored_until:
                until = format_time(self._ignore(pod, now))
                message = f"it had room and did not bind; no job shrinks for it until {until}"
                self._backend.event(pod, _DID_NOT_BIND, message, warning=True)
        return [pods for pods in placed if now < groups[pods.key, pods.row.status][1]]

    def _ignore(self, pod: Pod, at: float) -> float:
        """With the pods like it. For at least as long as it has waited already, so that each further try is rarer."""
        until = at + max(self._timing.longest_back_off, at - parse_time(pod.created) if pod.created else 0)
        alike = (
            key
            for key, other in self._backend.cluster.waiting.items()
            if (other.namespace, other.shape) == (pod.namespace, pod.shape)
        )
        self._ignored_until |= dict.fromkeys(alike, until)
        return until

    def _end(self, pods: PendingPods, now: float) -> float:
        if pods.row.status == "helped":
            return now + self._timing.leave_timeout
        timeout = self._timing.bind_timeout
        if self._groups is None and pods.pod.created:
            # It waited before we started, and every `plan --apply` should not sit that out anew.
            return min(now + timeout, max(parse_time(pods.pod.created) + timeout, now + _ONE_MORE_TRY))
        return now + timeout
