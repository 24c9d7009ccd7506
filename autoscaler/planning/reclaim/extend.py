"""A shrink that was found for one pod, carried on for many like it without a search for each."""

from collections.abc import Iterator, Sequence
from itertools import chain

from autoscaler.fit.fit import Fit
from autoscaler.planning.job_state import Draft
from autoscaler.planning.reclaim.constraints import Cut
from autoscaler.planning.reclaim.freed_room import Tally
from autoscaler.planning.replicas import Slot, ties


def further(draft: Draft, fit: Fit, pods: int, floor: int, price: int) -> Cut | None:
    """The least shrink that has room for the most of `pods`, while none costs more than `price` workers.

    It goes by amounts alone, so `fit` must have no rules.
    """
    tally = Tally(fit)
    room = best_room = int(fit.needs.room(fit.eligible.nodes).sum())
    best = draft.target
    going: list[Slot] = []
    for slot in _going(draft, tally):
        size = draft.target - len(going) - 1
        if best_room >= pods or size < floor or best - size > price:
            break
        going.append(slot)
        room += tally.remove(slot)
        if room > best_room and draft.job.size_at_most(size) == size:
            best, best_room = size, room
    if best == draft.target:
        return None
    gone = set(going)
    staying = [slot for slot in draft.slots[: draft.target] if slot not in gone]
    return Cut(draft, best, staying + going[::-1] + draft.slots[draft.target :])


def _going(draft: Draft, tally: Tally) -> Iterator[Slot]:
    """From the top of the stack, as far as an order can be worked out. The caller removes each before the next."""
    for start, end in ties(draft.slots, draft.target):
        tied = draft.slots[start:end]
        if len(tied) > 1 and any(len(slot.held) > 1 for slot in tied):
            return
        yield from _ordered(tied[::-1], tally) if len(tied) > 1 else tied


def _ordered(tied: Sequence[Slot], tally: Tally) -> Iterator[Slot]:
    """The best order if we pick the pods, and otherwise one in which room comes as late as it can."""
    runs: dict[int, list[list[Slot]]] = {}
    """By node. Each run but the last ends with the slot that makes room."""
    for slot in tied:
        here = runs.setdefault(slot.held[0][1] if slot.held else -1, [[]])
        here[-1].append(slot)
        if tally.remove(slot):
            here.append([])
    for slot in tied:
        tally.remove(slot, -1)

    if tied[0].chosen:
        helpful = sorted((run for here in runs.values() for run in here[:-1]), key=len)
        return chain(*helpful, *(here[-1] for here in runs.values()))
    idle, delayed = [], []
    for here in runs.values():
        no_help = [run[:-1] for run in here[:-1]] + here[-1:]
        idle += no_help[0]
        delayed += [[run[-1], *after] for run, after in zip(here, no_help[1:], strict=False)]
    return chain(idle, *sorted(delayed, key=len, reverse=True))
