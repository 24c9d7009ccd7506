"""How far a job may grow in its queue: by what Kueue would admit now, and would not evict it for later."""

from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.model.job import Job
from autoscaler.model.kube.kueue import KueueWorkload
from autoscaler.model.reasons import Reason, Refusal, listed
from autoscaler.model.times import format_duration, parse_time
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.kueue.accounts import Account, Accounts
from autoscaler.planning.kueue.queues import QueueState
from autoscaler.planning.kueue.tree import FlavorResource, Usage


class _Bound(NamedTuple):
    """The most that a growth may take of one resource."""

    room: int
    no_borrowing: str = ""
    """Why it is less than Kueue would admit."""


def shortfall(accounts: Accounts, account: Account, replicas: int, borrowing: str) -> Usage:
    """What is lacking for so many more replicas."""
    if not account.queue:
        return {}
    rooms = ((key, min(_bounds(accounts, account, account.queue, key, borrowing)).room) for key in account.cost)
    return {key: lack for key, room in rooms if (lack := account.cost[key] * replicas - room) > 0}


def refusal(accounts: Accounts, account: Account, replicas: int, borrowing: str) -> str | None:
    if not (queue := account.queue):
        return None
    if ahead := queue.ahead_of(account.priority):
        return f"{queue} is StrictFIFO, so a growth would wait behind {listed(ahead)}"
    for key, each in account.cost.items():
        for room, no_borrowing in _bounds(accounts, account, queue, key, borrowing):
            if each * replicas <= room:
                continue
            if no_borrowing:
                return f"{queue} would have to borrow {key.resource}, {no_borrowing}"
            kept = accounts.reserved_for.get((queue.root, key))
            who_needs = "one more worker needs" if replicas == 1 else f"{replicas} more workers need"
            lacks = queue.describe(key, each * replicas, who_needs)
            return lacks + (f"; quota is kept for {listed(kept)}" if kept else "")
    return None


def _bounds(
    accounts: Accounts, account: Account, queue: QueueState, key: FlavorResource, borrowing: str
) -> Iterator[_Bound]:
    yield _Bound(queue.available(key))
    if not queue.parent:
        return
    if borrowing == "never":
        yield _Bound(queue.unused(key), "and kueue_borrowing is never")
    if borrowing == "safe" and (safe := queue.safe_from_reclaim(key)):
        risk = f"and ClusterQueue {safe[1]} could then evict the whole job; kueue_borrowing: always allows that"
        yield _Bound(safe[0], risk)
    for other, waiting in accounts.waiting_for.get((queue.root, key), {}).items():
        # Kueue holds quota back for the head of a strict queue. And a job gives nothing back to a lower priority.
        if other is not queue and (other.strict or waiting.priority < account.priority):
            yield _Bound(queue.unused(key), f"for which {waiting.name} waits in {other}")


def may_move_quota(accounts: Accounts, queue: QueueState) -> bool:
    """Whether quota that one job gives up would stay free for another to grow into, and is not being freed already."""
    root, queues = queue.root, accounts.queues
    if root in queues.out_of_date or any(other.root is root for other, _ in queues.releasing):
        return False
    return all(other.shortfall(usage) for other, usage in accounts.pending_usage if other.root is root)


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


def _not_ready_since(workload: KueueWorkload) -> float | None:
    """When Kueue's timer started, if it is running."""
    if not (ready := workload.condition("PodsReady", "False")):
        return None
    start = ready if ready.reason == "WaitForRecovery" else workload.condition("Admitted")
    return parse_time(start.last_transition_time) if start and start.last_transition_time else None
