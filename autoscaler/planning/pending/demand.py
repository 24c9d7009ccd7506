"""Gathers the pods that are waiting for room: unassigned ones, and those that a job is due."""

from collections import Counter
from dataclasses import dataclass, field, replace

from autoscaler.fit.admission.template import admit, with_priority
from autoscaler.fit.fit import Fit
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import PodSet, size_key
from autoscaler.planning.job_reasons import Receiver
from autoscaler.planning.job_state import JobState
from autoscaler.planning.replicas import PlannedReplica
from autoscaler.planning.state import PlanState

_DID_NOT_BIND = Reason("cannot-judge", "it has had room and did not bind, so no job shrinks for it")


@dataclass(eq=False)
class Demand:
    """Pods that are served together. Those of a job's minimum are served whole; others are alike, and go one by one."""

    key: Receiver
    """The job that they belong to, or else the first of them."""
    pod_sets: list[PodSet]
    owner: object
    """Demands with one owner share a row of the plan."""
    planned: JobState | None = None
    replicas: list[PlannedReplica] = field(default_factory=list)
    whole: bool = False
    may_take: bool = True
    """Whether jobs shrink for it."""
    above_minimum: bool = False
    refusal: Reason | None = None
    """Why room would not help."""
    names: dict[Fit, str] = field(default_factory=dict)
    """What to call the pods of a fixed part, such as a head, where the job has the name of its workers' part."""

    def __post_init__(self) -> None:
        self.refusal = self.refusal or next((fit.blocked for fit, _ in self.pod_sets if fit.blocked), None)

    @property
    def priority(self) -> int:
        return min(fit.pod.shape.priority for fit, _ in self.pod_sets)

    @property
    def least(self) -> list[PodSet]:
        """The fewest of its pods that it is any use to serve."""
        return self.pod_sets if self.whole else [PodSet(self.pod_sets[0].fit, 1)]

    def order(self) -> tuple[object, ...]:
        """Within a priority the hardest go first, or an easy pod could take the only node that a hard one can use."""
        fit = self.pod_sets[0].fit
        size = [-amount for amount in size_key(fit.pod)]
        return -self.priority, len(fit.eligible.nodes), size, fit.pod.created or "~", str(self.key)


def gather(state: PlanState) -> tuple[list[Demand], list[Demand]]:
    """The demands in the order to serve them, and apart from them the pods that are nominated to a node.

    A job's workers above its minimum are in neither: they are left in its replicas, as `unplaced`.
    """
    fits = _Fits(state)
    demands, nominated = [], []
    claimed: set[PodKey] = set()
    for pod in sorted(filter(fits.nominated, state.capacity.cluster.waiting.values()), key=lambda pod: pod.key):
        claimed.add(pod.key)
        nominated.append(Demand(pod.key, [PodSet(fits.own(pod), 1)], _owner(pod)))
    for planned in state.all_jobs:
        demands += _of_job(planned, fits, claimed)

    alike: dict[object, list[Pod]] = {}
    for key, pod in state.capacity.cluster.waiting.items():
        if key not in claimed:
            alike.setdefault(fits.likeness(pod), []).append(pod)
    for pods in alike.values():
        first = min(pods, key=lambda pod: pod.name)
        demands.append(Demand(first.key, [PodSet(fits.own(first), len(pods))], _owner(first)))
    return sorted(demands, key=Demand.order), nominated


def of_replicas(
    planned: JobState, replicas: list[PlannedReplica], fixed: list[Fit], *, above_minimum: bool = False
) -> Demand:
    counts = Counter([*fixed, *(fit for replica in replicas for fit in replica.unplaced)])
    pod_sets = sorted(map(PodSet._make, counts.items()), key=lambda pods: size_key(pods.fit.pod), reverse=True)
    due = any(not fit.pod.exists for fit in counts)
    return Demand(
        planned.job.key,
        pod_sets,
        owner=planned.job.key,
        planned=planned,
        replicas=replicas,
        whole=True,
        may_take=not above_minimum,
        above_minimum=above_minimum,
        refusal=next((admitted.refusal for admitted in planned.admitted if due and admitted.refusal), None),
    )


