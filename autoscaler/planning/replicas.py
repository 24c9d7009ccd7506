"""A job's replicas in order of removal, and which of them are sure to go when it shrinks.

The last in the list goes first. Replicas of equal rank go in an order that we cannot know, so theirs is a guess.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import NodeIndex
from autoscaler.model.job import Job
from autoscaler.model.kube.pods.pod import Pod

PodOnNode = tuple[Pod, int]
"""A pod and its node."""


class PlannedReplica(msgspec.Struct, eq=False):
    """One replica, running or planned, and the room that it holds."""

    rank: int
    held: tuple[PodOnNode, ...]
    """Its room on the nodes: assigned pods, and reserved or planned ones."""
    charged: tuple[Pod, ...]
    """What it counts for against quota."""
    pods: tuple[Pod, ...] = ()
    chosen: bool = False
    """Among equal ranks the order is ours to choose, and so no guess."""
    unplaced: Sequence[Fit] = ()
    """One entry for each pod that has no room yet."""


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
        replicas[:size], key=lambda replica: (-replica.rank, any(n == node for _, n in replica.held) == replica.chosen)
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
        spare.update({node for _, node in replica.held})
    uncertain = []
    for replica in going:
        nodes = {node for _, node in replica.held if spare[node] < len(staying)}
        uncertain += [(pod, node) for pod, node in replica.held if node in nodes]
        spare.update(nodes)
    return uncertain
