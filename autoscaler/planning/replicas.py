"""A job's replicas as a stack, and which of them are sure to go when it shrinks.

The top of the stack, the end of the list, goes first. Slots of equal rank go in an order that we cannot know, so
their order here is a guess.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import NodeIndex
from autoscaler.model.job import Job
from autoscaler.model.kube.pod import Pod

Holding = tuple[Pod, int]
"""A pod and its node."""


@dataclass(slots=True, eq=False)
class Slot:
    rank: int
    held: list[Holding]
    """Its room in the layout: assigned pods, and reserved or planned ones."""
    charged: list[Pod]
    """What it counts for against quota."""
    pods: tuple[Pod, ...] = ()
    chosen: bool = False
    """Among equal ranks the order is ours to choose, and so no guess."""
    unplaced: list[Fit] = field(default_factory=list)
    """One entry for each pod that has no room yet."""


def stack(job: Job, index: NodeIndex) -> list[Slot]:
    """One slot for each of `job.replicas`, in the reverse order."""
    position = index.position
    slots = [
        Slot(rank, [(p, position[p.node]) for p in pods if p.node in position], list(pods), pods, job.picks_pods)
        for pods, _, rank in reversed(job.replicas)
    ]
    if job.picks_pods:  # We may choose freely, but only among running replicas: the others have to go first.
        for slot, replica in zip(slots, reversed(job.replicas), strict=True):
            if replica.due or not all(pod.node for pod in replica.pods):
                break
            slot.rank = sys.maxsize
    return slots


def ties(slots: Sequence[Slot], size: int) -> Iterator[tuple[int, int]]:
    """The start and end of each run of equal rank among the first `size` slots, from the top down."""
    end = size
    for start in range(size - 1, -1, -1):
        if start == 0 or slots[start - 1].rank != slots[start].rank:
            yield start, end
            end = start


def aimed(slots: Sequence[Slot], size: int, node: int) -> list[Slot]:
    """The order in which to free a node: the best one if we pick the pods, and otherwise the worst that may happen."""
    kept = sorted(slots[:size], key=lambda slot: (-slot.rank, any(n == node for _, n in slot.held) == slot.chosen))
    return kept + list(slots[size:])


def split_tie(slots: Sequence[Slot], size: int) -> tuple[Sequence[Slot], Sequence[Slot]]:
    """Where `size` cuts through a run of equal rank: its slots that are guessed to stay, and those guessed to go."""
    if not 0 < size < len(slots) or slots[size].chosen or slots[size - 1].rank != slots[size].rank:
        return (), ()
    rank = slots[size].rank
    return [slot for slot in slots[:size] if slot.rank == rank], [slot for slot in slots[size:] if slot.rank == rank]


def unsure(slots: Sequence[Slot], size: int) -> list[Holding]:
    """The room that shrinking to `size` frees only if the guess is right."""
    staying, going = split_tie(slots, size)
    # At worst every survivor is on this node; any more pods than that are sure to leave it.
    spare = Counter[int]()
    for slot in staying:
        spare.update({node for _, node in slot.held})
    doubtful = []
    for slot in going:
        nodes = {node for _, node in slot.held if spare[node] < len(staying)}
        doubtful += [(pod, node) for pod, node in slot.held if node in nodes]
        spare.update(nodes)
    return doubtful
