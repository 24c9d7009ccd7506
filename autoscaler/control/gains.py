"""What each plan shows of the cluster, added up for as long as it held, and passed to the recorder."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from weakref import WeakKeyDictionary

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.lifecycle.saves import mean_resize_cost
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.node import GPU_MODEL_LABELS, Node
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.shape import Shape
from autoscaler.model.plan import JobPlan, NodePlan, Plan
from autoscaler.model.quantity import CPU, MEMORY, PODS, gpus, is_gpu
from autoscaler.model.settings import Settings
from autoscaler.model.times import Clock
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import PlanResult
from autoscaler.planning.teams import Membership
from autoscaler.recording.recorder import Recorder
from autoscaler.recording.samples import (
    NODE_NAME,
    ClusterSample,
    Decision,
    Holding,
    JobFacts,
    JobSample,
    Ledger,
    LoadSample,
    MeasuredCost,
    NodeGroupSample,
    ResizeSample,
    WaitingPod,
    row_id,
    selected_keys,
    selectors_of,
)
from autoscaler.sources.kube.events import uid_of
from autoscaler.speed.curve import thinned
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.recorded import curve_text, read_history, shortened, submitted_replicas

# An owner can write any figure, and one that SQLite cannot hold would stop the recording of every job.
_MOST_GPUS, _MOST_BYTES, _LONGEST_RESTART = 2**24, 2**60, 86400
_LONGEST_SELECTORS, _MOST_KEYS, _LONGEST_WARNING, _MOST_WARNINGS = 16384, 1000, 500, 10
_LACKS_ROOM = ("no-node-fits", "terminating-pods")


class PlanSampler:
    """What the last plan showed: each job's id and restart cost, the pods that lack room, and the labels in use."""

    def __init__(self, settings: Settings, *, applied: bool) -> None:
        self._settings, self._catalog, self._applied = settings, Catalog(settings.kinds), applied
        self._jobs: dict[JobKey, tuple[int, Job, int]] = {}
        """Each with its id, and the GPUs of one worker."""
        self._unmeasured: dict[JobKey, tuple[int, int]] = {}
        self._waiting: dict[str, tuple[int, WaitingPod]] = {}
        self._label_keys = frozenset((*GPU_MODEL_LABELS, *settings.keep_together))
        self._selectors = WeakKeyDictionary[Shape, str]()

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
            self._jobs[key] = number, job, planned.gpus
            annotations = self._annotations(cluster, key)
            jobs[number] = self._job(planned, listed, submitted_replicas(annotations).get(key.part, job.size))
            known, old, _ = earlier.get(key, (0, job, 0))
            if not self._applied and known == number and old.size != job.size and old.last_resize != job.last_resize:
                for entry in read_history(workload, annotations, key.part).resizes[-1:]:
                    if (entry.before, entry.after) == (old.size, job.size):
                        cause = entry.reason[:40], entry.message
                        resizes.append(self._resize(key, old.size, job.size, *cause, job.status.lost or 0))
        nodes, sampled = result.state.capacity.node_state.index.nodes, [job for _, job, _ in self._jobs.values()]
        groups = partial(_node_groups, plan.nodes, nodes, sampled, self._label_keys)
        return ClusterSample(jobs, self._waiting_pods(result), _load(plan), groups, self._label_keys), resizes

    def resizes(self, made: Sequence[JobPlan]) -> list[ResizeSample]:
        """A job that has opted out while it was stopped is started, and not sampled."""
        known = (job for job in made if job.key in self._jobs)
        return [self._resize(job.key, job.current, job.target, job.reason, job.message, job.unsaved_s) for job in known]

    def measured(self) -> Iterator[MeasuredCost]:
        """Of the resizes that it has sampled, those whose cost has been measured since. Each is given once."""
        for key, (before, after) in list(self._unmeasured.items()):
            if key not in self._jobs:
                del self._unmeasured[key]
                continue
            number, job, each = self._jobs[key]
            if job.status.after == after and (stall := job.status.stall) is not None:
                del self._unmeasured[key]
                lost = job.status.lost or 0
                yield MeasuredCost(
                    stall, lost, _gpu_seconds(stall, after * each) + _gpu_seconds(lost, before * each), number
                )

    def _resize(self, key: JobKey, before: int, after: int, reason: str, message: str, unsaved: float) -> ResizeSample:
        number, job, each = self._jobs[key]
        self._unmeasured[key] = before, after
        lost = _gpu_seconds(job.restart_cost, after * each) + _gpu_seconds(unsaved, before * each)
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
            *(self._selectors_of(planned), _warnings(listed)),
            resize_seconds=min(mean_resize_cost(job), _LONGEST_RESTART),
        )
        extra = held * (workers - submitted) // workers if workers > submitted else 0
        yielded = min(max(submitted - job.size, 0) * each, _MOST_GPUS) if workers else 0
        change = 0 if self._applied else max(min(listed.gpus.target - listed.gpus.current, _MOST_GPUS), -_MOST_GPUS)
        decision = Decision(listed.action, listed.target, listed.reason, change)
        return JobSample(facts, Holding(job.size, workers, held, extra, yielded), decision)

    def _selectors_of(self, planned: JobState) -> str:
        """Those of a replica's last pod, which is a worker where it has a leader, as admission would leave them."""
        if not planned.admitted:
            return ""
        if (shape := planned.admitted[-1].pod.shape) not in self._selectors:
            text, keys = msgspec.json.encode(selectors_of(shape.spec)), self._label_keys | selected_keys(shape.spec)
            kept = len(text) <= _LONGEST_SELECTORS and len(keys) <= _MOST_KEYS
            self._selectors[shape], self._label_keys = (text.decode(), keys) if kept else ("", self._label_keys)
        return self._selectors[shape]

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


