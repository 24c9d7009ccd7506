"""One job while the plan is made: its target so far, and the room that it holds."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from autoscaler.fit.admission.template import admit_replica
from autoscaler.fit.fit import Fit
from autoscaler.model.job import Job
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.requests import total
from autoscaler.model.quantity import CPU, MEMORY, PODS, devices
from autoscaler.model.reasons import Code, Reason, listed
from autoscaler.planning.capacity import Capacity, PodSet, size_key
from autoscaler.planning.replicas import PlannedReplica, PodOnNode, planned_replicas, uncertain_room


class JobState:
    def __init__(self, job: Job, capacity: Capacity, hold: Reason | None, now: float) -> None:
        self.job, self.capacity = job, capacity
        self.target = job.size
        self.cooling = now < job.cooldown_ends
        self.cause: Reason | None = None
        """Why it shrinks."""
        self.gives_way_to: list[str] = []
        self.donors: dict[JobState, None] = {}
        """The jobs that shrink for its growth."""
        self.waits = False
        """Whether some of its pods have no node."""
        self.pending: Reason | None = None
        """Why those may never get one. It does not grow meanwhile."""

        self.admitted = admit_replica(capacity.cluster, job)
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
    def replicas(self) -> list[PlannedReplica]:
        """Those from `target` on have been removed."""
        return planned_replicas(self.job, self.capacity.node_state.index)

    @cached_property
    def pod_sets(self) -> list[PodSet]:
        """The pods of one more replica, largest first."""
        pods = {id(a.pod): a.pod for a in self.admitted}
        counts = Counter(id(a.pod) for a in self.admitted)
        pod_sets = [PodSet(Fit(self.capacity.node_state, pods[i], growth=True), count) for i, count in counts.items()]
        return sorted(pod_sets, key=lambda pod_set: size_key(pod_set.fit.pod), reverse=True)

    @cached_property
    def blocked(self) -> Reason | None:
        return next((pod_set.fit.blocked for pod_set in self.pod_sets if pod_set.fit.blocked), None)

    def step_to(self, size: int) -> list[PodSet]:
        steps = size - self.target
        return self.pod_sets if steps == 1 else [PodSet(fit, pods * steps) for fit, pods in self.pod_sets]

    def load_to(self, size: int) -> dict[str, int]:
        return {name: amount * (size - self.target) for name, amount in self.requests.items()}

    def grow(self, size: int) -> bool:
        """Take the whole step, or change nothing."""
        capacity, pod_sets, steps = self.capacity, self.step_to(size), size - self.target
        if capacity.ceiling.excess(self.requests, steps) or capacity.over_quota(pod_sets):
            return False
        if self.target <= self.job.size:  # Later on, our own guesses would pass for pods that are bound.
            self._sure = self._sure_size()
        if (self._sure and size > self._sure[0]) or (placed := capacity.place(pod_sets)) is None:
            return False
        capacity.charge(pod_sets)
        nodes = [iter(some) for some in placed]
        grown = []
        for _ in range(steps):
            held = [
                (fit.pod, n) for (fit, pods), some in zip(self.pod_sets, nodes, strict=True) for n in islice(some, pods)
            ]
            grown.append(PlannedReplica(self._top_rank, held, [pod for pod, _ in held], chosen=True))
        self._set(size, self.replicas[: self.target] + grown if len(self.replicas) > self.target else None, grown)
        return True

    def obstacle(self, size: int) -> Reason | None:
        """What stands in the way of that step."""
        capacity, pod_sets, steps = self.capacity, self.step_to(size), size - self.target
        if refusal := capacity.misfit(pod_sets, "one more"):
            return Reason("no-node-fits", refusal)
        if self._sure and size > self._sure[0]:
            return self._sure[1]
        if reason := capacity.over_quota(pod_sets):
            return reason
        for name in capacity.ceiling.excess(self.requests, steps):
            load = capacity.ceiling.describe(name, self.requests[name] * steps)
            return Reason("max-load", f"{'one' if steps == 1 else steps} more would bring {name} to {load}")
        return None

    def resize(self, size: int, order: Sequence[PlannedReplica] | None = None) -> None:
        """Remove slots from the top, or put removed ones back. `order` is a new guess at, or choice of, the stack."""
        replicas = self.replicas if order is None else list(order)
        sign = 1 if size > self.target else -1
        for replica in replicas[min(size, self.target) : max(size, self.target)]:
            for pod, node in replica.held:
                self.capacity.node_state.add(pod, node, sign)
            for pod in replica.charged:
                self.capacity.quotas.charge(pod, sign)
        self._set(size, replicas)

    def give_way(self, receiver: str, code: Code) -> None:
        if receiver not in self.gives_way_to:
            self.gives_way_to.append(receiver)
        # A need stays the reason, since it holds whatever the cooldown and the gain.
        need = self.cause is not None and self.cause.code == "make-room"
        self.cause = Reason("make-room" if need else code, f"gives way to {listed(self.gives_way_to)}")

    def forget_donors(self) -> list["JobState"]:
        donors, self.donors = list(self.donors), {}
        if not self.waits:  # Or else they may give way to its waiting pods too.
            for donor in donors:
                donor.gives_way_to = [name for name in donor.gives_way_to if name != str(self)]
        return donors

    def postpone(self, size: int) -> list[PlannedReplica]:
        """Drop its growth beyond `size`, but leave the room taken, so that it is there for the next plan."""
        grown = self.replicas[size : self.target]
        self._set(size, self.replicas[:size])
        return grown

    def size_below(self, floor: int) -> int | None:
        size = self.job.size_at_most(self.target - 1)
        return size if size is not None and size >= floor else None

    def uncertain_room(self) -> list[PodOnNode]:
        """The room that it is only guessed to free."""
        return uncertain_room(self.replicas, self.target) if self.shrunk else []

    def own_pods(self) -> list[Pod]:
        """One of each kind of pod that it runs."""
        running = {id(pod.shape): pod for replica in self.job.replicas for pod in replica.pods}
        return [*running.values(), *(pod_set.fit.pod for pod_set in self.pod_sets)]

    @cached_property
    def _top_rank(self) -> int:
        return min((replica.rank for replica in self.job.replicas), default=0) - 1

    def _sure_size(self) -> tuple[int, Reason] | None:
        limits = [
            (self.target + sure[0] // pods, sure[1])
            for fit, pods in self.pod_sets
            if (sure := fit.guaranteed((self.job.maximum - self.target) * pods))
        ]
        return min(limits, default=None)

    def _set(self, size: int, replicas: list[PlannedReplica] | None, grown: Sequence[PlannedReplica] = ()) -> None:
        self.capacity.undo.record(self._restore, self.target, self.replicas, len(self.replicas))
        if replicas is None:
            self.replicas.extend(grown)
        else:
            self.replicas = replicas
        self.target = size
        self.capacity.resized.add(self.job.key)

    def _restore(self, size: int, replicas: list[PlannedReplica], length: int) -> None:
        del replicas[length:]
        self.target, self.replicas = size, replicas
        self.capacity.resized.add(self.job.key)
