"""Gathers the pods that are waiting for room: unassigned ones, and those that a job is due."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from autoscaler.cluster import Cluster
from autoscaler.fit.admission.template import admit, with_priority
from autoscaler.fit.fit import Fit
from autoscaler.model.job import Job
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.kube.pod_groups import VolcanoPodGroup
from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import PodSet, largest_first, size_key
from autoscaler.planning.job_state import JobState
from autoscaler.planning.pending.blockers import NEVER_MADE, Blocker, Blockers, due_since
from autoscaler.planning.pending.gangs import Gangs, gang_of, gang_templates
from autoscaler.planning.pending.groups import PendingGroup, of_replicas
from autoscaler.planning.state import PlanState
from autoscaler.workloads.catalog import Catalog


def gather(state: PlanState) -> tuple[list[PendingGroup], list[PendingGroup]]:
    """The groups in the order to serve them, and apart from them the pods that are nominated to a node.

    A job's workers above its minimum are in neither: they are left in its replicas, as `unplaced`.
    """
    fits = _Fits(state)
    state.replan_times += fits.blockers.deadlines()
    groups, nominated = [], []
    claimed: set[PodKey] = set()
    for pod in sorted(filter(fits.nominated, state.capacity.cluster.waiting.values()), key=lambda pod: pod.key):
        claimed.add(pod.key)
        nominated.append(PendingGroup(pod.key, [PodSet(fits.own(pod), 1)], _owner(pod), pods=[pod]))
    podless = fits.blockers.gangs.without_pods()
    for planned in state.all_jobs:
        pod_group = fits.blockers.gangs.owned_by(planned.job.key) if podless else None
        name = (pod_group.metadata.namespace, pod_group.metadata.name) if pod_group else ("", "")
        # A job that we resize has its pods due. Any other waits as its PodGroup does.
        if not (planned.job.skip and name in podless):
            podless.pop(name, None)
            groups += _of_job(planned, fits, claimed)
    if podless:
        catalog = Catalog(state.capacity.settings.kinds)
        for pod_group in podless.values():
            groups += _of_pod_group(pod_group, state.capacity.cluster, catalog, fits)

    gangs: dict[tuple[str, str], list[Pod]] = {}
    for key, pod in state.capacity.cluster.waiting.items():
        if key not in claimed:
            gangs.setdefault((pod.namespace, gang_of(pod)), []).append(pod)
    for (_, gang), pods in gangs.items():
        groups += _of_gang(gang, pods, fits) if gang else _of_pods(pods, fits)
    return sorted(groups, key=PendingGroup.order), nominated


def _of_pods(pods: list[Pod], fits: "_Fits") -> Iterator[PendingGroup]:
    alike: dict[object, list[Pod]] = {}
    for pod in pods:
        alike.setdefault(fits.likeness(pod), []).append(pod)
    for same in alike.values():
        first = min(same, key=lambda pod: pod.name)
        if fits.volcano.limits(first):  # Its Queue may have room for only some.
            yield from (
                PendingGroup(pod.key, [PodSet(fits.of(pod), 1)], _owner(pod), whole=True, pods=[pod]) for pod in same
            )
        else:
            yield PendingGroup(first.key, [PodSet(fits.own(first), len(same))], _owner(first), pods=same)


def _of_pod_group(
    pod_group: VolcanoPodGroup, cluster: Cluster, catalog: Catalog, fits: "_Fits"
) -> Iterator[PendingGroup]:
    meta, pod_sets, refusal = pod_group.metadata, [], None
    for template, count in gang_templates(cluster, catalog, pod_group):
        admitted = admit(cluster, meta.namespace, template)
        pod_sets.append(PodSet(fits.own(structs.replace(admitted.pod, group=meta.name)), count))
        refusal = refusal or admitted.refusal
    if pod_sets:
        key = PodKey(meta.namespace, meta.owner_references[0].name if meta.owner_references else meta.name)
        blocker = Blocker(NEVER_MADE) if fits.blockers.never_made(key) else None
        yield PendingGroup(
            key,
            largest_first(pod_sets),
            f"PodGroup/{meta.name}",
            whole=True,
            refusal=refusal,
            due_since=fits.now,
            blocker=blocker,
        )


def _of_gang(name: str, pods: list[Pod], fits: "_Fits") -> Iterator[PendingGroup]:
    """Part of a gang does no work. Without its PodGroup, all of its pending pods are taken to be needed."""
    gangs = fits.blockers.gangs
    pods = sorted(pods, key=lambda pod: (size_key(pod), pod.name))
    needed = gangs.lacks(pod_group) if (pod_group := gangs.group(pods[0])) else len(pods)
    if needed <= 1:
        yield from _of_pods(pods, fits)
        return
    first, counts = min(pods, key=lambda pod: pod.name), Counter(map(fits.of, pods[:needed]))
    group = PendingGroup(
        first.key, [PodSet(*item) for item in reversed(counts.items())], _owner(first), whole=True, pods=pods[:needed]
    )
    if needed > len(pods) and not group.refusal:
        group.refusal = Reason("cannot-judge", f"its gang {name} needs {needed} pods at once, and has {len(pods)}")
    yield group
    yield from (replace(rest, may_take=False) for rest in _of_pods(pods[needed:], fits))


def _of_job(planned: JobState, fits: "_Fits", claimed: set[PodKey]) -> list[PendingGroup]:
    """The keys of the unassigned pods that are dealt with here are added to `claimed`."""
    job, cluster = planned.job, planned.capacity.cluster
    fixed = [fits.of(admit(cluster, job.key.namespace, template).pod, job) for template in job.fixed_due]
    names = _names_of_fixed(planned, fixed, fits)
    if blocker := fits.blockers.of_due_pods(planned):
        planned.may_take = False
    if not job.skip and (not blocker or blocker.keeps_room):
        minimum = _of_minimum(planned, fixed, fits, claimed)
        return [replace(minimum, names=names, blocker=blocker)] if minimum else []
    if blocker and not job.skip:
        planned.reasons.stop_growth(Reason("cannot-judge", blocker.message))
    # Its unassigned pods wait like any others. Those that it is due may never come, so nobody shrinks for them.
    counts = Counter(fixed)
    for i, count in Counter(i for replica in job.replicas for i in replica.due).items():
        if not planned.admitted[i].refusal:
            counts[fits.of(planned.admitted[i].pod, job)] += count
    since, takes = due_since(job, planned.capacity) if counts else None, not job.opted_in
    return [
        PendingGroup(job.key, [PodSet(*item)], job.key, may_take=takes, names=names, due_since=since, blocker=blocker)
        for item in counts.items()
    ]


def _names_of_fixed(planned: JobState, due: list[Fit], fits: "_Fits") -> dict[Fit, str]:
    job = planned.job
    names = {fit: f"{job.key.name}:{t.metadata.name}" for fit, t in zip(due, job.fixed_due, strict=True)}
    names |= {fits.of(pod): pod.name for pod in job.fixed_pods if not pod.node}
    if not (names and job.key.part):
        return {}
    # Pods that are just like the workers share their row.
    workers = {fits.of(admitted.pod, job) for admitted in planned.admitted}
    workers.update(fits.of(pod) for pod in job.workers if not pod.node)
    return {fit: name for fit, name in names.items() if fit not in workers}


def _of_minimum(planned: JobState, fixed_due: list[Fit], fits: "_Fits", claimed: set[PodKey]) -> PendingGroup | None:
    """Notes in each replica the pods that have no node. Returns those that the job cannot run without."""
    job = planned.job

    def claim(pods: tuple[Pod, ...]) -> list[Fit]:
        waiting = [pod for pod in pods if not pod.node and pod.key not in claimed]
        claimed.update(pod.key for pod in waiting)
        return [fits.of(pod) for pod in waiting]

    claimed.update(pod.key for pod in job.surplus)
    fixed = fixed_due + claim(job.fixed_pods)
    if not (fixed or job.lacks_nodes):
        return None
    templates = [fits.of(admitted.pod, job) for admitted in planned.admitted]
    for index, (replica, observed) in enumerate(zip(planned.replicas, reversed(job.replicas), strict=True)):
        missing = [fits.of(planned.pod_at(index, i), job) if job.own_claims else templates[i] for i in observed.due]
        replica.unplaced = claim(observed.pods) + missing
    planned.has_pending = True
    unplaced = {*fixed, *(fit for replica in planned.replicas for fit in replica.unplaced)}
    if blockers := sorted(fits.blocked[fit] for fit in unplaced if fit in fits.blocked):
        planned.reasons.stop_growth(Reason("workers-pending", f"one of its pods may never bind: {blockers[0]}"))
    planned.needed = max(job.minimum, _gang_size(planned, fixed, fits.blockers.gangs))
    core = [replica for replica in planned.replicas[: planned.needed] if replica.unplaced]
    if not (core or fixed):
        return None
    group = of_replicas(planned, core, fixed)
    pods = group.pods + [pod for pod in job.fixed_pods if not pod.node]
    return replace(group, pods=pods)


def _gang_size(planned: JobState, fixed: list[Fit], gangs: Gangs) -> int:
    """The size without which the job's gang never starts. An operator that owns the PodGroup keeps it in step."""
    lacking = 0
    for size, replica in enumerate(planned.replicas, 1):
        if replica.unplaced and not lacking:
            pod_group = gangs.group(replica.unplaced[0].pod)
            if (
                not pod_group
                or pod_group.metadata.owner_references
                or (lacking := gangs.lacks(pod_group) - len(fixed)) <= 0
            ):
                return 0
        if replica.unplaced and (lacking := lacking - len(replica.unplaced)) <= 0:
            return size
    return len(planned.replicas) if lacking else 0


