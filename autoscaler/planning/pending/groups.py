"""Pending pods in the groups that get room together, what was decided for each, and the plan's rows for them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import NodeIndex
from autoscaler.model.job import JobKey
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.shape import total
from autoscaler.model.plan import Waiting, WaitingStatus
from autoscaler.model.quantity import Resources
from autoscaler.model.reasons import Reason, listed
from autoscaler.model.times import format_time
from autoscaler.planning.capacity import PodSet, largest_first, size_key
from autoscaler.planning.job_reasons import Receiver
from autoscaler.planning.job_state import JobState
from autoscaler.planning.pending.blockers import Blocker, due_since
from autoscaler.planning.replicas import PlannedReplica


@dataclass(eq=False)
class PendingGroup:
    """Pods that get room together. A minimum or a gang is served whole; others are alike, and go one by one."""

    key: Receiver
    """The job that they belong to, or else the first of them."""
    pod_sets: list[PodSet]
    owner: object
    """Groups with one owner share a row of the plan."""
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
    pods: list[Pod] = field(default_factory=list)
    """Those of its pods that exist."""
    due_since: float | None = None
    """Set if a controller should be making the others."""
    blocker: Blocker | None = None
    """Why those may never exist."""

    def __post_init__(self) -> None:
        self.refusal = self.refusal or next((fit.blocked for fit, _ in self.pod_sets if fit.blocked), None)
        self.may_take = self.may_take and not self.blocker

    @property
    def priority(self) -> int:
        return min(fit.pod.shape.priority for fit, _ in self.pod_sets)

    @property
    def keeps_room(self) -> bool:
        """Whether room that is free is reserved for it."""
        judged = not self.refusal or self.refusal.code == "cannot-judge"
        return (
            judged and (not self.blocker or self.blocker.keeps_room) and all(fit.keeps_room for fit, _ in self.pod_sets)
        )

    @property
    def least(self) -> list[PodSet]:
        """The fewest of its pods that it is any use to serve."""
        return self.pod_sets if self.whole else [PodSet(self.pod_sets[0].fit, 1)]

    @property
    def requests(self) -> Resources:
        """Of those fewest pods together."""
        return total(*({name: n * pods for name, n in fit.needs.amounts.items()} for fit, pods in self.least))

    def order(self) -> tuple[object, ...]:
        """Within a priority, a job that we restarted goes first. Then the hardest, whose nodes others could take."""
        fit = self.pod_sets[0].fit
        size = [-amount for amount in size_key(fit.pod)]
        ours = self.planned is not None and self.planned.job.was_restarted
        return -self.priority, not ours, len(fit.eligible.nodes), size, fit.pod.created or "~", str(self.key)


def of_replicas(
    planned: JobState, replicas: list[PlannedReplica], fixed: list[Fit], *, above_minimum: bool = False
) -> PendingGroup:
    counts = Counter([*fixed, *(fit for replica in replicas for fit in replica.unplaced)])
    pod_sets = largest_first(map(PodSet._make, counts.items()))
    due = any(not fit.pod.exists for fit in counts)
    return PendingGroup(
        planned.job.key,
        pod_sets,
        owner=planned.job.key,
        planned=planned,
        replicas=replicas,
        whole=True,
        pods=[pod for replica in replicas for pod in replica.pods if not pod.node],
        may_take=not above_minimum,
        above_minimum=above_minimum,
        due_since=due_since(planned.job, planned.capacity) if due else None,
        refusal=next((admitted.refusal for admitted in planned.admitted if due and admitted.refusal), planned.unjudged),
    )


class PendingResult(NamedTuple):
    """What was decided for some pods of a group."""

    group: PendingGroup
    pod_set: PodSet
    status: WaitingStatus
    reason: Reason
    nodes: Sequence[int] = ()
    helped_by: Sequence[JobKey] = ()
    held_by: Sequence[JobKey] = ()


class PendingPods(NamedTuple):
    """A row of the plan's `waiting`, with whose pods they are and one that stands for them."""

    key: Receiver
    pod: Pod
    row: Waiting
    members: Sequence[Pod] = ()
    """The pods that it may be about. Those that are alike can be split over rows, and then each row has them all."""

    @property
    def due(self) -> bool:
        """Whether a controller should be making them. `pod.created` then says since when."""
        return not self.pod.exists and bool(self.pod.created)


def merged(results: Iterable[PendingResult], index: NodeIndex) -> list[PendingPods]:
    alike: dict[object, list[PendingResult]] = {}
    kept = {}
    for result in results:
        group, pod = result.group, result.pod_set.fit.pod
        if group.planned and group.above_minimum and result.nodes:
            # A later step may have taken the worker away, and given its room to another.
            if group.planned not in kept:
                kept[group.planned] = set(group.planned.replicas[: group.planned.target])
            if group.replicas[0] not in kept[group.planned]:
                continue
        key = group.owner, group.above_minimum, pod.namespace, pod.shape.priority, result.reason
        alike.setdefault((*key, group.names.get(result.pod_set.fit), *pod.requests.items()), []).append(result)
    rows = (_merge(same, index) for same in alike.values())
    return sorted(rows, key=lambda pods: (-pods.row.priority, pods.row.namespace, pods.row.name))


def _merge(results: list[PendingResult], index: NodeIndex) -> PendingPods:
    first, pod = results[0], results[0].pod_set.fit.pod
    helped_by = sorted({str(key) for result in results for key in result.helped_by})
    nodes = Counter(node for result in results for node in result.nodes)
    key = min((result.group.key for result in results), key=str)
    row = Waiting(
        namespace=pod.namespace,
        name=first.group.names.get(first.pod_set.fit) or str(key).partition("/")[2],
        count=sum(result.pod_set.pods for result in results),
        requests=pod.requests,
        priority=pod.shape.priority,
        status=first.status,
        reason=first.reason.code,
        message=first.reason.message or f"{listed(helped_by)} {'gives' if len(helped_by) == 1 else 'give'} way",
        placements={index.nodes[node].name: count for node, count in sorted(nodes.items())},
        helped_by=helped_by,
        above_minimum=first.group.above_minimum,
        held_by=sorted(map(str, first.held_by)),
    )
    groups = dict.fromkeys(result.group for result in results)
    members = [p for group in groups for p in group.pods if p.requests == pod.requests]
    if not pod.exists and first.group.due_since is not None:
        pod = replace(pod, created=format_time(first.group.due_since))
    return PendingPods(key, pod, row, members)
