"""Step 2: pods that are waiting get their room before any job grows."""

from autoscaler.planning.job_state import Draft
from autoscaler.planning.pending.demand import Demand, gather
from autoscaler.planning.pending.optional_workers import reserve_extras, withdraw_extras
from autoscaler.planning.pending.reservations import Reservations
from autoscaler.planning.pending.results import Line
from autoscaler.planning.reclaim.constraints import Terms
from autoscaler.planning.reclaim.reclaimer import Donors
from autoscaler.planning.state import Board


class Queue:
    def __init__(self, board: Board) -> None:
        self._board = board
        self.lines: list[Line] = []
        self._reservations = Reservations(board, self.lines)
        self._demands, self._nominated = gather(board)
        self._jobs = sorted((draft for draft in board.drafts if draft.waits), key=board.growth_order)

    def reserve_free_room(self) -> None:
        """The scheduler binds what fits now without waiting for us, whatever else is in the queue."""
        for demand in self._nominated:
            self._reservations.nominate(demand)
        for demand in self._demands:
            self._reservations.reserve(demand)

    def serve(self) -> None:
        board, reservations = self._board, self._reservations
        for draft in self._jobs:
            reserve_extras(draft, reservations)

        reservations.soon = True
        self.serve_again()
        with board.soon():
            withdrawn = [draft for draft in self._jobs if withdraw_extras(draft, reservations)]
        if withdrawn:
            self.serve_again()

    def serve_again(self) -> None:
        """Serve what is left, from room that is about to be freed, and by shrinking jobs."""
        board, reservations = self._board, self._reservations
        self._demands = [demand for demand in self._demands if demand.parts]
        if not self._demands:
            return
        for draft in board.drafts:
            if draft.shrunk:
                reservations.note_shrink(draft)
        with board.soon():
            donors = Donors(board, board.drafts)
            for demand in self._demands:
                reservations.reserve(demand)
                while demand.parts and self._take(demand, donors):
                    pass
            # A shrink for a later one may have left room over.
            for demand in self._demands:
                if demand.parts:
                    reservations.reserve(demand)

    def close(self) -> None:
        """What has no room by now is unplaceable."""
        with self._board.soon():
            for demand in self._demands:
                if demand.parts:
                    self._reservations.give_up(demand, self._reservations.refusal(demand))

    def _take(self, demand: Demand, donors: Donors) -> bool:
        if demand.refusal or not demand.may_take:
            return False
        room, terms = self._board.room, Terms(demand.priority)
        with room.journal.trial() as trial:
            gave = donors.clear(demand.least, terms)
            if not (demand.whole or room.over_quota(demand.parts)):
                donors.carry_on(gave, demand.parts[0], terms)
            placed = self._reservations.place(demand) if gave else None
            if not placed or (demand.draft and self._falls_short(demand.draft, donors)):
                return False
            trial.keep()
        self._reservations.record(demand, placed, gave)
        return True

    def _falls_short(self, draft: Draft, donors: Donors) -> bool:
        """Whether a job that was made smaller than its minimum could not get the rest of it in step 4."""
        minimum = draft.job.minimum
        if draft.target >= minimum or not draft.may_grow:
            return False
        with self._board.room.journal.trial():
            donors.clear(draft.step_to(minimum), Terms(draft.priority, taker=draft), draft.load_to(minimum))
            return not draft.grow(minimum)
