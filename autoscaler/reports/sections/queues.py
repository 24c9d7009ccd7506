"""What every format says about Kueue's ClusterQueues."""

from collections.abc import Iterable

from autoscaler.model.plan import QueuePlan, QuotaPlan
from autoscaler.model.quantity import format_amount, is_gpu
from autoscaler.reports.text import change, counted

HEADINGS = ("Queue", "Cohort", "Flavor", "Resource", "Use", "Quota", "Borrowed", "Free", "Waiting")


def rows(queues: Iterable[QueuePlan]) -> list[list[str]]:
    return [
        [queue.name, queue.cohort or "-", quota.flavor, quota.resource, *_figures(quota), f"{queue.waiting:,}"]
        for queue in queues
        for quota in _shown(queue)
    ]


def sentence(queue: QueuePlan) -> str:
    """Such as `research, in cohort lab: 4 → 6 of 6 nvidia.com/gpu in flavor a100; 1 Workload is left waiting`."""
    parts = []
    for quota in _shown(queue):
        use, nominal, *_ = _figures(quota)
        parts.append(f"{use} of {nominal} {quota.resource} in flavor {quota.flavor}")
    if queue.waiting:
        parts.append(f"{counted(queue.waiting, 'Workload')} left waiting")
    return f"{queue.name}{f', in cohort {queue.cohort}' if queue.cohort else ''}: {'; '.join(parts)}"


def _shown(queue: QueuePlan) -> list[QuotaPlan]:
    """Its GPUs, and whatever runs out first."""
    fullest = max(queue.quotas, key=lambda q: (q.after / (q.after + q.free or 1), is_gpu(q.resource)), default=None)
    return [quota for quota in queue.quotas if is_gpu(quota.resource) or quota is fullest]


def _figures(quota: QuotaPlan) -> list[str]:
    amounts = quota.before, quota.after, quota.nominal, max(0, quota.after - quota.nominal), quota.free
    before, after, *others = (format_amount(quota.resource, amount) for amount in amounts)
    return [change(before, after), *others]