def _gpu_seconds(seconds: float, held: int) -> float:
    return min(seconds, _LONGEST_RESTART) * min(held, _MOST_GPUS)


def _identity(pod: Pod) -> str:
    return pod.uid or str(pod.key)


def _load(plan: Plan) -> LoadSample:
    loads = [load for name, load in plan.load.items() if is_gpu(name)]
    used, total = sum(round(load.before * load.allocatable) for load in loads), sum(n.allocatable for n in loads)
    cpu, memory = (round(plan.load[name].before, 3) if name in plan.load else 0 for name in (CPU, MEMORY))
    return LoadSample(min(used, _MOST_BYTES), min(total, _MOST_BYTES), cpu, memory)


def _warnings(listed: JobPlan) -> str:
    texts = dict.fromkeys([*listed.dangers, *listed.warnings])
    return "\n".join(" ".join(text[:_LONGEST_WARNING].split()) for text in islice(texts, _MOST_WARNINGS))


def _node_groups(
    plans: Sequence[NodePlan], nodes: Sequence[Node], jobs: Sequence[Job], keys: frozenset[str]
) -> list[NodeGroupSample]:
    workers: dict[str, Counter[str]] = {}
    for pod in (pod for job in jobs for pod in job.workers):
        workers.setdefault(pod.node, Counter()).update(pod.requests)
    groups = Counter[NodeGroupSample]()
    for plan, node in ((plan, node) for plan, node in zip(plans, nodes, strict=True) if plan.usable):
        size, own = plan.allocatable, workers.get(node.name, Counter())
        held = {name: min(max(amount - plan.free[name] - own[name], 0), amount) for name, amount in size.items()}
        labels = node.labels | {NODE_NAME: node.name}
        sizes = size.get(CPU, 0), size.get(MEMORY, 0), gpus(size), size.get(PODS, 0)
        kept = tuple((key, labels[key]) for key in sorted(labels.keys() & keys))
        groups[NodeGroupSample(0, *sizes, held.get(CPU, 0), held.get(MEMORY, 0), gpus(held), kept, node.taints)] += 1
    return [group._replace(nodes=count) for group, count in groups.items()]


