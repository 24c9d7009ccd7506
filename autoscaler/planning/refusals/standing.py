"""What refuses a job some sizes however much room there is: pauses, holds, its status, and what could not be read.

To add a refusal, of a growth or of a shrink, write one function of the type `Standing`, and list it at the end.
"""

from collections.abc import Iterator

from autoscaler.lifecycle import phases
from autoscaler.lifecycle.probation import unhealthy
from autoscaler.model.job import Job
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.model.times import format_time
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_state import Standing
from autoscaler.planning.kueue.growth import evicted, pods_not_ready
from autoscaler.planning.refusals.budgets import disruption_budgets
from autoscaler.planning.refusals.rented_nodes import give_up_nodes
from autoscaler.planning.refusals.unreadable import unreadable
from autoscaler.workloads.annotations.options import HOLD_UNTIL


def paused(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    if pause := capacity.pauses.of(job.key.namespace):
        reason = Reason("paused", pause.message)
        yield Refusal.above(job.size, reason) if pause.growth_only else Refusal(reason)


def held(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    if (hold := job.status.hold) and capacity.now < hold.until:
        message = f"{HOLD_UNTIL} keeps it at its size until {format_time(hold.until)}"
        yield Refusal(Reason("held", message), until=hold.until)


def kind_or_health(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    for reason in filter(None, (job.no_growth, unhealthy(job, capacity.now) if job.troubled else None)):
        yield Refusal.above(job.size, reason)


def status(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    return phases.refusals(job, capacity.moment)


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
