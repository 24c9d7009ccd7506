"""Gathers the pods that are waiting for room: unassigned ones, and those that a job is due."""

from collections import Counter
from dataclasses import dataclass, field

from autoscaler.fit.admission.template import admit, with_priority
from autoscaler.fit.fit import Fit
from autoscaler.model.job import Reason
from autoscaler.model.kube.meta import Key
from autoscaler.model.kube.pod import Pod
from autoscaler.planning.capacity import Part, bulk
from autoscaler.planning.job_state import Draft
from autoscaler.planning.replicas import Slot
from autoscaler.planning.state import Board


@dataclass(eq=False)
class Demand:
    """Pods that are served together. Those of a job's minimum are served whole; others are alike, and go one by one."""

    name: str
    parts: list[Part]
    owner: str
    """Lines of the report with one owner are merged."""
    draft: Draft | None = None
    slots: list[Slot] = field(default_factory=list)
    whole: bool = False
    may_take: bool = True
    """Whether jobs shrink for it."""
    above_minimum: bool = False
    refusal: Reason | None = None
    """Why room would not help."""

    def __post_init__(self) -> None:
        self.refusal = self.refusal or next((fit.blocked for fit, _ in self.parts if fit.blocked), None)

    def __str__(self) -> str:
        return f"{self.parts[0].fit.pod.namespace}/{self.name}"

    @property
    def priority(self) -> int:
        return min(fit.pod.shape.priority for fit, _ in self.parts)

    @property
    def least(self) -> list[Part]:
        """The fewest of its pods that it is any use to serve."""
        return self.parts if self.whole else [Part(self.parts[0].fit, 1)]

    def order(self) -> tuple[object, ...]:
        """Within a priority the hardest go first, or an easy pod could take the only node that a hard one can use."""
        fit = self.parts[0].fit
        return -self.priority, len(fit.eligible.nodes), [-n for n in bulk(fit.pod)], fit.pod.created or "~", str(self)


def gather(board: Board) -> tuple[list[Demand], list[Demand]]:
    """The demands in the order to serve them, and apart from them the pods that are nominated to a node.

    A job's workers above its minimum are in neither: they are left in its slots, as `unplaced`.
    """
    fits = _Fits(board)
    demands, nominated = [], []
    claimed: set[Key] = set()
    for pod in sorted(filter(fits.nominated, board.room.cluster.waiting.values()), key=lambda pod: pod.key):
        claimed.add(pod.key)
        nominated.append(Demand(pod.name, [Part(fits.own(pod), 1)], _owner(pod)))
    for draft in board.all_drafts:
        demands += _of_job(draft, fits, claimed)

    alike: dict[object, list[Pod]] = {}
    for key, pod in board.room.cluster.waiting.items():
        if key not in claimed:
            alike.setdefault(fits.likeness(pod), []).append(pod)
    for pods in alike.values():
        first = min(pods, key=lambda pod: pod.name)
        demands.append(Demand(first.name, [Part(fits.own(first), len(pods))], _owner(first)))
    return sorted(demands, key=Demand.order), nominated


def of_slots(draft: Draft, slots: list[Slot], fixed: list[Fit], *, above_minimum: bool = False) -> Demand:
    counts = Counter([*fixed, *(fit for slot in slots for fit in slot.unplaced)])
    parts = sorted((Part(*item) for item in counts.items()), key=lambda part: bulk(part.fit.pod), reverse=True)
    due = any(not fit.pod.name for fit in counts)
    name = draft.job.key.local_name
    return Demand(
        name,
        parts,
        owner=f"{draft.job.key.kind}/{name}",
        draft=draft,
        slots=slots,
        whole=True,
        may_take=not above_minimum,
        above_minimum=above_minimum,
        refusal=next((admitted.refusal for admitted in draft.admitted if due and admitted.refusal), None),
    )


def _of_job(draft: Draft, fits: "_Fits", claimed: set[Key]) -> list[Demand]:
    job = draft.job
    fixed = [fits.of(admit(draft.room.cluster, job.key.namespace, template).pod) for template in job.fixed_due]
    if job.skip:
        # Its unassigned pods wait like any others. Those that it is due may never come, so nobody shrinks for them.
        due = Counter(i for replica in job.replicas for i in replica.due if not draft.admitted[i].refusal)
        counts = Counter(fixed)
        for i, count in due.items():
            counts[fits.of(draft.admitted[i].pod)] += count
        name = job.key.local_name
        return [
            Demand(name, [Part(fit, count)], f"{job.key.kind}/{name}", may_take=not job.opted_in)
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
    templates = [fits.of(admitted.pod) for admitted in draft.admitted]
    for slot, replica in zip(draft.slots, reversed(job.replicas), strict=True):
        slot.unplaced = claim(replica.pods) + [templates[i] for i in replica.due]
    draft.waits = True
    core = [slot for slot in draft.slots[: job.minimum] if slot.unplaced]
    return [of_slots(draft, core, fixed)] if core or fixed else []


def _owner(pod: Pod) -> str:
    return f"{pod.owner.kind}/{pod.owner.name}" if pod.owner else f"Pod/{pod.name}"


class _Fits:
    """One `Fit` for all the pods that no rule can tell apart."""

    def __init__(self, board: Board) -> None:
        self._layout = board.room.layout
        self._fits: dict[object, Fit] = {}
        cluster = board.room.cluster
        shapes = {admitted.pod.shape for draft in board.all_drafts for admitted in draft.admitted}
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
        return Fit(self._layout, with_priority(self._layout.cluster, pod), growth=False)

    def nominated(self, pod: Pod) -> bool:
        return pod.nominated_node in self._layout.index.position
