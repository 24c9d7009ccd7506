"""All that can stop a growth. To add an obstacle, write one function of the type `Obstacle`, and list it here."""

from autoscaler.planning.job_state import Obstacle
from autoscaler.planning.obstacles import (
    evidence,
    failing_nodes,
    holds,
    kueue_quota,
    mixed_nodes,
    repayment,
    reserved,
    room,
    shared_claims,
    team_limit,
    unjudged,
    volumes,
)

OBSTACLES: tuple[Obstacle, ...] = (
    holds.workload,
    evidence.health,
    holds.admission,
    holds.controller,
    holds.unschedulable,
    unjudged.resources,
    unjudged.added_rules,
    unjudged.shared_gpus,
    failing_nodes.failing_node,
    holds.cooldown,
    evidence.first_speed,
    evidence.regression,
    evidence.measured_speed,
    repayment.before_end,
    repayment.before_next_resize,
    room.pods_at_once,
    volumes.left_over_claims,
    team_limit.team_limit,
    kueue_quota.kueue_quota,
    mixed_nodes.mixed_nodes,
    reserved.reserved,
    room.node_fit,
    shared_claims.consumers,
    room.quota,
    room.ceiling,
    room.scheduler_choice,
    volumes.pinned_order,
)
"""In the order in which they are reported. Those that hold a job at any size come before those that check a step."""
