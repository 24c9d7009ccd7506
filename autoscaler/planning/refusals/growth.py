"""All that can stop a growth and depends on the job's next pods, or on the plan so far.

To add a check, write one function of the type `GrowthCheck`, and list it at the end.
"""

from collections.abc import Iterator

from autoscaler.fit.fit import Fit
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import GrowthCheck, JobState
from autoscaler.planning.quotas import CeilingQuota, KueueQuota, NamespaceQuota, TeamQuota, VolcanoQuota
from autoscaler.planning.refusals import rented_nodes, repayment, reserved, room, speed, unjudged, volumes
from autoscaler.planning.together.mixing import can_ever_mix, disagreeing, mixed_nodes_reason


def admission(planned: JobState) -> Refusal | None:
    return planned.no_growth(next((admitted.refusal for admitted in planned.admitted if admitted.refusal), None))


def unschedulable(planned: JobState) -> Refusal | None:
    """A new pod would wait on a gate or a volume, or on something that is not modelled."""
    return planned.no_growth(next((fit.blocked for fit, _ in planned.pod_sets if fit.blocked), None))


def failing_node(planned: JobState) -> Refusal | StepCheck | None:
    """We set only the size, so a job must not grow while the scheduler could send a worker to such a node."""
    node_state = planned.capacity.node_state
    if not len(node_state.index.failing):
        return None
    fits = [Fit(node_state, fit.pod, growth=False) for fit, _ in planned.pod_sets]

    def check(size: int) -> Iterator[Reason]:
        return filter(None, (fit.failing_node() for fit in fits))

    # Such a node may be full now, and get room from a shrink later in the plan.
    return planned.no_growth(next(check(planned.target), None)) or check


def cooldown(planned: JobState) -> Refusal | None:
    if not planned.cooling:
        return None
    job = planned.job
    message = f"in its {format_duration(job.cooldown)} cooldown until {format_time(job.cooldown_ends)}"
    return Refusal.above(job.size, Reason("cooldown", message), job.cooldown_ends)


def mixed_nodes(planned: JobState) -> StepCheck | None:
    """New workers must be sure to land on nodes that agree with those of the running ones."""
    agreements = [agreement for agreement in planned.agreements if can_ever_mix(planned, agreement)]

    def check(size: int) -> Iterator[Reason]:
        for agreement in agreements:
            if len(nodes := disagreeing(planned, agreement, planned.target, size)):
                yield mixed_nodes_reason(planned, agreement, nodes)

    return check if agreements else None


GROWTH_CHECKS: tuple[GrowthCheck, ...] = (
    admission,
    unschedulable,
    unjudged.resources,
    unjudged.added_rules,
    unjudged.shared_gpus,
    failing_node,
    cooldown,
    speed.first_speed,
    speed.peak,
    speed.unmeasured,
    repayment.before_save,
    repayment.before_end,
    repayment.in_time,
    repayment.before_next_resize,
    room.pods_at_once,
    volumes.left_over_claims,
    TeamQuota.check,
    KueueQuota.check,
    VolcanoQuota.check,
    mixed_nodes,
    rented_nodes.keep_off_nodes,
    reserved.reserved,
    room.node_fit,
    room.shared_claims,
    NamespaceQuota.check,
    CeilingQuota.check,
    room.scheduler_choice,
    volumes.pinned_order,
)
"""In the order in which they are reported, but that what stops all growth comes before what stops one step."""
