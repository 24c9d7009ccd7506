"""Takes room for a demand, and keeps the record of it."""

from collections.abc import Sequence

from autoscaler.model.job import Reason
from autoscaler.planning.capacity import Part
from autoscaler.planning.job_state import Draft
from autoscaler.planning.pending.demand import Demand
from autoscaler.planning.pending.results import Line
from autoscaler.planning.state import Board

_FITS = Reason("fits", "there is room, and it is reserved")
_NOMINATED = Reason("nominated", "the scheduler has nominated a node, where its room is reserved")
_TERMINATING = Reason("terminating-pods", "pods that are terminating will free its room")
_HELPED = Reason("make-room", "")

Placed = list[list[int]]
"""For each part of a demand, the node of each pod that has got room."""


class Reservations:
    def __init__(self, board: Board, lines: list[Line]) -> None:
        self._board, self._room, self._lines = board, board.room, lines
        self.soon = False
        """Whether the room being handed out has yet to be freed."""
        self._freed_by: dict[int, dict[Draft, None]] = {}

    def nominate(self, demand: Demand) -> None:
        pod = demand.parts[0].fit.pod
        node = self._room.layout.index.position[pod.nominated_node]
        self._room.layout.add(pod, node)
        self._board.awaited.add(node)
        self._lines.append(Line(demand, demand.parts[0], "fits", _NOMINATED, [node]))

    def reserve(self, demand: Demand) -> None:
        """The demand is left with the pods that found no room."""
        if placed := self.place(demand):
            self.record(demand, placed)

    def place(self, demand: Demand) -> Placed | None:
        """Changes only what a trial can undo."""
        room = self._room
        # A pod that we cannot judge may be on its way to a node, as while its volume is provisioned.
        if demand.refusal and demand.refusal.code != "cannot-judge":
            return None
        if demand.whole:
            placed = None if room.over_quota(demand.parts) else room.place(demand.parts)
            if placed:
                room.charge(demand.parts)
            return placed
        fit, pods = demand.parts[0]
        if fit.pod.name:
            nodes = [node for node, count in fit.place(pods) for _ in range(count)]
        else:
            nodes, one = [], demand.least
            while len(nodes) < pods and not room.over_quota(one) and (placed := room.place(one)):
                room.charge(one)
                nodes += placed[0]
        return [nodes] if nodes else None

    def note_shrink(self, draft: Draft) -> None:
        for slot in draft.slots[draft.target :]:
            for _, node in slot.held:
                self._freed_by.setdefault(node, {})[draft] = None

    def record(self, demand: Demand, placed: Placed, gave: Sequence[Draft] = ()) -> None:
        nodes_of = {fit: nodes for (fit, _), nodes in zip(demand.parts, placed, strict=True)}
        helpers = self._credit(demand, {node for nodes in placed for node in nodes}, gave) if self.soon else []
        reason = _FITS if not self.soon else _HELPED if helpers else _TERMINATING
        if demand.refusal:
            reason = Reason(demand.refusal.code, f"its room is reserved, but {demand.refusal.message}")
        for fit, nodes in nodes_of.items():
            part = Part(fit, len(nodes))
            self._lines.append(Line(demand, part, "helped" if self.soon else "fits", reason, nodes, helpers))
        demand.parts = [Part(fit, left) for fit, pods in demand.parts if (left := pods - len(nodes_of[fit]))]

        unclaimed = {fit: iter(nodes) for fit, nodes in nodes_of.items()}
        for slot in demand.slots:
            slot.held += [(fit.pod, next(unclaimed[fit])) for fit in slot.unplaced]
            slot.charged += [fit.pod for fit in slot.unplaced if not fit.pod.name]
            slot.unplaced = []
            # The scheduler may know of a rule that we do not. Until it binds these, more would only pile up.
            if not self.soon and any(pod.unschedulable and not pod.node for pod in slot.pods):
                _hold(demand, "the scheduler has found no node for its workers, though there seems to be room")

    def refusal(self, demand: Demand) -> Reason:
        reason = demand.refusal or self._room.over_quota(demand.least)
        return reason or Reason("no-node-fits", self._room.misfit(demand.least, "") or "the job's minimum has no room")

    def give_up(self, demand: Demand, reason: Reason) -> None:
        _hold(demand, f"{'some workers' if demand.above_minimum else 'its minimum'} must wait: {reason.message}")
        if demand.may_take and not demand.refusal:
            reason = Reason(reason.code, f"{reason.message}; no job can shrink enough to help")
        self._lines += [Line(demand, part, "unplaceable", reason) for part in demand.parts]

    def _credit(self, demand: Demand, nodes: set[int], gave: Sequence[Draft]) -> list[str]:
        """The jobs whose room it gets: those that shrank for it, or else those that left some over on these nodes."""
        self._board.awaited |= nodes
        for draft in gave:
            self.note_shrink(draft)
            draft.give_way(str(demand), "make-room")
        helpers = gave or [draft for node in sorted(nodes) for draft in self._freed_by.get(node, ())]
        for draft in helpers:
            if draft.gives_way_to and draft.priority <= demand.priority and demand.may_take:
                draft.give_way(str(demand), "make-room")
        return [str(draft) for draft in helpers]


def _hold(demand: Demand, message: str) -> None:
    if demand.draft and not demand.draft.pending:
        demand.draft.pending = Reason("workers-pending", message)
