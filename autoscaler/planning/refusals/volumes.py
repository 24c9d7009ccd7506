"""What stops a job whose replicas each have claims of their own, which outlive a shrink."""

from collections.abc import Iterator

from autoscaler.fit.guarantee.pinned import sure_replicas
from autoscaler.fit.volumes.claims import unusable
from autoscaler.model.reasons import Reason
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import JobState

_LOOK_AHEAD = 5000
_IN_ORDER = Reason(
    "volume",
    "claims left by a shrink tie its next workers to some nodes, and others could take that room first; "
    "more follow once the workers before them have bound",
)


def left_over_claims(planned: JobState) -> StepCheck | None:
    """Ordinals cannot be skipped, so the first that cannot use its claims ends the growth."""
    job, node_state = planned.job, planned.capacity.node_state
    if not (own := job.own_claims):
        return None

    def check(size: int) -> Iterator[Reason | None]:
        for index in range(planned.target, size):
            for pod in range(len(job.templates)):
                yield from (unusable(node_state, job.key.namespace, name) for name in own.names(index, pod).values())
            yield from (fit.blocked for fit, _ in planned.pod_sets_at(index))

    return check


def pinned_order(planned: JobState) -> StepCheck | None:
    if not (own := planned.job.own_claims):
        return None
    job, most = planned.job, 0

    def check(size: int) -> list[Reason]:
        nonlocal most
        if planned.target <= job.size:  # Later on, our own placements would pass for pods that are bound.
            end = min(job.maximum, planned.target + _LOOK_AHEAD)
            replicas = [planned.pod_sets_at(index) for index in range(planned.target, end)]
            waiting = (pod for replica in planned.replicas[: planned.target] for pod, _ in replica.held if not pod.node)
            if all(replica is planned.pod_sets for replica in replicas) and not any(p.shape.claims for p in waiting):
                most = job.maximum
            elif planned.has_pending:
                most = planned.target
            else:
                sure = sure_replicas(replicas, len(replicas) * len(job.templates), in_order=own.in_order)
                most = planned.target + sure
        return [_IN_ORDER] if size > most else []

    return check
