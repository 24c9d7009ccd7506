"""Gathers the pods that are waiting for room: unassigned ones, and those that a job is due."""

from collections import Counter
from dataclasses import dataclass, field

from autoscaler.fit.admission.template import admit, with_priority
from autoscaler.fit.fit import Fit
from autoscaler.model.kube.meta import Key
from autoscaler.model.kube.pod import Pod
from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import PodSet, size_key
from autoscaler.planning.job_state import JobState
from autoscaler.planning.replicas import PlannedReplica
from autoscaler.planning.state import PlanState


@dataclass(eq=False)
class Demand:
    """Pods that are served together. Those of a job's minimum are served whole; others are alike, and go one by one."""

    name: str
    pod_sets: list[PodSet]
    owner: str
    """Lines of the report with one owner are merged."""
    planned: JobState | None = None
    replicas: list[PlannedReplica] = field(default_factory=list)
    whole: bool = False
    may_take: bool = True
    """Whether jobs shrink for it."""
    above_minimum: bool = False
    refusal: Reason | None = None
    """Why room would not help."""

    def __post_init__(self) -> None:
        self.refusal = self.refusal or next((fit.blocked for fit, _ in self.pod_sets if fit.blocked), None)

    def __str__(self) -> str:
        return f"{self.pod_sets[0].fit.pod.namespace}/{self.name}"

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
        return (
            -self.priority,
            len(fit.eligible.nodes),
            [-n for n in size_key(fit.pod)],
            fit.pod.created or "~",
            str(self),
        )


def gather(state: PlanState) -> tuple[list[Demand], list[Demand]]:
    """The demands in the order to serve them, and apart from them the pods that are nominated to a node.

    A job's workers above its minimum are in neither: they are left in its slots, as `unplaced`.
    """
    fits = _Fits(state)
    demands, nominated = [], []
    claimed: set[Key] = set()
    for pod in sorted(filter(fits.nominated, state.capacity.cluster.waiting.values()), key=lambda pod: pod.key):
        claimed.add(pod.key)
        nominated.append(Demand(pod.name, [PodSet(fits.own(pod), 1)], _owner(pod)))
    for planned in state.all_jobs:
        demands += _of_job(planned, fits, claimed)

    alike: dict[object, list[Pod]] = {}
    for key, pod in state.capacity.cluster.waiting.items():
        if key not in claimed:
            alike.setdefault(fits.likeness(pod), []).append(pod)
    for pods in alike.values():
        first = min(pods, key=lambda pod: pod.name)
        demands.append(Demand(first.name, [PodSet(fits.own(first), len(pods))], _owner(first)))
    return sorted(demands, key=Demand.order), nominated


def of_slots(
    planned: JobState, replicas: list[PlannedReplica], fixed: list[Fit], *, above_minimum: bool = False
) -> Demand:
    counts = Counter([*fixed, *(fit for replica in replicas for fit in replica.unplaced)])
    pod_sets = sorted(
        (PodSet(*item) for item in counts.items()), key=lambda pod_set: size_key(pod_set.fit.pod), reverse=True
    )
    due = any(not fit.pod.name for fit in counts)
    name = planned.job.key.local_name
    return Demand(
        name,
        pod_sets,
        owner=f"{planned.job.key.kind}/{name}",
        planned=planned,
        replicas=replicas,
        whole=True,
        may_take=not above_minimum,
        above_minimum=above_minimum,
        refusal=next((admitted.refusal for admitted in planned.admitted if due and admitted.refusal), None),
    )


def _of_job(planned: JobState, fits: "_Fits", claimed: set[Key]) -> list[Demand]:
    job = planned.job
    fixed = [fits.of(admit(planned.capacity.cluster, job.key.namespace, template).pod) for template in job.fixed_due]
    if job.skip:
        # Its unassigned pods wait like any others. Those that it is due may never come, so nobody shrinks for them.
        due = Counter(i for replica in job.replicas for i in replica.due if not planned.admitted[i].refusal)
        counts = Counter(fixed)
        for i, count in due.items():
            counts[fits.of(planned.admitted[i].pod)] += count
        name = job.key.local_name
        return [
            Demand(name, [PodSet(fit, count)], f"{job.key.kind}/{name}", may_take=not job.opted_in)
            for fit, count in counts.items()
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
    planned.waits = True
    core = [replica for replica in planned.replicas[: job.minimum] if replica.unplaced]
    return [of_slots(planned, core, fixed)] if core or fixed else []


def _owner(pod: Pod) -> str:
    return f"{pod.owner.kind}/{pod.owner.name}" if pod.owner else f"Pod/{pod.name}"


class _Fits:
    """One `Fit` for all the pods that no rule can tell apart."""

    def __init__(self, state: PlanState) -> None:
        self._node_state = state.capacity.node_state
        self._fits: dict[object, Fit] = {}
        cluster = state.capacity.cluster
        shapes = {admitted.pod.shape for planned in state.all_jobs for admitted in planned.admitted}
        shapes.update(pod.shape for pods in (cluster.waiting, cluster.with_anti_affinity) for pod in pods.values())
        ruled = (shape for shape in shapes if shape.affinity or shape.anti_affinity or shape.spread)
        self._read = {key for shape in ruled for key in shape.selected_label_keys()}

    def likeness(self, pod: Pod) -> object:
        labels = frozenset(item for item in pod.labels.items() if item[0] in self._read) if self._read else None
        return pod.namespace, pod.shape, labels, bool(pod.name)

    def of(self, pod: Pod) -> Fit:
        key = self.likeness(pod)
        if key not in self._fits:
            self._fits[key] = self.own(pod)
        return self._fits[key]

    def own(self, pod: Pod) -> Fit:
        return Fit(self._node_state, with_priority(self._node_state.cluster, pod), growth=False)

    def nominated(self, pod: Pod) -> bool:
        return pod.nominated_node in self._node_state.index.position
