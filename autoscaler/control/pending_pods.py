"""Ends the wait for pods that have room and do not bind or are never made, and for pods that keep ending.

Growth waits for such pods. Once the wait is over they are ignored for a while; otherwise we would shrink a job for
them, grow the job back, and repeat. That is stored on the pod or the job, so `plan` and the next leader know it too.
"""

import time
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.control.backend import Backend
from autoscaler.control.statuses import WRITING_TIME, Statuses
from autoscaler.model.job import JobKey
from autoscaler.model.kube.pod import IGNORED_UNTIL, Pod, PodKey
from autoscaler.model.times import format_time, parse_time
from autoscaler.model.timing import Timing
from autoscaler.planning.job_reasons import Receiver
from autoscaler.planning.pending.groups import PendingPods

_DID_NOT_BIND = "DidNotBind"
_ONE_MORE_TRY = 15
"""Seconds in which the scheduler comes back to a pod that has just got room. Its longest back-off is 10."""


class _Waste(NamedTuple):
    """For how long room has been kept for pods that then went without it, and when that last ended."""

    seconds: float
    end: float
    limit: float
    """The seconds from which such pods are ignored."""


class PendingPodExpectations:
    """How long each group of pending pods is waited for, and the pods that are being ignored."""

    def __init__(self, backend: Backend, statuses: Statuses, timing: Timing) -> None:
        self._backend, self._statuses, self._timing = backend, statuses, timing
        self._ignored_until: dict[PodKey, float] = {}
        self._never_made: dict[Receiver, float] = {}
        """Until when the pods that each job or gang is due are ignored."""
        self._groups: dict[tuple[Receiver, str], tuple[int, float]] | None = None
        """By owner and status: the fewest pods that there have been, and until when they are expected."""
        self._with_room: dict[tuple[Receiver, str], tuple[Pod, float]] = {}
        """By key and uid: the pods for which room is kept, and since when."""
        self._waste: dict[Hashable, _Waste] = {}
        self._ending_since: dict[tuple[str, str], float] = {}
        """By namespace and node: since when some pod has always been terminating there."""

    def ignored(self, now: float) -> set[Receiver]:
        cluster, memory = self._backend.cluster, self._timing.longest_back_off
        self._ignored_until = {k: end for k, end in self._ignored_until.items() if now < end and k in cluster.waiting}
        self._never_made = {key: end for key, end in self._never_made.items() if now < end}
        self._waste = {kind: waste for kind, waste in self._waste.items() if now < waste.end + memory}
        ignored = {*self._ignored_until, *self._never_made}
        if spent := {kind for kind, waste in self._waste.items() if waste.seconds >= waste.limit}:
            ignored.update(key for key, pod in cluster.waiting.items() if spent.intersection(self._kinds(pod)))
            ignored.update(kind for kind in spent if isinstance(kind, PodKey))
        places = {key: (pod.namespace, pod.node) for key, pod in cluster.terminating.items()}
        self._ending_since = {place: self._ending_since.get(place, now) for place in places.values()}
        return ignored | {
            key for key, at in places.items() if now >= self._ending_since[at] + self._timing.leave_timeout
        }

    def write(self) -> bool:
        """Stores it on each pod that has been given up on. Returns False if it ran out of time."""
        until = time.monotonic() + WRITING_TIME
        for key, end in self._ignored_until.items():
            if (pod := self._backend.cluster.waiting.get(key)) and pod.ignored_until != (text := format_time(end)):
                if time.monotonic() >= until:
                    return False
                self._backend.annotate_pod(pod, IGNORED_UNTIL, text)
        return True

    def deadlines(self) -> list[float]:
        ends, timing = [end for _, end in (self._groups or {}).values()], self._timing
        ends += [end + timing.bind_timeout for end in ends]
        ends += (waste.end + timing.longest_back_off for waste in self._waste.values())
        ends += (since + timing.leave_timeout for since in self._ending_since.values())
        return [*ends, *self._ignored_until.values(), *self._never_made.values()]

    def expected(self, pending: Sequence[PendingPods], now: float) -> list[PendingPods]:
        """Call it with every plan."""
        due = {pods.key for pods in pending if pods.due}
        self._never_made = {key: end for key, end in self._never_made.items() if key in due}
        placed = [pods for pods in pending if pods.row.status != "unplaceable"]
        counts = Counter[tuple[Receiver, str]]()
        for pods in placed:
            counts[pods.key, pods.row.status] += pods.row.count
        groups: dict[tuple[Receiver, str], tuple[int, float]] = {}
        for pods in placed:
            group = pods.key, pods.row.status
            # The timer restarts only when fewer are Pending than ever, or more of the same would hold growth up.
            known = (self._groups or {}).get(group)
            groups[group] = known if known and counts[group] >= known[0] else (counts[group], self._end(pods, now))
        self._groups = groups
        with_room = [pods for pods in placed if pods.row.status == "fits"]
        self._count_waste(with_room, due, now)
        for pods in with_room:
            # Workers that we added are taken back first.
            if now >= groups[pods.key, "fits"][1] + self._timing.bind_timeout * pods.row.above_minimum:
                self._give_up(pods, now)
        return [pods for pods in placed if now < groups[pods.key, pods.row.status][1]]

    def _give_up(self, pods: PendingPods, now: float) -> None:
        if pods.pod.exists and pods.pod.key not in self._ignored_until:
            self._ignore(pods.pod, now)
            message = f"it had room and did not bind; no job shrinks for it until the time in its {IGNORED_UNTIL}"
            self._backend.event(pods.pod, _DID_NOT_BIND, message, warning=True)
        elif pods.due and pods.key not in self._never_made:
            until = self._never_made[pods.key] = int(now + self._timing.longest_back_off)
            if isinstance(pods.key, JobKey):
                job = self._statuses[pods.key]
                self._statuses.set(job.with_status(replace(job.status, ignored_until=until)))
                message = "its controller has not made its pods (see its other Events), so no room is kept for them"
                self._backend.event(pods.key, _DID_NOT_BIND, message, warning=True)

    def _count_waste(self, with_room: Sequence[PendingPods], due: set[Receiver], now: float) -> None:
        """Pods that are made afresh, each within the timeout, carry on the wait of those before them."""
        cluster, kept = self._backend.cluster, {}
        for pods in with_room:
            for pod in [pods.pod] if pods.due else pods.members:
                identity = (pod.key, pod.uid) if pod.exists else (pods.key, "")
                kept[identity] = pod, self._with_room[identity][1] if identity in self._with_room else now
        for (key, uid), (pod, since) in self._with_room.items():
            if (key, uid) in kept:
                continue
            if isinstance(key, JobKey):
                went = key.workload not in cluster.workloads or key in due
            else:
                went = pod.exists and not ((same := cluster.pod(*key)) and (same.node or same.uid == uid))
            for kind, limit in self._kinds(pod).items() if went or key in self._ignored_until else ():
                seconds, end, _ = self._waste.get(kind, (0, 0, 0))
                self._waste[kind] = _Waste(seconds + now - max(since, end), now, limit)
        self._with_room = kept

    def _kinds(self, pod: Pod) -> dict[Hashable, float]:
        """What its waste counts against, each with a limit.

        No harm comes of ignoring a namespace's pods until a scheduler has seen them. After that they may be a
        colleague's, so all of them get longer than those that are just like this one.
        """
        limit = 2 * self._timing.bind_timeout
        if pod.seen_by_scheduler:
            return {(pod.namespace, pod.shape): limit, (pod.namespace, True): self._timing.leave_timeout}
        return {(pod.namespace, False) if pod.exists else pod.key: limit}

    def _ignore(self, pod: Pod, at: float) -> None:
        """With the pods like it. For at least as long as it has waited already, so that each further try is rarer."""
        until = int(at + max(self._timing.longest_back_off, at - parse_time(pod.created) if pod.created else 0))
        alike = [
            key
            for key, other in self._backend.cluster.waiting.items()
            if (other.namespace, other.shape) == (pod.namespace, pod.shape)
        ]
        self._ignored_until |= dict.fromkeys(alike, until)

    def _end(self, pods: PendingPods, now: float) -> float:
        if pods.row.status == "helped" or pods.row.reason == "nominated":
            return now + self._timing.leave_timeout
        timeout = self._timing.bind_timeout
        # It waited before we started, and every `plan --apply` should not sit that out anew.
        if self._groups is None and pods.pod.created:
            return min(
                now + timeout, max(parse_time(pods.pod.created) + timeout, now + _ONE_MORE_TRY * pods.pod.exists)
            )
        return now + timeout