def _of_job(planned: JobState, fits: "_Fits", claimed: set[PodKey]) -> list[Demand]:
    job = planned.job
    fixed = [fits.of(admit(planned.capacity.cluster, job.key.namespace, template).pod) for template in job.fixed_due]
    names = {fit: f"{job.key.name}:{t.metadata.name}" for fit, t in zip(fixed, job.fixed_due, strict=True)}
    names |= {fits.of(pod): pod.name for pod in job.fixed_pods if not pod.node}
    if names:
        # Pods that are just like the workers share their row.
        workers = {fits.of(admitted.pod) for admitted in planned.admitted}
        workers.update(fits.of(pod) for replica in job.replicas for pod in replica.pods if not pod.node)
        names = {fit: name for fit, name in names.items() if job.key.part and fit not in workers}
    if job.skip:
        # Its unassigned pods wait like any others. Those that it is due may never come, so nobody shrinks for them.
        due = Counter(i for replica in job.replicas for i in replica.due if not planned.admitted[i].refusal)
        counts = Counter(fixed)
        for i, count in due.items():
            counts[fits.of(planned.admitted[i].pod)] += count
        return [
            Demand(job.key, [PodSet(*item)], job.key, may_take=not job.opted_in, names=names) for item in counts.items()
        ]

    def claim(pods: tuple[Pod, ...]) -> list[Fit]:
        waiting = [pod for pod in pods if not pod.node and pod.key not in claimed]
        claimed.update(pod.key for pod in waiting)
        return [fits.of(pod) for pod in waiting]

    claimed.update(pod.key for pod in job.surplus)
    fixed += claim(job.fixed_pods)
    if not fixed and all(pod.node for r in job.replicas for pod in r.pods) and not any(r.due for r in job.replicas):
        return []
    templates = [fits.of(admitted.pod) for admitted in planned.admitted]
    for replica, observed in zip(planned.replicas, reversed(job.replicas), strict=True):
        replica.unplaced = claim(observed.pods) + [templates[i] for i in observed.due]
    planned.has_pending = True
    core = [replica for replica in planned.replicas[: job.minimum] if replica.unplaced]
    return [replace(of_replicas(planned, core, fixed), names=names)] if core or fixed else []


def _owner(pod: Pod) -> str:
    return f"{pod.owner.kind}/{pod.owner.name}" if pod.owner else f"Pod/{pod.name}"


class _Fits:
    """One `Fit` for all the pods that no rule can tell apart."""

    def __init__(self, state: PlanState) -> None:
        self._node_state, self._ignored = state.capacity.node_state, state.ignored_pods
        self._fits: dict[object, Fit] = {}
        cluster = state.capacity.cluster
        shapes = {admitted.pod.shape for planned in state.all_jobs for admitted in planned.admitted}
        shapes.update(pod.shape for pods in (cluster.waiting, cluster.with_anti_affinity) for pod in pods.values())
        ruled = (shape for shape in shapes if shape.affinity or shape.anti_affinity or shape.spread)
        self._read = {key for shape in ruled for key in shape.selected_label_keys()}

    def likeness(self, pod: Pod) -> object:
        labels = frozenset(item for item in pod.labels.items() if item[0] in self._read) if self._read else None
        return pod.namespace, pod.shape, labels, pod.exists

    def of(self, pod: Pod) -> Fit:
        key = self.likeness(pod)
        if key not in self._fits:
            self._fits[key] = self.own(pod)
        return self._fits[key]

    def own(self, pod: Pod) -> Fit:
        fit = Fit(self._node_state, with_priority(self._node_state.cluster, pod), growth=False)
        if not fit.blocked and pod.key in self._ignored:
            fit.blocked = _DID_NOT_BIND
        return fit

    def nominated(self, pod: Pod) -> bool:
        return pod.nominated_node in self._node_state.index.position
