"""Shrinks jobs to make room: on nodes, within quota and under the ceiling."""

import heapq
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Mask
from autoscaler.planning.capacity import Part, uncreated
from autoscaler.planning.job_state import Draft
from autoscaler.planning.reclaim.candidates import Offers
from autoscaler.planning.reclaim.constraints import Cut, Terms
from autoscaler.planning.reclaim.extend import further
from autoscaler.planning.reclaim.removal_order import unlucky
from autoscaler.planning.reclaim.search import Search, reprieve
from autoscaler.planning.state import Board

_PATIENCE = 2_000_000
"""In rows of offers looked at: a count and not a time, so that the plan depends on its input alone."""
_SEARCH_EFFORT = 2_000
_GANG_DONORS = 5
_MANY_PODS = 16  # Up to here, each pod gets a search of its own.
_GROSS = 4
"""How many times better off than the taker a donor must be, for a move that restarts a job which is to be spared."""


class Donors:
    """Valid until a job grows onto a node that it is not yet on; after that it only misses some offers."""

    def __init__(self, board: Board, drafts: Sequence[Draft], effort: int = 0) -> None:
        self._room, self._policy = board.room, board.policy
        self.effort = effort
        self._drafts = [draft for draft in drafts if draft.target > draft.job.minimum]
        self._numbers = {draft.job.key: number for number, draft in enumerate(self._drafts)}
        self._priority = np.array([draft.priority for draft in self._drafts], dtype=np.float64)
        # Of each donor's first step down.
        self._able, self._restarts, self._spared = np.zeros((3, len(self._drafts)), dtype=np.bool_)
        self._before, self._after = np.zeros((2, len(self._drafts)))
        self._stale: set[int] = set()
        self._lost: dict[Draft, int] = {}
        """The workers that each job loses by the last shrink that was found for one pod."""
        self._room.resized |= self._numbers.keys()

    @property
    def tired(self) -> bool:
        """From here on, work that only improves the plan is left to the next one."""
        return self.effort > _PATIENCE

    def clear(self, parts: Sequence[Part], terms: Terms, load: Mapping[str, int] = {}) -> list[Draft]:
        """Try to make room for all these pods, and for `load` under the ceiling. Returns the jobs that shrank.

        Call it in a trial, and keep that only if the pods then go in.
        """
        room = self._room
        if not self._givers(terms).any():
            return []
        with room.journal.trial():
            fits = room.place(parts) is not None
        cuts = [] if fits else self._make_room(parts, terms)
        if not (fits or cuts):
            return []
        for draft, size, order in cuts:
            draft.resize(size, order)
        gave = [cut.draft for cut in cuts]
        if room.over_quota(parts):
            new = [pod for pod, _ in uncreated(parts)]
            room.charge(parts)
            gave += self.shed(terms, lambda: room.quotas.excess(new), lambda d: d.job.key.namespace == new[0].namespace)
            room.charge(parts, -1)
        if over := room.ceiling.excess(load):
            gave += self.shed(terms, lambda: room.ceiling.excess(load), lambda d: bool(over.keys() & d.requests))
        return list(dict.fromkeys(gave))

    def carry_on(self, gave: Sequence[Draft], part: Part, terms: Terms) -> None:
        """Jobs that have just made room for one pod make room for more like it, while none costs more than it did."""
        fit, pods = part
        # Evening out goes by turns, unless there is nobody to take turns with.
        if pods > _MANY_PODS and not fit.rules and not (terms.evenly and self._givers(terms).sum() > 1):
            for draft in gave:
                if cut := further(draft, fit, pods, terms.floor(draft, self._policy), self._lost.get(draft, 0)):
                    draft.resize(cut.size, cut.order)

    def shed(
        self,
        terms: Terms,
        excess: Callable[[], Mapping[Hashable, int] | Mapping[str, int]],
        might_help: Callable[[Draft], bool],
    ) -> list[Draft]:
        """Shrink jobs, lowest priority and then best off first, while something is in excess and that lessens it."""

        def entry(draft: Draft) -> tuple[int, float, int]:
            return draft.priority, -self._policy.standing(draft.job, draft.target), -self._numbers[draft.job.key]

        givers = [self._drafts[number] for number in self._givers(terms).nonzero()[0].tolist()]
        heap = sorted(entry(draft) for draft in givers if might_help(draft))
        self.effort += 20 * len(givers)
        gave = []
        while heap and (over := excess()):
            draft = self._drafts[-heapq.heappop(heap)[-1]]
            floor = terms.floor(draft, self._policy)
            # A pod on a cordoned or overcommitted node frees no load, but the one beneath it may.
            with self._room.journal.trial() as trial:
                while not trial.kept and (size := draft.size_below(floor)):
                    self.effort += 200
                    draft.resize(size)
                    if sum(excess().values()) < sum(over.values()):
                        trial.keep()
                        gave.append(draft)
                        heapq.heappush(heap, entry(draft))
        return list(dict.fromkeys(gave))

    def _make_room(self, parts: Sequence[Part], terms: Terms) -> list[Cut]:
        if len(parts) == 1 and parts[0].pods == 1:
            return self._cheapest(parts[0].fit, terms) or []
        givers, offers = self._givers(terms), self._fresh_offers()
        for fit, pods in parts:
            rows = offers.open_to(fit, givers)
            self.effort += _SEARCH_EFFORT + len(rows)
            if offers.room_for(rows, fit) < pods:
                return []
        cuts = self._pod_by_pod(parts, terms, [])
        while cuts and (short := unlucky(self._room, cuts, parts)):
            cuts = self._pod_by_pod(parts, terms, short)
        return self._improve(cuts, parts, terms) if cuts and not terms.evenly and not self.tired else cuts

    def _pod_by_pod(self, parts: Sequence[Part], terms: Terms, so_far: Sequence[Cut]) -> list[Cut]:
        gave = dict.fromkeys(cut.draft for cut in so_far)
        with self._room.journal.trial():
            for draft, size, order in so_far:
                draft.resize(size, order)
            for fit, pods in parts:
                while pods := pods - sum(count for _, count in fit.place(pods)):
                    cuts = self._cheapest(fit, terms)
                    if not cuts:
                        return []
                    for draft, size, order in cuts:
                        draft.resize(size, order)
                        gave[draft] = None
                    self.carry_on([cut.draft for cut in cuts], Part(fit, pods), terms)
            return [Cut(draft, draft.target, list(draft.slots)) for draft in gave]

    def _improve(self, best: list[Cut], parts: Sequence[Part], terms: Terms) -> list[Cut]:
        """The cheapest for each pod in turn need not be the cheapest for all of them, so try a few other donors."""
        room, policy = self._room, self._policy
        used = {cut.draft: cut for cut in best}
        givers = self._givers(terms) & (self._priority <= max(draft.priority for draft in used))
        others = [self._drafts[number] for number in givers.nonzero()[0].tolist()]
        others.sort(key=lambda draft: (draft not in used, draft.job.minimum - draft.target))
        pool = [used.get(draft) or Cut(draft, draft.target) for draft in others[:_GANG_DONORS]]
        groups = [group for n in range(1, min(len(best), 3) + 1) for group in combinations(pool, n)]
        for group in [best, *groups] if len(best) > 3 else groups:
            self.effort += 200 * sum(cut.draft.target for cut in group)
            cuts = reprieve(room, group, terms, policy, lambda: room.place(parts) is not None)
            if cuts and terms.cost(cuts, policy) < terms.cost(best, policy):
                best = cuts
        return best

    def _cheapest(self, fit: Fit, terms: Terms) -> list[Cut] | None:
        givers, offers = self._givers(terms), self._fresh_offers()
        rows = offers.open_to(fit, givers)
        self.effort += _SEARCH_EFFORT + len(rows)
        if not len(rows) and not fit.rules:
            return None
        search = Search(self._room, offers, self._policy, fit, terms)
        for level in np.unique(self._priority[givers]).tolist():
            search.among(givers & (self._priority <= level), rows[offers.priority[rows] <= level])
            if search.best:
                break
        self._lost = {draft: draft.target - size for draft, size, _ in search.best or ()}
        return search.best

    def _givers(self, terms: Terms) -> Mask:
        """The donors that may come down by at least one step."""
        while self._room.resized:
            number = self._numbers.get(self._room.resized.pop())
            if number is not None:
                draft = self._drafts[number]
                size = draft.size_below(0)
                self._able[number] = size is not None
                self._restarts[number] = size is not None and size < draft.job.size <= draft.target
                self._spared[number] = self._policy.spares(draft.job, draft.target)
                self._before[number] = self._policy.standing(draft.job, draft.target)
                self._after[number] = self._policy.standing(draft.job, size) if size else -math.inf
                self._stale.add(number)
        equal = (self._priority == terms.priority) & (self._after >= terms.bar)
        if terms.taker and terms.evenly:
            job, size = terms.taker.job, terms.taker.target
            gross = self._before >= _GROSS * self._policy.standing(job, size)
            equal &= gross | ~(self._spared | self._policy.spares(job, size))
        givers: Mask = self._able & (equal | (self._priority < terms.priority))
        if not terms.restarts:
            givers &= ~self._restarts
        if terms.taker and terms.taker.job.key in self._numbers:
            givers[self._numbers[terms.taker.job.key]] = False
        return givers

    @cached_property
    def _offers(self) -> Offers:
        self._stale.clear()
        return Offers(self._room, self._drafts, self._policy)

    def _fresh_offers(self) -> Offers:
        offers = self._offers
        while self._stale:
            offers.refresh(self._stale.pop())
        return offers
