"""The plan's list of ClusterQueues."""

from autoscaler.model.plan import QueuePlan, QuotaPlan
from autoscaler.planning.kueue.accounts import Accounts
from autoscaler.planning.kueue.queues import Queue


def queue_plans(accounts: Accounts | None) -> list[QueuePlan]:
    """Those that share quota with an elastic job."""
    if not accounts:
        return []
    roots = {account.queue.root for account in accounts.of_job.values() if account.queue}
    return [_queue_plan(queue) for queue in accounts.queues.by_name.values() if queue.root in roots]


def _queue_plan(queue: Queue) -> QueuePlan:
    quotas = [
        QuotaPlan(*key, nominal, queue.before[key], queue.use[key], max(0, queue.available(key)))
        for key, nominal in queue.quota.items()
    ]
    return QueuePlan(queue.name, queue.spec.cohort_name or None, quotas, len(queue.left_waiting))
