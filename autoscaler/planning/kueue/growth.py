"""How far a job may grow in its queue: by what Kueue would admit now, and would not evict it for later."""

from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.model.reasons import listed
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
