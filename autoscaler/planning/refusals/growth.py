"""All that can stop a growth and depends on the job's next pods, or on the plan so far.

To add a check, write one function of the type `GrowthCheck`, and list it at the end.
"""

from autoscaler.model.reasons import Reason, Refusal
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_state import GrowthCheck, JobState
from autoscaler.planning.quotas import CeilingQuota, KueueQuota, NamespaceQuota, TeamQuota, VolcanoQuota
from autoscaler.planning.refusals import gain, rented_nodes, reserved, room
from autoscaler.planning.refusals.mixed_nodes import mixed_nodes


def cooldown(planned: JobState) -> Refusal | None:
    if not planned.cooling:
        return None
    job = planned.job
    message = f"in its {format_duration(job.cooldown)} cooldown until {format_time(job.cooldown_ends)}"
    return Refusal.above(job.size, Reason("cooldown", message), job.cooldown_ends)


GROWTH_CHECKS: tuple[GrowthCheck, ...] = (
    room.admission,
    room.unschedulable,
    room.unlisted_resources,
    room.added_rules,
    room.shared_gpus,
    room.failing_node,
    cooldown,
    gain.first_speed,
    gain.peak,
    gain.unmeasured,
    gain.before_save,
    gain.before_end,
    gain.in_time,
    gain.before_next_resize,
    room.pods_at_once,
    room.left_over_claims,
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
    room.pinned_order,
)
"""In the order in which they are reported, but that what stops all growth comes before what stops one step."""
