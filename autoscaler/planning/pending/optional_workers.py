"""A job's own workers above its minimum that have no node. Nobody gives way for them: they fit, or are withdrawn."""

from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.pending.demand import Demand, of_replicas
from autoscaler.planning.pending.reservations import Placed, Reservations


def reserve_optional_workers(planned: JobState, reservations: Reservations) -> None:
    for demand, placed in _place(planned, reservations):
        reservations.record(demand, placed)


def withdraw_unplaceable(planned: JobState, reservations: Reservations) -> bool:
    """Returns whether the job shrank."""
    reserve_optional_workers(planned, reservations)
    job, extras = planned.job, _unplaced(planned)
    reasons: dict[tuple[PodSet, ...], Reason] = {}
    for extra in extras:
        if tuple(extra.pod_sets) not in reasons:
            reasons[tuple(extra.pod_sets)] = reservations.refusal(extra)
    # A gate or a volume is somebody else's to resolve, and such a pod holds no room meanwhile.
    stuck = {extra.replicas[0]: reasons[tuple(extra.pod_sets)] for extra in extras if not extra.refusal}

    size = planned.at_most(planned.target - len(stuck))
    top = max((i + 1 for i, r in enumerate(planned.replicas[: planned.target]) if r not in stuck), default=0)
    if stuck and size < top:
        # Running workers stand above stuck ones. They go only if the stuck ones then get their room.
        with planned.capacity.undo.trial():
            planned.resize(size)
            if len(_place(planned, reservations)) < sum(replica in stuck for replica in planned.replicas[:size]):
                size = job.size_above(top - 1) or job.maximum
    shrinks = bool(stuck) and size < planned.target
    if shrinks:
        why = next(iter(stuck.values())).message
        planned.reasons.shrink(Reason("withdrawn", f"{len(stuck)} of its workers cannot be placed: {why}"))
        planned.resize(size)
        reservations.note_shrink(planned)
        reserve_optional_workers(planned, reservations)
    for extra in extras:
        if extra.replicas[0].unplaced:
            reservations.give_up(extra, reasons[tuple(extra.pod_sets)])
    return shrinks


def _unplaced(planned: JobState) -> list[Demand]:
    replicas = planned.replicas[planned.needed : planned.target]
    return [of_replicas(planned, [replica], [], above_minimum=True) for replica in replicas if replica.unplaced]


def _place(planned: JobState, reservations: Reservations) -> list[tuple[Demand, Placed]]:
    if any(replica.unplaced for replica in planned.replicas[: planned.needed]):
        return []
    done, failed = [], set()
    for extra in _unplaced(planned):
        if tuple(extra.pod_sets) not in failed:
            if placed := reservations.place(extra):
                done.append((extra, placed))
            else:
                failed.add(tuple(extra.pod_sets))
    return done
