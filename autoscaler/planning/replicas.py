"""A job's replicas: the pods that each is made of, their order of removal, and which are sure to go in a shrink."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import msgspec

from autoscaler.fit.admission.template import Admitted, admit_replica
from autoscaler.fit.blocked import blocked_by_workers
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import NodeIndex
from autoscaler.fit.volumes.claims import with_claims
from autoscaler.model.job import Job
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.shape import total
from autoscaler.model.quantity import PODS, Resources, gpus
from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import Capacity, PodSet, size_key
from autoscaler.planning.node_labels import WorkerLabel, kept_together, worker_label

PodOnNode = tuple[Pod, int]
"""A pod and its node."""


class PlannedReplica(msgspec.Struct, eq=False):
    """One replica, running or planned, and the room that it holds."""

    rank: int
    room: tuple[PodOnNode, ...]
    """Its room on the nodes: assigned pods, and reserved or planned ones."""
    charged: tuple[Pod, ...]
    """What it counts for against quota."""
    pods: tuple[Pod, ...] = ()
    chosen: bool = False
    """Among equal ranks the order is ours to choose, and so no guess."""
    unplaced: Sequence[Fit] = ()
    """One entry for each pod that has no room yet."""


def room_of(replicas: Iterable[PlannedReplica]) -> list[PodOnNode]:
    return [pod_on_node for replica in replicas for pod_on_node in replica.room]


def planned_replicas(job: Job, index: NodeIndex) -> list[PlannedReplica]:
    """One for each of `job.replicas`, in the reverse order."""
    position = index.position
    replicas = [
        PlannedReplica(
            rank, tuple([(p, position[p.node]) for p in pods if p.node in position]), pods, pods, job.picks_pods
        )
        for pods, _, rank in reversed(job.replicas)
    ]
    if job.picks_pods:  # We may choose freely, but only among running replicas: the others have to go first.
        for replica, observed in zip(replicas, reversed(job.replicas), strict=True):
            if observed.due or not all(pod.node for pod in observed.pods):
                break
            replica.rank = sys.maxsize
    return replicas


def ties(replicas: Sequence[PlannedReplica], size: int) -> Iterator[tuple[int, int]]:
    """The start and end of each run of equal rank among the first `size` replicas, the last first."""
    end = size
    for start in range(size - 1, -1, -1):
        if start == 0 or replicas[start - 1].rank != replicas[start].rank:
            yield start, end
            end = start


def order_to_free(replicas: Sequence[PlannedReplica], size: int, node: int) -> list[PlannedReplica]:
    """The order in which to free a node: the best one if we pick the pods, and otherwise the worst that may happen."""
    kept = sorted(
        replicas[:size], key=lambda replica: (-replica.rank, any(n == node for _, n in replica.room) == replica.chosen)
    )
    return kept + list(replicas[size:])


def split_tie(
    replicas: Sequence[PlannedReplica], size: int
) -> tuple[Sequence[PlannedReplica], Sequence[PlannedReplica]]:
    """Where `size` cuts through a run of equal rank: its replicas that are guessed to stay, and those guessed to go."""
    if not 0 < size < len(replicas) or replicas[size].chosen or replicas[size - 1].rank != replicas[size].rank:
        return (), ()
    rank = replicas[size].rank
    return [replica for replica in replicas[:size] if replica.rank == rank], [
        replica for replica in replicas[size:] if replica.rank == rank
    ]


def uncertain_room(replicas: Sequence[PlannedReplica], size: int) -> list[PodOnNode]:
    """The room that shrinking to `size` frees only if the guess is right."""
    staying, going = split_tie(replicas, size)
    # At worst every replica that stays is on this node; any more pods than that are sure to leave it.
    spare = Counter[int]()
    for replica in staying:
        spare.update({node for _, node in replica.room})
    uncertain = []
    for replica in going:
        nodes = {node for _, node in replica.room if spare[node] < len(staying)}
        uncertain += [(pod, node) for pod, node in replica.room if node in nodes]
        spare.update(nodes)
    return uncertain


class _ReplicaTotals(NamedTuple):
    """What one replica's pods come to."""

    priority: int
    requests: Resources
    gpus: int
    kinds: list[tuple[Pod, int]]
    """Each different pod and its count, largest first."""


