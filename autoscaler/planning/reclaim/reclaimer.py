"""Shrinks jobs to make room: on nodes, within quota and under the ceiling."""

import heapq
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Mask
from autoscaler.planning.capacity import PodSet, uncreated
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.candidates import Candidates
from autoscaler.planning.reclaim.constraints import Constraints, Shrink
from autoscaler.planning.reclaim.extend import extend_shrink
from autoscaler.planning.reclaim.removal_order import worst_removal_order
from autoscaler.planning.reclaim.search import Search, least_shrinks
from autoscaler.planning.state import PlanState

_BUDGET = 2_000_000
"""In rows of offers looked at: a count and not a time, so that the plan depends on its input alone."""
_SEARCH_EFFORT = 2_000
_GANG_DONORS = 5
_MANY_PODS = 16  # Up to here, each pod gets a search of its own.
_GROSS = 4
"""How many times better off than the taker a donor must be, for a move that restarts a job which is to be spared."""


class Reclaimer:
    """Valid until a job grows onto a node that it is not yet on; after that it only misses some offers."""

    def __init__(self, state: PlanState, jobs: Sequence[JobState], effort: int = 0) -> None:
        self._capacity, self._policy = state.capacity, state.policy
        self.effort = effort
        self._jobs = [planned for planned in jobs if planned.target > planned.job.minimum]
        self._numbers = {planned.job.key: number for number, planned in enumerate(self._jobs)}
        self._priority = np.array([planned.priority for planned in self._jobs], dtype=np.float64)
        # Of each donor's first step down.
        self._able, self._restarts, self._spared = np.zeros((3, len(self._jobs)), dtype=np.bool_)
        self._before, self._after = np.zeros((2, len(self._jobs)))
        self._stale: set[int] = set()
        self._lost: dict[JobState, int] = {}
        """The workers that each job loses by the last shrink that was found for one pod."""
        self._capacity.resized |= self._numbers.keys()

    @property
    def budget_spent(self) -> bool:
        """From here on, work that only improves the plan is left to the next one."""
        return self.effort > _BUDGET

    def make_room(
        self, pod_sets: Sequence[PodSet], constraints: Constraints, load: Mapping[str, int] = {}
    ) -> list[JobState]:
        """Try to make room for all these pods, and for `load` under the ceiling. Returns the jobs that shrank.

        Call it in a trial, and keep that only if the pods then go in.
        """
        capacity = self._capacity
        if not self._able_donors(constraints).any():
            return []
        with capacity.undo.trial():
            fits = capacity.place(pod_sets) is not None
        shrinks = [] if fits else self._find_shrinks(pod_sets, constraints)
        if not (fits or shrinks):
            return []
        for planned, size, order in shrinks:
            planned.resize(size, order)
        gave = [shrink.planned for shrink in shrinks]
        if capacity.over_quota(pod_sets):
            new = [pod for pod, _ in uncreated(pod_sets)]
            capacity.charge(pod_sets)
            gave += self.reduce_excess(
                constraints, lambda: capacity.quotas.excess(new), lambda d: d.job.key.namespace == new[0].namespace
            )
            capacity.charge(pod_sets, -1)
        if over := capacity.ceiling.excess(load):
            gave += self.reduce_excess(
                constraints, lambda: capacity.ceiling.excess(load), lambda d: bool(over.keys() & d.requests)
            )
        return list(dict.fromkeys(gave))

    def extend_to_identical(self, gave: Sequence[JobState], pod_set: PodSet, constraints: Constraints) -> None:
        """Jobs that have just made room for one pod make room for more like it, while none costs more than it did."""
        fit, pods = pod_set
        # Evening out goes by turns, unless there is nobody to take turns with.
        if (
            pods > _MANY_PODS
            and not fit.rules
            and not (constraints.evenly and self._able_donors(constraints).sum() > 1)
        ):
            for planned in gave:
                if shrink := extend_shrink(
                    planned, fit, pods, constraints.floor(planned, self._policy), self._lost.get(planned, 0)
                ):
                    planned.resize(shrink.size, shrink.order)

    def reduce_excess(
        self,
        constraints: Constraints,
        excess: Callable[[], Mapping[Hashable, int] | Mapping[str, int]],
        might_help: Callable[[JobState], bool],
    ) -> list[JobState]:
        """Shrink jobs, lowest priority and then best off first, while something is in excess and that lessens it."""

        def entry(planned: JobState) -> tuple[int, float, int]:
            return planned.priority, -self._policy.score(planned.job, planned.target), -self._numbers[planned.job.key]

        donors = [self._jobs[number] for number in self._able_donors(constraints).nonzero()[0].tolist()]
        heap = sorted(entry(planned) for planned in donors if might_help(planned))
        self.effort += 20 * len(donors)
        gave = []
        while heap and (over := excess()):
            planned = self._jobs[-heapq.heappop(heap)[-1]]
            floor = constraints.floor(planned, self._policy)
            # A pod on a cordoned or overcommitted node frees no load, but the one beneath it may.
            with self._capacity.undo.trial() as trial:
                while not trial.kept and (size := planned.size_below(floor)):
                    self.effort += 200
                    planned.resize(size)
                    if sum(excess().values()) < sum(over.values()):
                        trial.keep()
                        gave.append(planned)
                        heapq.heappush(heap, entry(planned))
        return list(dict.fromkeys(gave))

    def _find_shrinks(self, pod_sets: Sequence[PodSet], constraints: Constraints) -> list[Shrink]:
        if len(pod_sets) == 1 and pod_sets[0].pods == 1:
            return self._cheapest(pod_sets[0].fit, constraints) or []
        donors, candidates = self._able_donors(constraints), self._fresh_candidates()
        for fit, pods in pod_sets:
            rows = candidates.open_to(fit, donors)
            self.effort += _SEARCH_EFFORT + len(rows)
            if candidates.room_for(rows, fit) < pods:
                return []
        shrinks = self._pod_by_pod(pod_sets, constraints, [])
        while shrinks and (short := worst_removal_order(self._capacity, shrinks, pod_sets)):
            shrinks = self._pod_by_pod(pod_sets, constraints, short)
        return (
            self._improve(shrinks, pod_sets, constraints)
            if shrinks and not constraints.evenly and not self.budget_spent
            else shrinks
        )

    def _pod_by_pod(
        self, pod_sets: Sequence[PodSet], constraints: Constraints, so_far: Sequence[Shrink]
    ) -> list[Shrink]:
        gave = dict.fromkeys(shrink.planned for shrink in so_far)
        with self._capacity.undo.trial():
            for planned, size, order in so_far:
                planned.resize(size, order)
            for fit, pods in pod_sets:
                while pods := pods - sum(count for _, count in fit.place(pods)):
                    shrinks = self._cheapest(fit, constraints)
                    if not shrinks:
                        return []
                    for planned, size, order in shrinks:
                        planned.resize(size, order)
                        gave[planned] = None
                    self.extend_to_identical([shrink.planned for shrink in shrinks], PodSet(fit, pods), constraints)
            return [Shrink(planned, planned.target, list(planned.replicas)) for planned in gave]

    def _improve(self, best: list[Shrink], pod_sets: Sequence[PodSet], constraints: Constraints) -> list[Shrink]:
        """The cheapest for each pod in turn need not be the cheapest for all of them, so try a few other donors."""
        capacity, policy = self._capacity, self._policy
        used = {shrink.planned: shrink for shrink in best}
        donors = self._able_donors(constraints) & (self._priority <= max(planned.priority for planned in used))
        others = [self._jobs[number] for number in donors.nonzero()[0].tolist()]
        others.sort(key=lambda planned: (planned not in used, planned.job.minimum - planned.target))
        pool = [used.get(planned) or Shrink(planned, planned.target) for planned in others[:_GANG_DONORS]]
        groups = [group for n in range(1, min(len(best), 3) + 1) for group in combinations(pool, n)]
        for group in [best, *groups] if len(best) > 3 else groups:
            self.effort += 200 * sum(shrink.planned.target for shrink in group)
            shrinks = least_shrinks(capacity, group, constraints, policy, lambda: capacity.place(pod_sets) is not None)
            if shrinks and constraints.cost(shrinks, policy) < constraints.cost(best, policy):
                best = shrinks
        return best

    def _cheapest(self, fit: Fit, constraints: Constraints) -> list[Shrink] | None:
        donors, candidates = self._able_donors(constraints), self._fresh_candidates()
        rows = candidates.open_to(fit, donors)
        self.effort += _SEARCH_EFFORT + len(rows)
        if not len(rows) and not fit.rules:
            return None
        search = Search(self._capacity, candidates, self._policy, fit, constraints)
        for level in np.unique(self._priority[donors]).tolist():
            search.among(donors & (self._priority <= level), rows[candidates.priority[rows] <= level])
            if search.best:
                break
        self._lost = {planned: planned.target - size for planned, size, _ in search.best or ()}
        return search.best

    def _able_donors(self, constraints: Constraints) -> Mask:
        """The donors that may come down by at least one step."""
        while self._capacity.resized:
            number = self._numbers.get(self._capacity.resized.pop())
            if number is not None:
                planned = self._jobs[number]
                size = planned.size_below(0)
                self._able[number] = size is not None
                self._restarts[number] = size is not None and size < planned.job.size <= planned.target
                self._spared[number] = self._policy.recently_resized(planned.job, planned.target)
                self._before[number] = self._policy.score(planned.job, planned.target)
                self._after[number] = self._policy.score(planned.job, size) if size else -math.inf
                self._stale.add(number)
        equal = (self._priority == constraints.priority) & (self._after >= constraints.min_donor_score)
        if constraints.receiver and constraints.evenly:
            job, size = constraints.receiver.job, constraints.receiver.target
            gross = self._before >= _GROSS * self._policy.score(job, size)
            equal &= gross | ~(self._spared | self._policy.recently_resized(job, size))
        donors: Mask = self._able & (equal | (self._priority < constraints.priority))
        if not constraints.restarts:
            donors &= ~self._restarts
        if constraints.receiver and constraints.receiver.job.key in self._numbers:
            donors[self._numbers[constraints.receiver.job.key]] = False
        return donors

    @cached_property
    def _candidates(self) -> Candidates:
        self._stale.clear()
        return Candidates(self._capacity, self._jobs, self._policy)

    def _fresh_candidates(self) -> Candidates:
        candidates = self._candidates
        while self._stale:
            candidates.refresh(self._stale.pop())
        return candidates
