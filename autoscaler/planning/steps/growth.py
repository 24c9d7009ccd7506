"""Step 4: jobs grow into free room, one step at a time."""

import heapq
from collections.abc import Callable

from autoscaler.model.job import Reason
from autoscaler.planning.job_state import Draft
from autoscaler.planning.reclaim.constraints import Terms
from autoscaler.planning.reclaim.reclaimer import Donors
from autoscaler.planning.state import Board

ROOM_IS_COMING = Reason("terminating-pods", "it waits for room that terminating pods are freeing")


def reach_minimums(board: Board) -> None:
    """A minimum is a need: others give way for it as they do for a waiting pod. It is met whole or not at all."""
    below = sorted((d for d in board.drafts if d.target < d.job.minimum and d.may_grow), key=board.growth_order)
    below = [draft for draft in below if not draft.grow(draft.job.minimum)]
    if not below:
        return
    coming = board.room_is_coming
    with board.soon():
        donors = Donors(board, board.drafts)
        for draft in below:
            if not draft.grow(draft.job.minimum):
                take(donors, draft, draft.job.minimum, Terms(draft.priority, taker=draft), "make-room")
                board.await_room(draft.slots[draft.job.size : draft.target])
            elif coming:
                draft.hold = ROOM_IS_COMING
                board.await_room(draft.postpone(draft.job.size))


def grow(board: Board) -> None:
    drafts = board.growing()
    while drafts:
        heap = sorted((board.growth_order(draft), i) for i, draft in enumerate(drafts))
        grew = False
        while heap:
            i = heapq.heappop(heap)[1]
            draft = drafts[i]
            size = board.policy.next_size(draft.job, draft.target)
            if isinstance(size, int) and draft.grow(size):
                grew = True
                if size < draft.job.maximum:
                    heapq.heappush(heap, (board.growth_order(draft), i))
        # Free room only dwindles, but another job's pods can satisfy an affinity or even out a spread.
        drafts = [d for d in drafts if grew and d.may_grow and any(fit.rules for fit, _ in d.parts)]


def take(
    donors: Donors, draft: Draft, size: int, terms: Terms, code: str, accept: Callable[[list[Draft]], bool] = bool
) -> bool:
    """Grow a job by shrinking others, if `accept` agrees to those that gave, or change nothing."""
    with draft.room.journal.trial() as trial:
        gave = donors.clear(draft.step_to(size), terms, draft.load_to(size))
        if not gave or not draft.grow(size) or not accept(gave):
            return False
        trial.keep()
    for donor in gave:
        # A job whose growth is taken back has only passed on what others gave it.
        passed_on = donor.disown_givers() if donor.target <= donor.job.size else []
        for giver in [donor, *passed_on]:
            if giver.shrunk:
                giver.give_way(str(draft), code)
                draft.givers[giver] = None
    return True