def _owner(pod: Pod) -> str:
    return f"{pod.owner.kind}/{pod.owner.name}" if pod.owner else f"Pod/{pod.name}"


class _Fits:
    """One `Fit` for all the pods that no rule can tell apart."""

    def __init__(self, state: PlanState) -> None:
        self._node_state, self.blockers = state.capacity.node_state, Blockers(state)
        self.now = state.capacity.now
        self.volcano, self._ignored = state.capacity.volcano, state.context.ignored_pods
        self.blocked: dict[Fit, str] = {}
        self._fits: dict[object, Fit] = {}
        cluster = state.capacity.cluster
        shapes = {admitted.pod.shape for planned in state.all_jobs for admitted in planned.admitted}
        shapes.update(pod.shape for pods in (cluster.waiting, cluster.with_anti_affinity) for pod in pods.values())
        ruled = (shape for shape in shapes if shape.affinity or shape.anti_affinity or shape.spread)
        self._read = {key for shape in ruled for key in shape.selected_label_keys()}

    def likeness(self, pod: Pod, job: Job | None = None) -> object:
        labels = frozenset(item for item in pod.labels.items() if item[0] in self._read) if self._read else None
        devices = self._node_state.devices and self._node_state.devices.devices.of(pod)
        return (
            pod.namespace,
            pod.shape,
            devices,
            labels,
            pod.name if pod.shape.claim_templates else pod.exists,  # An ephemeral claim is named after its pod.
            pod.gpu_share,
            gang_of(pod),
            *self.volcano.lineage(pod),
            self.blockers.of(pod, job),
        )

    def of(self, pod: Pod, job: Job | None = None) -> Fit:
        key = self.likeness(pod, job)
        if key not in self._fits:
            self._fits[key] = self.own(pod, job)
        return self._fits[key]

    def own(self, pod: Pod, job: Job | None = None) -> Fit:
        fit = Fit(self._node_state, with_priority(self._node_state.cluster, pod), growth=False)
        if fit.keeps_room and (blocker := self.blockers.of(pod, job)):
            fit.blocked, fit.keeps_room = Reason("cannot-judge", blocker.message), blocker.keeps_room
            self.blocked[fit] = blocker.message
        return fit

    def nominated(self, pod: Pod) -> bool:
        return pod.nominated_node in self._node_state.index.position and pod.key not in self._ignored
