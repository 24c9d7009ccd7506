"""What stops a job from growing however much room there is."""

from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_state import JobState, StepCheck


def workload(planned: JobState) -> Reason | None:
    return planned.job.no_growth


def admission(planned: JobState) -> Reason | None:
    return next((admitted.refusal for admitted in planned.admitted if admitted.refusal), None)


def controller(planned: JobState) -> Reason | StepCheck | None:
    if planned.limits.no_growth or not planned.limits.refused_growth:
        return planned.limits.no_growth
    refused, reason = planned.limits.refused_growth
    return lambda size: [reason] if size >= refused else []


def unschedulable(planned: JobState) -> Reason | None:
    """A new pod would wait on a gate or a volume, or on something that is not modelled."""
    return next((fit.blocked for fit, _ in planned.pod_sets if fit.blocked), None)


def cooldown(planned: JobState) -> Reason | None:
    if not planned.cooling:
        return None
    job = planned.job
    message = f"in its {format_duration(job.cooldown)} cooldown until {format_time(job.cooldown_ends)}"
    if job.resized_by_hand:
        message += ", after a resize by hand; to keep that size, set autoscale/max-replicas or autoscale/paused"
    return Reason("cooldown", message)
