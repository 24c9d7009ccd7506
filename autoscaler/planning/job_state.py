"""One job while the plan is made: its target so far, and the room that it holds."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from autoscaler.fit.admission.template import admit_replica
from autoscaler.fit.fit import Fit
from autoscaler.model.job import Job, Reason, listed
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.requests import total
from autoscaler.model.quantity import CPU, MEMORY, PODS, devices
from autoscaler.planning.capacity import Part, Room, bulk
from autoscaler.planning.replicas import Holding, Slot, stack, unsure


class Draft:
    def __init__(self, job: Job, room: Room, hold: Reason | None, now: float) -> None:
        self.job, self.room = job, room
        self.target = job.size
        self.cooling = now < job.cooldown_ends
        self.cause: Reason | None = None
        """Why it shrinks."""
        self.gives_way_to: list[str] = []
        self.givers: dict[Draft, None] = {}
        """The jobs that shrink for its growth."""
        self.waits = False
        """Whether some of its pods have no node."""
        self.pending: Reason | None = None
        """Why those may never get one. It does not grow meanwhile."""

        self.admitted = admit_replica(room.cluster, job)
        self.warnings = list(dict.fromkeys([*job.warnings, *(w for a in self.admitted for w in a.warnings)]))
        self.hold = job.no_growth or next((a.refusal for a in self.admitted if a.refusal), hold)
        """Why it may not grow, whatever room there is."""

        pods = [a.pod for a in self.admitted]
        self.priority = max((pod.shape.priority for pod in pods), default=0)
        self.requests = total({PODS: len(pods)}, *(pod.requests for pod in pods))
        """Of one replica."""
        self.tie_break = (devices(self.requests), self.requests.get(CPU, 0), self.requests.get(MEMORY, 0), job.key)
        self._sure: tuple[int, Reason] | None = None

    def __str__(self) -> str:
        return str(self.job.key)

    @property
    def shrunk(self) -> bool:
        return self.target < self.job.size

    @property
    def may_grow(self) -> bool:
        held = self.hold or self.pending or self.cooling
        return not (held or self.shrunk or self.target >= self.job.maximum or self.blocked)

    @cached_property
    def slots(self) -> list[Slot]:
        """Those from `target` on have been removed."""
        return stack(self.job, self.room.layout.index)

    @cached_property
    def parts(self) -> list[Part]:
        """The pods of one more replica, largest first."""
        pods = {id(a.pod): a.pod for a in self.admitted}
        counts = Counter(id(a.pod) for a in self.admitted)
        parts = [Part(Fit(self.room.layout, pods[i], growth=True), count) for i, count in counts.items()]
        return sorted(parts, key=lambda part: bulk(part.fit.pod), reverse=True)

    @cached_property
    def blocked(self) -> Reason | None:
        return next((part.fit.blocked for part in self.parts if part.fit.blocked), None)

    def step_to(self, size: int) -> list[Part]:
        steps = size - self.target
        return self.parts if steps == 1 else [Part(fit, pods * steps) for fit, pods in self.parts]

    def load_to(self, size: int) -> dict[str, int]:
        return {name: amount * (size - self.target) for name, amount in self.requests.items()}

    def grow(self, size: int) -> bool:
        """Take the whole step, or change nothing."""
        room, parts, steps = self.room, self.step_to(size), size - self.target
        if room.ceiling.excess(self.requests, steps) or room.over_quota(parts):
            return False
        if self.target <= self.job.size:  # Later on, our own guesses would pass for pods that are bound.
            self._sure = self._sure_size()
        if (self._sure and size > self._sure[0]) or (placed := room.place(parts)) is None:
            return False
        room.charge(parts)
        nodes = [iter(some) for some in placed]
        grown = []
        for _ in range(steps):
            held = [
                (fit.pod, n) for (fit, pods), some in zip(self.parts, nodes, strict=True) for n in islice(some, pods)
            ]
            grown.append(Slot(self._top_rank, held, [pod for pod, _ in held], chosen=True))
        self._set(size, self.slots[: self.target] + grown if len(self.slots) > self.target else None, grown)
        return True

    def obstacle(self, size: int) -> Reason | None:
        """What stands in the way of that step."""
        room, parts, steps = self.room, self.step_to(size), size - self.target
        if refusal := room.misfit(parts, "one more"):
            return Reason("no-node-fits", refusal)
        if self._sure and size > self._sure[0]:
            return self._sure[1]
        if reason := room.over_quota(parts):
            return reason
        for name in room.ceiling.excess(self.requests, steps):
            load = room.ceiling.describe(name, self.requests[name] * steps)
            return Reason("max-load", f"{'one' if steps == 1 else steps} more would bring {name} to {load}")
        return None

    def resize(self, size: int, order: Sequence[Slot] | None = None) -> None:
        """Remove slots from the top, or put removed ones back. `order` is a new guess at, or choice of, the stack."""
        slots = self.slots if order is None else list(order)
        sign = 1 if size > self.target else -1
        for slot in slots[min(size, self.target) : max(size, self.target)]:
            for pod, node in slot.held:
                self.room.layout.add(pod, node, sign)
            for pod in slot.charged:
                self.room.quotas.charge(pod, sign)
        self._set(size, slots)

    def give_way(self, taker: str, code: str) -> None:
        if taker not in self.gives_way_to:
            self.gives_way_to.append(taker)
        # A need stays the reason, since it holds whatever the cooldown and the gain.
        need = self.cause is not None and self.cause.code == "make-room"
        self.cause = Reason("make-room" if need else code, f"gives way to {listed(self.gives_way_to)}")

    def disown_givers(self) -> list["Draft"]:
        givers, self.givers = list(self.givers), {}
        if not self.waits:  # Or else they may give way to its waiting pods too.
            for giver in givers:
                giver.gives_way_to = [name for name in giver.gives_way_to if name != str(self)]
        return givers

    def postpone(self, size: int) -> list[Slot]:
        """Drop its growth beyond `size`, but leave the room taken, so that it is there for the next plan."""
        grown = self.slots[size : self.target]
        self._set(size, self.slots[:size])
        return grown

    def size_below(self, floor: int) -> int | None:
        size = self.job.size_at_most(self.target - 1)
        return size if size is not None and size >= floor else None

    def unsure(self) -> list[Holding]:
        """The room that it is only guessed to free."""
        return unsure(self.slots, self.target) if self.shrunk else []

    def own_pods(self) -> list[Pod]:
        """One of each kind of pod that it runs."""
        running = {id(pod.shape): pod for replica in self.job.replicas for pod in replica.pods}
        return [*running.values(), *(part.fit.pod for part in self.parts)]

    @cached_property
    def _top_rank(self) -> int:
        return min((replica.rank for replica in self.job.replicas), default=0) - 1

    def _sure_size(self) -> tuple[int, Reason] | None:
        limits = [
            (self.target + sure[0] // pods, sure[1])
            for fit, pods in self.parts
            if (sure := fit.sure_count((self.job.maximum - self.target) * pods))
        ]
        return min(limits, default=None)

    def _set(self, size: int, slots: list[Slot] | None, grown: Sequence[Slot] = ()) -> None:
        self.room.journal.record(self._restore, self.target, self.slots, len(self.slots))
        if slots is None:
            self.slots.extend(grown)
        else:
            self.slots = slots
        self.target = size
        self.room.resized.add(self.job.key)

    def _restore(self, size: int, slots: list[Slot], length: int) -> None:
        del slots[length:]
        self.target, self.slots = size, slots
        self.room.resized.add(self.job.key)
