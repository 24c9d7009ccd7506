"""Step 5: when nothing more fits, workers move from better-off jobs to worse-off ones."""

import heapq

from autoscaler.model.job import Reason
from autoscaler.planning.job_state import Draft
from autoscaler.planning.reclaim.constraints import Terms
from autoscaler.planning.reclaim.reclaimer import Donors
from autoscaler.planning.state import Board
from autoscaler.planning.steps.growth import ROOM_IS_COMING, grow, take

_ROUNDS = 5  # A move can open the way for another. Further rounds all but never find one.


def rebalance(board: Board) -> None:
    if board.room_is_coming:
        _wait_for_room(board)
    if _let_go(board):
        board.doubt_guesses()
        grow(board)
    effort = 0
    for _ in range(_ROUNDS):
        donors = Donors(board, [draft for draft in board.drafts if not draft.cooling], effort)
        if not _move_workers(board, donors):
            return
        effort = donors.effort
        _let_go(board)
        board.doubt_guesses()
        grow(board)


def _let_go(board: Board) -> bool:
    """Jobs give up the workers that they are better off without. Returns whether any did."""
    any_did = False
    for draft in board.drafts:
        if draft.waits or (draft.cooling and not draft.shrunk):
            continue
        if (size := board.policy.best_up_to(draft.job, draft.target)) < draft.target:
            if draft.shrunk and draft.cause:
                message = f"{draft.cause.message}, and is no faster with {draft.target} than with {size}"
                draft.cause = Reason(draft.cause.code, message)
            else:
                draft.cause = Reason("peak", f"it is faster with {size} than with {draft.job.size}")
            draft.resize(size)
            any_did = True
    return any_did


def _wait_for_room(board: Board) -> None:
    """The last plan may have shrunk a job for this one already.

    Only as many wait as the room is enough for, or one pod that never ends would stop all sharing.
    """
    with board.soon(), board.room.journal.trial():
        for draft in sorted(board.growing(), key=board.growth_order):
            size = board.policy.next_size(draft.job, draft.target)
            if isinstance(size, int) and draft.grow(size):
                draft.hold = ROOM_IS_COMING
    _keep_room_together(board)


def _keep_room_together(board: Board) -> None:
    """Pods end one by one. If others grew into the first of the room, a job's step would need a second shrink."""
    grown = Donors(board, [draft for draft in board.drafts if draft.target > draft.job.size])

    def takes_growth(draft: Draft) -> bool:
        size = board.policy.next_size(draft.job, draft.target)
        if grown.tired or not isinstance(size, int):
            return False
        terms = Terms(draft.priority, board.policy.bar(draft.job, draft.target, size), False, draft, evenly=True)
        return take(grown, draft, size, terms, "rebalance")

    short = []
    for draft in sorted(board.growing(), key=board.growth_order):
        with board.room.journal.trial():
            if not takes_growth(draft):
                short.append(draft)
    with board.soon():
        for draft in short:
            before = draft.target
            if takes_growth(draft):
                draft.hold = ROOM_IS_COMING
                board.await_room(draft.postpone(before))


def _move_workers(board: Board, donors: Donors) -> bool:
    drafts, moved = board.growing(), False
    targets = {draft: draft.target for draft in board.drafts}
    heap = sorted((board.growth_order(draft), i) for i, draft in enumerate(drafts))
    while heap and not donors.tired:
        i = heapq.heappop(heap)[1]
        if drafts[i].may_grow and _receive(board, donors, drafts[i], targets):
            targets[drafts[i]] = drafts[i].target
            moved = True
            heapq.heappush(heap, (board.growth_order(drafts[i]), i))
    return moved


def _receive(board: Board, donors: Donors, draft: Draft, targets: dict[Draft, int]) -> bool:
    """A gain that is worth restarting jobs for; failing that, any gain that restarts no more of them.

    `targets` are as they were before this move.
    """
    policy, job = board.policy, draft.job

    def accept(gave: list[Draft]) -> bool:
        if not policy.pays((moved.job, targets[moved], moved.target) for moved in (draft, *gave)):
            return False
        targets.update((donor, donor.target) for donor in gave)
        return True

    step = policy.next_size(job, draft.target)
    if not isinstance(step, int):
        return False
    if donors.effort and draft.grow(step):  # Into what an earlier move left over.
        return True
    for size, restarts in ((policy.worthwhile(job, draft.target), True), (step, False)):
        if size is not None:
            terms = Terms(draft.priority, policy.bar(job, draft.target, size), restarts, draft, evenly=True)
            if take(donors, draft, size, terms, "rebalance", accept):
                return True
    return False
