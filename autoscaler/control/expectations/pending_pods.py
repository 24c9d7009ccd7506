"""The waiting pods that growth must mind. One that the scheduler leaves for long has some other trouble."""

from collections import Counter
from collections.abc import Mapping

from autoscaler.cluster import Cluster
from autoscaler.control.timing import Timing
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.meta import Key
from autoscaler.model.kube.pod import Pod
from autoscaler.model.plan import Plan, Waiting
from autoscaler.model.times import parse_time

_ONE_MORE_TRY = 15
"""Seconds in which the scheduler comes back to a pod that has just got room. Its longest back-off is 10."""

_Line = tuple[str, str, str]


class PendingPodExpectations:
    def __init__(self, timing: Timing, memory: float) -> None:
        self.passed_over: dict[Key, float] = {}
        """The pods for which no job shrinks, and until when. Growth and shrinks for them would alternate for ever."""
        self._timing, self._memory = timing, memory
        self._lines: dict[_Line, tuple[int, float]] | None = None
        """How many pods each has, and until when they are minded."""

    def mark(self, cluster: Cluster, now: float) -> None:
        """Call it before every plan."""
        self.passed_over = {key: end for key, end in self.passed_over.items() if now < end and key in cluster.waiting}
        cluster.passed_over = set(self.passed_over)

    def expected(
        self, cluster: Cluster, jobs: Mapping[JobKey, Job], plan: Plan, now: float
    ) -> list[tuple[Waiting, float]]:
        """Each with the time at which it stops being expected. Call it with every plan."""
        placed = [waiting for waiting in plan.waiting if waiting.status != "unplaceable"]
        counts: Counter[_Line] = Counter()
        for waiting in placed:
            counts[_line(waiting)] += waiting.count
        lines = {}
        for line, count in counts.items():
            before, end = (self._lines or {}).get(line, (None, 0.0))
            # Only a fall is progress. More pods like those that do not bind would hold growth up for ever.
            if before is None or count < before:
                end = self._end(cluster, line, now)
            lines[line] = count, end
        self._lines = lines
        # Workers above a job's minimum are taken back instead.
        late = [w for w in placed if w.reason == "fits" and not w.above_minimum and now >= lines[_line(w)][1]]
        if kinds := {(pod.namespace, pod.shape) for waiting in late for pod in _pods(cluster, jobs, waiting)}:
            for key, pod in cluster.waiting.items():
                if (pod.namespace, pod.shape) in kinds:
                    self.passed_over[key] = now + self._memory
        return [(waiting, end) for waiting in placed if now < (end := lines[_line(waiting)][1])]

    def _end(self, cluster: Cluster, line: _Line, now: float) -> float:
        namespace, name, status = line
        if status == "helped":
            return now + self._timing.leave_timeout
        pod, timeout = cluster.waiting.get((namespace, name)), self._timing.bind_timeout
        if self._lines is None and pod and pod.created:
            # It waited before we started, and every `plan --apply` should not sit that out anew.
            return min(now + timeout, max(parse_time(pod.created) + timeout, now + _ONE_MORE_TRY))
        return now + timeout


def _line(waiting: Waiting) -> _Line:
    return waiting.namespace, waiting.name, waiting.status


def _pods(cluster: Cluster, jobs: Mapping[JobKey, Job], waiting: Waiting) -> list[Pod]:
    """Some of the pods of this line of the plan, if any exists."""
    if pod := cluster.waiting.get((waiting.namespace, waiting.name)):
        return [pod]
    own = [job for key, job in jobs.items() if str(key) == f"{waiting.namespace}/{waiting.name}"]
    pods = [pod for job in own for pods in (job.fixed_pods, *(r.pods for r in job.replicas)) for pod in pods]
    return [pod for pod in pods if not pod.node and pod.requests == waiting.requests]
