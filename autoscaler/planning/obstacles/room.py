"""What stops a step for want of room: on the nodes, within quota, or under the ceiling."""

from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState, StepCheck

_MOST_NEW_PODS = 5000
"""Controllers take minutes to create as many, and a job of tiny pods would otherwise cost every plan seconds."""
_TOO_MANY = Reason(
    "workers-pending", f"one resize adds up to {_MOST_NEW_PODS:,} pods; more follow once those have bound"
)


def pods_at_once(planned: JobState) -> StepCheck | None:
    job = planned.job
    most = max(job.size + _MOST_NEW_PODS // max(len(job.templates), 1), job.size_above(job.size) or 0)
    return (lambda size: [_TOO_MANY] if size > most else []) if most < job.maximum else None


def node_fit(planned: JobState) -> StepCheck:
    return planned.misfit


def quota(planned: JobState) -> StepCheck | None:
    if planned.job.key.namespace not in planned.capacity.quotas.by_namespace:
        return None
    return lambda size: [planned.capacity.over_quota(planned.step_to(size))]


def ceiling(planned: JobState) -> StepCheck:
    capacity, nodes = planned.capacity, planned.capacity.node_state

    def check(size: int) -> list[Reason]:
        steps, reasons = size - planned.target, []
        for name in capacity.ceiling.excess(planned.requests, steps):
            # Load above 100% is only another way of saying that no node has room.
            if nodes.used[name] + (extra := planned.requests[name] * steps) <= nodes.total[name]:
                load = capacity.ceiling.describe(name, extra)
                more = "one" if steps == 1 else steps
                reasons.append(Reason("max-load", f"{more} more would bring {name} to {load}"))
        return reasons

    return check


def scheduler_choice(planned: JobState) -> StepCheck:
    """The pods fit where we would put them, and must also fit wherever the scheduler does."""
    limits: list[tuple[int, Reason]] = []

    def check(size: int) -> list[Reason]:
        if all(fit.needs_only_room for fit, _ in planned.pod_sets):
            return []
        if planned.target <= planned.job.size:  # Later on, our own placements would pass for pods that are bound.
            # Where the next replica has its claims already, `volumes.pinned_order` counts the new ones.
            new = planned.pod_sets_at(planned.target) is planned.pod_sets
            limits[:] = sorted(
                (planned.target + sure[0] // pods, sure[1])
                for fit, pods in planned.pod_sets
                if (sure := fit.guaranteed((planned.job.maximum - planned.target) * pods, new_volumes=new))
            )
        return [limits[0][1]] if limits and size > limits[0][0] else []

    return check