_LONGEST_STEP = 600
"""Seconds between two looks at the clock beyond which the process slept, and saw nothing."""


class GainAccounts:
    """The latest sample, and the totals up to the last look at the clock."""

    def __init__(self, settings: Settings, clock: Clock, recorder: Recorder | None, *, applied: bool) -> None:
        self.recorder = recorder
        self.sample: ClusterSample | None = None
        self.ledger = Ledger[tuple[str, str]]()
        """Since this process began. Its teams are by team and namespace, and outlast the jobs."""
        self.waiting_since: dict[int, float] = {}
        self.last_cost: dict[int, MeasuredCost] = {}
        """By job, for the last resize that was measured."""
        self._estimates: dict[int, float] = {}
        self._excess: dict[int, float] = {}
        """By job: what its last resize was taken to cost, and by how much its estimates have proved too high."""
        self.now = clock()
        self._clock, self._sampler = clock, PlanSampler(settings, applied=applied)

    def planned(self, result: PlanResult) -> None:
        self._advance()
        sample, resizes = self._sampler.sample(result)
        for ended in self.ledger.jobs.keys() - sample.jobs.keys():
            del self.ledger.jobs[ended]
            for by_job in (self.last_cost, self._estimates, self._excess):
                by_job.pop(ended, None)
        for number, (facts, _, _) in sample.jobs.items():
            if number not in self.ledger.jobs or (facts.team, facts.namespace) not in self.ledger.teams:
                self.ledger.add(number, (facts.team, facts.namespace))
        for pod in sample.waiting.keys() - self.waiting_since.keys():
            self.ledger.add(None, sample.waiting[pod][:2], waited_pods=1)
        self.waiting_since = {pod: self.waiting_since.get(pod, self.now) for pod in sample.waiting}
        self.sample = sample
        self._record(resizes)
        for cost in self._sampler.measured():
            self.last_cost[cost.job] = cost
            self._book(cost.job, cost.lost_gpu_seconds - self._estimates.pop(cost.job, 0))
            if self.recorder:
                self.recorder.measured(cost)

    def went_on(self, made: Sequence[JobPlan] = ()) -> None:
        """The last plan still holds, but for these resizes that were made from it."""
        resizes = self._sampler.resizes(made)
        if not resizes:
            self._advance()
        self._record(resizes)

    def pause(self) -> None:
        """While the cluster cannot be read, or another process leads."""
        self.sample = None
        if self.recorder:
            self.recorder.pause()

    def _advance(self) -> None:
        seconds = self._clock() - self.now
        if abs(seconds) > _LONGEST_STEP:
            self.pause()
        elif seconds < 0:
            return  # The clock was set back a little. Time stands still until it has caught up.
        self.now += seconds
        if not self.sample:
            return
        for number, (facts, holding, _) in self.sample.jobs.items():
            if holding.extra_gpus or holding.yielded_gpus:
                extra, yielded = holding.extra_gpus * seconds, holding.yielded_gpus * seconds
                self.ledger.add(
                    number, (facts.team, facts.namespace), extra_gpu_seconds=extra, yielded_gpu_seconds=yielded
                )
        for pod in self.sample.waiting.values():
            self.ledger.add(None, pod[:2], wait_seconds=seconds)

    def _book(self, job: int, lost: float, resizes: int = 0) -> None:
        """A counter cannot fall, so what was too much is taken off the job's next resizes."""
        assert self.sample
        facts, lost = self.sample.jobs[job].facts, lost - self._excess.get(job, 0)
        self._excess[job] = max(-lost, 0)
        self.ledger.add(job, (facts.team, facts.namespace), resizes=resizes, lost_gpu_seconds=max(lost, 0))

    def _record(self, resizes: Sequence[ResizeSample]) -> None:
        if not self.sample:
            return
        for resize in resizes:
            self._estimates[resize.job] = resize.lost_gpu_seconds
            self._book(resize.job, resize.lost_gpu_seconds, resizes=1)
        if self.recorder:
            self.recorder.record(self.now, self.sample, resizes)