def _replica_of(admitted: Sequence[Admitted]) -> _ReplicaTotals:
    pods = [one.pod for one in admitted]
    requests, counts = total({PODS: len(pods)}, *(pod.requests for pod in pods)), Counter(map(id, pods))
    kinds = sorted({id(pod): pod for pod in pods}.values(), key=size_key, reverse=True)
    priority = max((pod.shape.priority for pod in pods), default=0)
    return _ReplicaTotals(priority, requests, gpus(requests), [(pod, counts[id(pod)]) for pod in kinds])


class JobPods:
    """The pods of a job's new replicas, as admission would leave them, and the nodes that each fits."""

    def __init__(self, job: Job, capacity: Capacity) -> None:
        self.job, self.capacity = job, capacity
        self.admitted = admit_replica(capacity.cluster, job)
        self.priority, self.requests, self.gpus, self._kinds = job.memo.call(_replica_of, self.admitted)
        self._pod_sets_at: dict[int, list[PodSet]] = {}

    @cached_property
    def worker_labels(self) -> list[WorkerLabel]:
        """Its workers' values of each label of `keep_together`."""
        return [worker_label(self.capacity.node_state, self.job, key) for key in self.capacity.shared(kept_together)]

    @cached_property
    def pod_sets(self) -> list[PodSet]:
        """The pods of one more replica, largest first."""
        return [PodSet(self._fit(pod), count) for pod, count in self._kinds]

    @property
    def unjudged(self) -> Reason | None:
        """Why we cannot tell where its pods have room, by those that it has."""
        return blocked_by_workers(self.capacity.node_state, self.job)

    def pod_at(self, index: int, template: int) -> Pod:
        """One pod of the replica at this index. Replicas differ only by the claims that a shrink left behind."""
        pod, own = self.admitted[template].pod, self.job.own_claims
        return with_claims(self.capacity.node_state, pod, own.names(index, template)) if own else pod

    def pod_sets_at(self, index: int) -> list[PodSet]:
        if not self.job.own_claims:
            return self.pod_sets
        if index not in self._pod_sets_at:
            pods = [self.pod_at(index, template) for template in range(len(self.admitted))]
            pinned = [pod for pod, admitted in zip(pods, self.admitted, strict=True) if pod is not admitted.pod]
            counts = Counter(map(id, pods))
            own = [PodSet(self._fit(pod), 1) for pod in pinned]
            own += [PodSet(fit, counts[id(fit.pod)]) for fit, _ in self.pod_sets if counts[id(fit.pod)]]
            self._pod_sets_at[index] = own if pinned else self.pod_sets
        return self._pod_sets_at[index]

    def pod_sets_between(self, start: int, end: int) -> list[PodSet]:
        """The pods of these replicas, the pinned ones first."""
        if not self.job.own_claims:
            return [PodSet(fit, pods * (end - start)) for fit, pods in self.pod_sets]
        counts = Counter[Fit]()
        for index in range(start, end):
            counts.update(dict(self.pod_sets_at(index)))
        return sorted(map(PodSet._make, counts.items()), key=lambda pod_set: -len(pod_set.fit.pod.shape.claims))

    def new_replicas(self, indexes: range, pod_sets: list[PodSet], placed: list[list[int]]) -> list[PlannedReplica]:
        """The replicas that these pod sets make up. `placed` has the node of each pod."""
        rank = self.job.replicas[0].rank - 1 if self.job.replicas else -1
        if len(self.admitted) == len(pod_sets) == 1:
            charged = (pod := pod_sets[0].fit.pod,)
            on_node = {node: ((pod, node),) for node in set(placed[0])}
            return [PlannedReplica(rank, on_node[node], charged, (), True) for node in placed[0]]
        nodes = {fit: iter(some) for (fit, _), some in zip(pod_sets, placed, strict=True)}
        grown = []
        for index in indexes:
            room = [(fit.pod, node) for fit, pods in self.pod_sets_at(index) for node in islice(nodes[fit], pods)]
            grown.append(PlannedReplica(rank, tuple(room), tuple(pod for pod, _ in room), chosen=True))
        return grown

    @cached_property
    def own_pods(self) -> list[Pod]:
        """One of each kind of pod that it runs."""
        running = {id(pod.shape): pod for pod in self.job.workers}
        return [*running.values(), *(pod_set.fit.pod for pod_set in self.pod_sets)]

    def _fit(self, pod: Pod) -> Fit:
        """Only nodes that agree count, or room would be made for it where it may not go."""
        fit = Fit(self.capacity.node_state, pod, growth=True)
        for of_workers in self.worker_labels:
            if of_workers.own and of_workers.applies_to(pod):
                fit.eligible = fit.eligible.within(of_workers.label.nodes_with(of_workers.own))
        return fit
