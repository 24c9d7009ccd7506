"""A shrink that was found for one pod, carried on for many like it without a search for each."""

from collections.abc import Iterator, Sequence
from itertools import chain

from autoscaler.fit.fit import Fit
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.constraints import Shrink
from autoscaler.planning.reclaim.freed_room import FreedRoom
from autoscaler.planning.replicas import PlannedReplica, ties


def extend_shrink(donor: JobState, fit: Fit, pods: int, floor: int, price: int) -> Shrink | None:
    """The least shrink that has room for the most of `pods`, while none costs more than `price` workers.

    It goes by amounts alone, so `fit` must have no rules.
    """
    freed = FreedRoom(fit)
    room = best_room = int(fit.needs.room(fit.eligible.nodes).sum())
    best = donor.target
    going: list[PlannedReplica] = []
    for replica in _going(donor, freed):
        size = donor.target - len(going) - 1
        if best_room >= pods or size < floor or best - size > price:
            break
        going.append(replica)
        room += freed.remove(replica)
        if room > best_room and donor.job.size_at_most(size) == size:
            best, best_room = size, room
    if best == donor.target:
        return None
    gone = set(going)
    staying = [replica for replica in donor.replicas[: donor.target] if replica not in gone]
    return Shrink(donor, best, staying + going[::-1] + donor.replicas[donor.target :])


def _going(donor: JobState, freed: FreedRoom) -> Iterator[PlannedReplica]:
    """In order of removal, as far as an order can be worked out. The caller removes each before the next."""
    for start, end in ties(donor.replicas, donor.target):
        tied = donor.replicas[start:end]
        if len(tied) > 1 and any(len(replica.held) > 1 for replica in tied):
            return
        yield from _ordered(tied[::-1], freed) if len(tied) > 1 else tied


def _ordered(tied: Sequence[PlannedReplica], freed: FreedRoom) -> Iterator[PlannedReplica]:
    """The best order if we pick the pods, and otherwise one in which room comes as late as it can."""
    runs: dict[int, list[list[PlannedReplica]]] = {}
    """By node. Each run but the last ends with the replica that makes room."""
    for replica in tied:
        here = runs.setdefault(replica.held[0][1] if replica.held else -1, [[]])
        here[-1].append(replica)
        if freed.remove(replica):
            here.append([])
    for replica in tied:
        freed.remove(replica, -1)

    if tied[0].chosen:
        helpful = sorted((run for here in runs.values() for run in here[:-1]), key=len)
        return chain(*helpful, *(here[-1] for here in runs.values()))
    idle, delayed = [], []
    for here in runs.values():
        no_help = [run[:-1] for run in here[:-1]] + here[-1:]
        idle += no_help[0]
        delayed += [[run[-1], *after] for run, after in zip(here, no_help[1:], strict=False)]
    return chain(idle, *sorted(delayed, key=len, reverse=True))
