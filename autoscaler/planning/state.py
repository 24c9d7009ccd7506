"""Everything that the steps of one plan share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from autoscaler.model.job import Job, JobKey, Reason
from autoscaler.planning.capacity import Room
from autoscaler.planning.job_state import Draft
from autoscaler.planning.policies.policy import Policy
from autoscaler.planning.replicas import Holding, Slot


class Board:
    def __init__(
        self, room: Room, jobs: Sequence[Job], policy: Policy, now: float, holds: Mapping[JobKey, Reason]
    ) -> None:
        self.room, self.policy = room, policy
        self.all_drafts = [Draft(job, room, holds.get(job.key), now) for job in sorted(jobs, key=lambda job: job.key)]
        self.drafts = [draft for draft in self.all_drafts if not draft.job.skip]
        """Those that may be resized."""
        self.awaited: set[int] = set()
        """Nodes on which room is reserved that is not free yet."""

        position = room.layout.index.position
        going = {key: pod for key, pod in room.cluster.terminating.items() if now < pod.stuck_at}
        going |= {pod.key: pod for draft in self.drafts for pod in draft.job.surplus}
        self.leaving = [(going[key], position[going[key].node]) for key in sorted(going) if going[key].node in position]
        """Pods that are terminating and not stuck, or about to be."""
        self._doubtful: list[Holding] = []

    def growth_order(self, draft: Draft) -> tuple[object, ...]:
        job, size = draft.job, draft.target
        return -draft.priority, self.policy.spares(job, size), self.policy.standing(job, size), *draft.tie_break

    def growing(self) -> list[Draft]:
        """The jobs that have their minimum and may take more."""
        return [draft for draft in self.drafts if draft.may_grow and draft.target >= draft.job.minimum]

    def await_room(self, slots: Iterable[Slot]) -> None:
        self.awaited.update(node for slot in slots for _, node in slot.held)

    @property
    def room_is_coming(self) -> bool:
        return bool(self.leaving or self._doubtful)

    @contextmanager
    def soon(self) -> Iterator[None]:
        """The layout once the pods that are leaving have gone: what to look at before shrinking anything more."""
        self._count_leaving(-1)
        self._trust_guesses()
        yield
        self._count_leaving(+1)
        self.doubt_guesses()

    def doubt_guesses(self) -> None:
        """Put back the room that shrinks are only guessed to free, so that growth cannot count on it."""
        self._trust_guesses()
        self._doubtful = [holding for draft in self.drafts for holding in draft.unsure()]
        for pod, node in self._doubtful:
            self.room.layout.add(pod, node)

    def settle(self) -> None:
        """The layout to report. A pod that is leaving still counts, unless its room has been promised to another."""
        self._trust_guesses()
        for pod, node in self.leaving:
            if node in self.awaited:
                self.room.layout.add(pod, node, -1)

    def _trust_guesses(self) -> None:
        while self._doubtful:
            self.room.layout.add(*self._doubtful.pop(), -1)

    def _count_leaving(self, sign: int) -> None:
        for pod, node in self.leaving:
            self.room.layout.add(pod, node, sign)
            self.room.quotas.charge(pod, sign)
