"""A job's own workers above its minimum that have no node. Nobody gives way for them: they fit, or are withdrawn."""

from autoscaler.model.job import Reason
from autoscaler.planning.capacity import Part
from autoscaler.planning.job_state import Draft
from autoscaler.planning.pending.demand import Demand, of_slots
from autoscaler.planning.pending.reservations import Placed, Reservations


def reserve_extras(draft: Draft, reservations: Reservations) -> None:
    for demand, placed in _place(draft, reservations):
        reservations.record(demand, placed)


def withdraw_extras(draft: Draft, reservations: Reservations) -> bool:
    """Returns whether the job shrank."""
    reserve_extras(draft, reservations)
    job, extras = draft.job, _unplaced(draft)
    reasons: dict[tuple[Part, ...], Reason] = {}
    for extra in extras:
        if tuple(extra.parts) not in reasons:
            reasons[tuple(extra.parts)] = reservations.refusal(extra)
    # A gate or a volume is somebody else's to resolve, and such a pod holds no room meanwhile.
    stuck = {extra.slots[0]: reasons[tuple(extra.parts)] for extra in extras if not extra.refusal}

    size = job.size_at_most(draft.target - len(stuck)) or job.minimum
    top = max((i + 1 for i, slot in enumerate(draft.slots[: draft.target]) if slot not in stuck), default=0)
    if stuck and size < top:
        # Running workers stand above stuck ones. They go only if the stuck ones then get their room.
        with draft.room.journal.trial():
            draft.resize(size)
            if len(_place(draft, reservations)) < sum(slot in stuck for slot in draft.slots[:size]):
                size = job.size_above(top - 1) or job.maximum
    shrinks = bool(stuck) and size < draft.target
    if shrinks:
        why = next(iter(stuck.values())).message
        draft.cause = Reason("withdrawn", f"{len(stuck)} of its workers cannot be placed: {why}")
        draft.resize(size)
        reservations.note_shrink(draft)
        reserve_extras(draft, reservations)
    for extra in extras:
        if extra.slots[0].unplaced:
            reservations.give_up(extra, reasons[tuple(extra.parts)])
    return shrinks


def _unplaced(draft: Draft) -> list[Demand]:
    slots = draft.slots[draft.job.minimum : draft.target]
    return [of_slots(draft, [slot], [], above_minimum=True) for slot in slots if slot.unplaced]


def _place(draft: Draft, reservations: Reservations) -> list[tuple[Demand, Placed]]:
    if any(slot.unplaced for slot in draft.slots[: draft.job.minimum]):
        return []
    done, failed = [], set()
    for extra in _unplaced(draft):
        if tuple(extra.parts) not in failed:
            if placed := reservations.place(extra):
                done.append((extra, placed))
            else:
                failed.add(tuple(extra.parts))
    return done
