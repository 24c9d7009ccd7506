"""Steps 1 and 3: jobs come down to their maximum, and the cluster to its ceiling."""

import math

from autoscaler.model.job import Reason
from autoscaler.planning.reclaim.constraints import Terms
from autoscaler.planning.reclaim.reclaimer import Donors
from autoscaler.planning.state import Board


def come_down_to_maximum(board: Board) -> None:
    for draft in board.drafts:
        if draft.target > draft.job.maximum:
            draft.resize(draft.job.maximum)
            draft.cause = Reason("above-max", f"it is above its maximum of {draft.job.maximum}")


def come_down_to_ceiling(board: Board) -> bool:
    """Returns whether any job shrank."""
    ceiling = board.room.ceiling
    if not ceiling.excess():
        return False
    with board.soon():
        over = {name: ceiling.describe(name) for name in ceiling.excess()}
        donors = Donors(board, board.drafts)
        gave = donors.shed(Terms(math.inf), ceiling.excess, lambda draft: bool(over.keys() & draft.requests))
        for draft in gave:
            name = next(name for name in over if name in draft.requests)
            draft.cause = Reason("max-load", f"{name} is at {over[name]}")
    return bool(gave)
