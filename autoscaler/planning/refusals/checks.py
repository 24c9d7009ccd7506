"""All that refuses a job a size, in two lists. To add a refusal, write one function and list it.

`STANDING` has what holds however much room there is, for a growth or a shrink. `GROWTH_CHECKS` has what depends on
the job's next pods, or on the plan so far.
"""

from collections.abc import Iterator

from autoscaler.lifecycle import phases
from autoscaler.lifecycle.probation import unhealthy
from autoscaler.model.job import Job
from autoscaler.model.kube.kueue import KueueWorkload
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.model.times import format_duration, format_time, parse_time
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_state import GrowthCheck, JobState, Standing
from autoscaler.planning.quotas import CeilingQuota, KueueQuota, NamespaceQuota, TeamQuota, VolcanoQuota
from autoscaler.planning.refusals import gain, rented_nodes, reserved, room
from autoscaler.planning.refusals.budgets import disruption_budgets
from autoscaler.planning.refusals.mixed_nodes import mixed_nodes
from autoscaler.planning.refusals.rented_nodes import give_up_nodes
from autoscaler.planning.refusals.unreadable import unreadable
from autoscaler.workloads.options import HOLD_UNTIL


def paused(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    if pause := capacity.pauses.of(job.key.namespace):
        reason = Reason("paused", pause.message)
        yield Refusal.above(job.size, reason) if pause.growth_only else Refusal(reason)


def held(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    if (hold := job.status.hold) and capacity.now < hold.until:
        message = f"{HOLD_UNTIL} keeps it at its size until {format_time(hold.until)}"
        yield Refusal(Reason("held", message), until=hold.until)


def kind_or_health(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    for reason in filter(None, (job.no_growth, unhealthy(job, capacity.now) if job.faulty_pods else None)):
        yield Refusal.above(job.size, reason)


def status(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    return phases.refusals(job, capacity.moment)


def evicted(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    """A suspended job is left alone, unless it would wait in its queue for the workers that it had only borrowed."""
    if not (suspended := job.no_growth) or suspended.code != "suspended":
        return
    accounts, size = capacity.kueue, job.size_at_most(job.submitted) or job.minimum
    waits = accounts and not accounts.warning and not accounts.admitted(job)
    if waits and size < job.size and job.status.by_hand is None:
        reason = Reason("kueue-quota", "Kueue has evicted it, so it queues again at its submitted size")
        yield from (Refusal.above(size, reason), Refusal.below(size, reason))
    else:
        yield Refusal(suspended)


def pods_not_ready(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    """Kueue's `waitForPodsReady` evicts a whole job for one worker that is not Ready, so ours go first.

    They get half of its timeout. The rest is for the shrink, and for a `watch` that is restarting.
    """
    if not (job.kueue and capacity.kueue) or job.kueue.per_pod:
        return
    since = min(filter(None, map(_not_ready_since, capacity.kueue.admitted(job))), default=None)
    if since is None:
        return
    patience = capacity.settings.kueue_ready_timeout / 2
    added = job.replicas[: job.size - min(job.submitted, job.status.before or job.size, job.size)]
    unready = [n for n, replica in enumerate(added, 1) if replica.due or not all(pod.ready for pod in replica.pods)]
    if unready and capacity.now >= since + patience:
        late = f"added workers were not Ready in {format_duration(patience)}"
        message = f"{late}, and Kueue's waitForPodsReady would evict the whole job"
        yield Refusal.above(job.size - max(unready), Reason("taken-back", message))
    elif unready:
        yield Refusal.above(job.size, Reason("kueue-quota", "Kueue waits for its pods to be Ready"), since + patience)


def _not_ready_since(workload: KueueWorkload) -> float | None:
    """When Kueue's timer started, if it is running."""
    if not (ready := workload.condition("PodsReady", "False")):
        return None
    start = ready if ready.reason == "WaitForRecovery" else workload.condition("Admitted")
    return parse_time(start.last_transition_time) if start and start.last_transition_time else None


STANDING: tuple[Standing, ...] = (
    paused,
    held,
    unreadable,
    evicted,
    kind_or_health,
    status,
    pods_not_ready,
    disruption_budgets,
    give_up_nodes,
)
"""In the order in which they are reported."""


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
