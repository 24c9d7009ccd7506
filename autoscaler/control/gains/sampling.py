"""From a plan to what is recorded of it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from autoscaler.cluster import Cluster
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.plan import JobPlan, NodePlan, Plan
from autoscaler.model.quantity import CPU, MEMORY, PODS, gpus, is_gpu
from autoscaler.model.settings import Settings
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import PlanResult
from autoscaler.planning.teams.membership import Membership
from autoscaler.recording.samples import (
    ClusterSample,
    Decision,
    Holding,
    JobFacts,
    JobSample,
    LoadSample,
    NodeGroupSample,
    ResizeSample,
    WaitingPod,
    row_id,
)
from autoscaler.sources.kube.events import uid_of
from autoscaler.speed.scaling import thinned
from autoscaler.workloads import Catalog
from autoscaler.workloads.annotations.history import read_history, shortened, submitted_replicas
from autoscaler.workloads.annotations.recorded import curve_text

# An owner can write any figure, and one that SQLite cannot hold would stop the recording of every job.
_MOST_GPUS, _MOST_BYTES, _LONGEST_RESTART = 2**24, 2**60, 86400
_LACKS_ROOM = ("no-node-fits", "terminating-pods")


class PlanSampler:
    """What the last plan showed: each job's id and restart cost, and the pods that have lacked room."""

    def __init__(self, settings: Settings, *, applied: bool) -> None:
        self._settings, self._catalog, self._applied = settings, Catalog(settings.kinds), applied
        self._jobs: dict[JobKey, tuple[int, Job]] = {}
        self._waiting: dict[str, tuple[int, WaitingPod]] = {}

    def sample(self, result: PlanResult) -> tuple[ClusterSample, list[ResizeSample]]:
        """In a dry run, also the resizes that another autoscale has made since the last plan."""
        cluster, plan = result.state.capacity.cluster, result.plan
        states = {planned.job.key: planned for planned in result.state.all_jobs}
        earlier, self._jobs = self._jobs, {}
        jobs, resizes = {}, []
        for listed in plan.jobs:
            if listed.reason in ("finished", "deleting"):
                continue
            job = (planned := states[key := listed.key]).job
            workload = cluster.workloads[key.workload]
            number = row_id(uid_of(workload), *key)
            self._jobs[key] = number, job
            annotations = self._annotations(cluster, key)
            jobs[number] = self._job(planned, listed, submitted_replicas(annotations).get(key.part, job.size))
            known, old = earlier.get(key, (0, job))
            if not self._applied and known == number and old.size != job.size and old.last_resize != job.last_resize:
                for entry in read_history(workload, annotations, key.part).resizes[-1:]:
                    if (entry.before, entry.after) == (old.size, job.size):
                        cause = entry.reason[:40], entry.message
                        resizes.append(self._resize(key, old.size, job.size, listed.gpus.current, *cause))
        nodes = partial(_node_groups, plan.nodes, [job for _, job in self._jobs.values()])
        return ClusterSample(jobs, self._waiting_pods(result), _load(plan), nodes), resizes

    def resize(self, made: JobPlan) -> ResizeSample:
        return self._resize(made.key, made.current, made.target, made.gpus.target, made.reason, made.message)

    def _resize(self, key: JobKey, before: int, after: int, held: int, reason: str, message: str) -> ResizeSample:
        number, job = self._jobs[key]
        lost = min(job.restart_cost, _LONGEST_RESTART) * min(held, _MOST_GPUS)
        return ResizeSample(number, before, after, reason, shortened(message), lost)

    def _annotations(self, cluster: Cluster, key: JobKey) -> Mapping[str, str]:
        workload, kind = cluster.workloads[key.workload], self._catalog.kind(key.group, key.kind)
        resized = cluster.workloads.get(kind.resized_object(workload), workload) if kind else workload
        annotations: Mapping[str, str] = resized.body["metadata"].get("annotations", {})
        return annotations

    def _job(self, planned: JobState, listed: JobPlan, submitted: int) -> JobSample:
        job, each = planned.job, min(gpus(listed.requests), _MOST_GPUS)
        workers = job.assigned
        held = min(max(listed.gpus.current - (job.size - workers) * each, 0), _MOST_GPUS) if workers else 0
        facts = JobFacts(
            *(listed.namespace, listed.name, listed.kind, listed.part, listed.team or listed.namespace),
            *(job.created or 0, submitted, listed.min or submitted, listed.max or submitted, len(job.templates)),
            *(min(listed.requests.get(CPU, 0), _MOST_BYTES), min(listed.requests.get(MEMORY, 0), _MOST_BYTES), each),
            *(curve_text(thinned(planned.declared_throughput)), curve_text(job.observed_throughput)),
        )
        extra = held * (workers - submitted) // workers if workers > submitted else 0
        yielded = min(max(submitted - job.size, 0) * each, _MOST_GPUS) if workers else 0
        change = 0 if self._applied else max(min(listed.gpus.target - listed.gpus.current, _MOST_GPUS), -_MOST_GPUS)
        decision = Decision(listed.action, listed.target, listed.reason, change)
        return JobSample(facts, Holding(job.size, workers, held, extra, yielded), decision)

    def _waiting_pods(self, result: PlanResult) -> dict[int, WaitingPod]:
        """A pod counts from the plan that finds it short of room until it has a node or is gone."""
        teams = Membership(self._settings.teams) if self._settings.teams else None
        present = {_identity(pod) for pod in result.state.capacity.cluster.waiting.values()}
        self._waiting = {name: whose for name, whose in self._waiting.items() if name in present}
        for pod, job in self._short_of_room(result):
            if (name := _identity(pod)) in present and name not in self._waiting:
                team = teams.of(pod.namespace, pod.labels) if teams else pod.namespace
                self._waiting[name] = row_id(name), WaitingPod(team, pod.namespace, job)
        return dict(self._waiting.values())

    def _short_of_room(self, result: PlanResult) -> Iterator[tuple[Pod, int | None]]:
        for key, _, row, members in result.pending:
            if not row.above_minimum and (row.status == "helped" or row.reason in _LACKS_ROOM):
                job = self._jobs[key][0] if isinstance(key, JobKey) and key in self._jobs else None
                yield from ((pod, job) for pod in members)


def _identity(pod: Pod) -> str:
    return pod.uid or str(pod.key)


def _load(plan: Plan) -> LoadSample:
    loads = [load for name, load in plan.load.items() if is_gpu(name)]
    used, total = sum(round(load.before * load.allocatable) for load in loads), sum(n.allocatable for n in loads)
    cpu, memory = (round(plan.load[name].before, 3) if name in plan.load else 0 for name in (CPU, MEMORY))
    return LoadSample(min(used, _MOST_BYTES), min(total, _MOST_BYTES), cpu, memory)


def _node_groups(nodes: Sequence[NodePlan], jobs: Sequence[Job]) -> list[NodeGroupSample]:
    workers: dict[str, Counter[str]] = {}
    for pod in (pod for job in jobs for pod in job.workers):
        workers.setdefault(pod.node, Counter()).update(pod.requests)
    groups = Counter[tuple[int, ...]]()
    for node in (node for node in nodes if node.usable):
        size, own = node.allocatable, workers.get(node.name, Counter())
        held = {name: min(max(amount - node.free[name] - own[name], 0), amount) for name, amount in size.items()}
        sizes = size.get(CPU, 0), size.get(MEMORY, 0), gpus(size), size.get(PODS, 0)
        groups[*sizes, held.get(CPU, 0), held.get(MEMORY, 0), gpus(held)] += 1
    return [NodeGroupSample(count, *group) for group, count in groups.items()]
