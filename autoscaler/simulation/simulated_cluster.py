"""The reconciler's backend in a simulation. It stands in for the API server, the scheduler and the controllers."""

import dataclasses
import heapq
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

import numpy as np
from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.control.backend import Resize
from autoscaler.fit.admission.template import admit_replica
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job, JobKey, Replica
from autoscaler.model.kube.pod import REQUEST, Pod
from autoscaler.model.quantity import CPU, MEMORY
from autoscaler.model.status import Stored
from autoscaler.model.times import format_time


class SimulatedCluster:
    """A cluster, the jobs that run on it, those that wait to start, and the time.

    A job's replica is one pod, which starts and ends at once, and the newest goes first. A job starts only when all
    of its first workers fit.
    """

    def __init__(self, cluster: Cluster, now: float = 0) -> None:
        self.cluster, self.time, self.resume_at = cluster, now, 0.0
        self.retry_at: dict[JobKey, float] = {}
        self.running: dict[JobKey, Job] = {}
        self.on_workers: Callable[[Job], None] = lambda job: None
        """Hears of each job whose number of workers with a node has changed."""
        self.events: deque[tuple[JobKey | Pod, str, str]] = deque(maxlen=1000)
        self._annotated = False
        self._backlog: dict[Hashable, deque[Job]] = {}
        """The jobs that have yet to start, in a queue for each need of room."""

    def now(self) -> float:
        return self.time

    def uid(self, key: JobKey) -> str:
        return str(key)

    def jobs(self) -> list[Job]:
        """With only as much of the backlog as could get room, so that a plan's cost does not grow with it."""
        jobs = list(self.running.values())
        spare = self._spare() if self._backlog else Counter()
        for queue in self._backlog.values():
            needs = self._pod(queue[0]).requests.items()
            most = min(
                (spare[name] // (amount * queue[0].size) for name, amount in needs if amount), default=len(queue)
            )
            jobs += islice(queue, max(most, 0) + 1)
        return jobs

    def resize(self, wave: Sequence[Resize], now: float) -> Iterator[Resize]:
        for resize in wave:
            if job := self.running.get(resize.plan.key):
                self.running[job.key] = dataclasses.replace(job, last_resize=now)
                self.store(job.key, resize.stored)
                self.set_size(job.key, resize.plan.target)
                yield resize

    def store(self, key: JobKey, stored: Stored) -> bool:
        if job := self.running.get(key):
            cost = stored.status.restart_cost
            job = job if cost in (None, job.restart_cost) else dataclasses.replace(job, restart_cost=cost or 0)
            self.running[key] = job.with_stored(stored)
        return job is not None

    def annotate_pod(self, pod: Pod, name: str, text: str) -> None:
        new = replace(pod, request=text) if name == REQUEST else replace(pod, ignored_until=text)
        self._annotated |= self.cluster.add(new)
        for job in [job for job in self.running.values() if pod in job.workers]:
            self._show(job, [new if old is pod else old for r in reversed(job.replicas) for old in r.pods])

    def pods_changed(self) -> bool:
        """Whether a watch would have brought a pod since this was last asked."""
        changed, self._annotated = self._annotated, False
        return changed

    def event(self, about: JobKey | Pod, reason: str, message: str, *, warning: bool) -> bool:
        self.events.append((about, reason, message))
        return True

    def submit(self, job: Job) -> None:
        """Its pods join the cluster when it starts. Where one job finds no room, those like it after it find none."""
        job = dataclasses.replace(job, replicas=_replicas(self._made(job, 0, job.size)))
        self._backlog.setdefault((self._pod(job).shape, job.size, job.team), deque()).append(job)

    def finish(self, key: JobKey) -> None:
        for pod in self.running.pop(key).workers:
            self.cluster.remove(pod)

    def set_size(self, key: JobKey, size: int) -> None:
        """As its controller would. New pods have no node until `schedule`."""
        job = self.running[key]
        pods = [pod for replica in reversed(job.replicas) for pod in replica.pods]
        for pod in pods[size:]:
            self.cluster.remove(pod)
        self._show(job, pods[:size] + self._create(job, len(pods), size))

    def schedule(self) -> bool:
        """Binds the Pending pods that fit, and then starts jobs in order of arrival. Returns whether any did."""
        if not (self.cluster.waiting or self._backlog):
            return False
        node_state, bound = NodeState(self.cluster), dict[tuple[str, str], Pod]()
        for pod in sorted(self.cluster.waiting.values(), key=lambda pod: (-pod.shape.priority, pod.created)):
            for node in schedule(node_state, pod):
                bound[pod.key] = self._bind(pod, node)
        for job in [job for job in self.running.values() if bound and job.lacks_nodes]:
            self._show(job, [bound.get(pod.key, pod) for replica in reversed(job.replicas) for pod in replica.pods])
        return self._start(node_state) or bool(bound)

    def misfit(self, job: Job, idle: NodeState) -> str | None:
        """Why a job could not start on these nodes."""
        with idle.undo.trial():
            fit = Fit(idle, self._pod(job), growth=False)
            fitting = sum(count for _, count in fit.place(job.size))
            if fitting >= job.size:
                return None
            if not fitting:
                return fit.refusal("one worker")
            return f"it needs {job.size:,} workers at once, and after {fitting:,}, {fit.refusal('one more')}"

    def _start(self, node_state: NodeState) -> bool:
        heads = sorted((queue[0].key, number, kind) for number, (kind, queue) in enumerate(self._backlog.items()))
        started = False
        while heads:
            _, number, kind = heapq.heappop(heads)
            job = (queue := self._backlog[kind])[0]
            with node_state.undo.trial() as trial:
                if len(nodes := schedule(node_state, self._pod(job), job.size)) < job.size:
                    continue
                trial.keep()
            self._show(job, list(map(self._bind, self._create(job, 0, job.size), nodes)))
            started = bool(queue.popleft())
            if queue:
                heapq.heappush(heads, (queue[0].key, number, kind))
            else:
                del self._backlog[kind]
        return started

    def _pod(self, job: Job) -> Pod:
        return admit_replica(self.cluster, job)[0].pod

    def _made(self, job: Job, start: int, end: int) -> list[Pod]:
        template, created = self._pod(job), format_time(self.time)
        return [
            replace(template, name=f"{job.key.name}-{index}", created=created, seen_by_scheduler=True)
            for index in range(start, end)
        ]

    def _create(self, job: Job, start: int, end: int) -> list[Pod]:
        for pod in (pods := self._made(job, start, end)):
            self.cluster.add(pod)
        return pods

    def _bind(self, pod: Pod, node: str) -> Pod:
        pod = replace(pod, node=node, phase="Running", ready=True, ready_since=format_time(self.time))
        self.cluster.add(pod)
        return pod

    def _show(self, job: Job, pods: Sequence[Pod]) -> None:
        self.running[job.key] = changed = dataclasses.replace(job, size=len(pods), replicas=_replicas(pods))
        if changed.assigned != job.assigned:
            self.on_workers(changed)

    def _spare(self) -> Counter[str]:
        """What would be free if every job were at its minimum."""
        spare = Counter[str]()
        for node in self.cluster.nodes.values():
            spare.update(self.cluster.free(node))
        for job in self.running.values():
            if job.size > job.minimum:
                spare.update({name: n * (job.size - job.minimum) for name, n in self._pod(job).requests.items()})
        return spare


def _replicas(pods: Sequence[Pod]) -> tuple[Replica, ...]:
    return tuple(Replica((pod,), rank=-index) for index, pod in enumerate(pods))[::-1]


def schedule(node_state: NodeState, pod: Pod, count: int = 1) -> list[str]:
    """Places up to so many pods like this one, each on the best node for it then. Returns the nodes' names."""
    fit, names = Fit(node_state, pod, growth=False), list[str]()
    for name in (CPU, MEMORY):
        node_state.count(name)
    allocatable = node_state.shared(_allocatable)
    while len(names) < count and not fit.blocked and len(nodes := fit.feasible()):
        cpu, memory = (
            (node_state.free_array[name][nodes] - pod.requests.get(name, 0)) / allocatable[name][nodes]
            for name in (CPU, MEMORY)
        )
        best = int(nodes[np.argmax((cpu + memory) / 2 - abs(cpu - memory) / 2)])
        node_state.add(pod, best)
        names.append(node_state.index.nodes[best].name)
    return names


def _allocatable(node_state: NodeState) -> dict[str, np.typing.NDArray[np.float64]]:
    return {name: np.maximum(np.array(node_state.allocatable[name], dtype=np.float64), 1) for name in (CPU, MEMORY)}
