"""The cheapest shrink that is sure to let one pod in."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Mask
from autoscaler.planning.capacity import Room
from autoscaler.planning.job_state import Draft
from autoscaler.planning.policies.policy import Policy
from autoscaler.planning.reclaim.candidates import Offers, Rows
from autoscaler.planning.reclaim.constraints import Cost, Cut, Terms
from autoscaler.planning.replicas import aimed, ties

# The table is exact for one donor. These bound the searches for what it cannot tell, in a cluster of any size.
_NODES = 8
_BRANCHES = 200
_TIED_DONORS = 4
_BLOCKERS = 16


class Search:
    def __init__(self, room: Room, offers: Offers, policy: Policy, fit: Fit, terms: Terms) -> None:
        self._room, self._offers, self._policy, self._fit, self._terms = room, offers, policy, fit, terms
        self.best: list[Cut] | None = None
        self._cost: Cost | None = None

    def among(self, givers: Mask, rows: Rows) -> None:
        """Look for a shrink of these donors, whose rows these are."""
        offers, fit, terms = self._offers, self._fit, self._terms
        clear = rows[fit.passes_rules(offers.node[rows])] if fit.rules else rows
        enough = offers.enough_alone(clear, fit)
        self._alone(offers.allowed(enough, terms))
        self._together(offers.allowed(clear, terms))

        hopeful = enough[offers.hope[enough] > offers.size[enough]]
        tied = {offers.donors[number]: hope for number, hope in self._best_hopes(hopeful)}
        if any(check.minds for check in fit.rules):
            minded = [offers.donors[number] for number in givers.nonzero()[0].tolist()]
            minded = [draft for draft in minded if any(map(fit.minds, draft.own_pods()))]
            tied |= {draft: draft.target - 1 for draft in minded}
            self._unblock(minded, rows[~np.isin(rows, clear)])
        hopes = sorted((Cut(draft, size) for draft, size in tied.items()), key=lambda c: terms.cost([c], self._policy))
        for hope in [hope for hope in hopes if not hope.draft.job.picks_pods][:_TIED_DONORS]:
            if self._beats([hope]) and (cut := self._whichever_go(hope.draft)):
                self._consider([cut])

    def _alone(self, rows: Rows) -> None:
        for _ in range(_NODES):
            if not len(rows):
                return
            row = self._offers.cheapest(rows, self._terms)
            if self._consider(self._aim([self._cut(row)], int(self._offers.node[row]))):
                return
            rows = rows[rows != row]

    def _together(self, rows: Rows) -> None:
        offers = self._offers
        if self._cost:
            rows = offers.cheaper_than(rows, self._cost, self._terms)
        if len(rows) < 2:
            return
        for node in offers.promising_nodes(rows, self._fit, _NODES):
            if cuts := self._clear_node(node, rows[offers.node[rows] == node]):
                self._consider(self._aim(cuts, node))

    def _clear_node(self, node: int, rows: Rows) -> list[Cut] | None:
        """Branch and bound over how much each donor on one node gives."""
        offers, free = self._offers, self._room.layout.free
        short = {name: n - free[name][node] for name, n in self._fit.needs.amounts.items() if n > free[name][node]}
        if not short or not short.keys() <= offers.freed.keys():
            return None
        by_donor: dict[Draft, list[tuple[Cut, list[float]]]] = {}
        for row in rows.tolist():
            cut = self._cut(row)
            by_donor.setdefault(cut.draft, []).append((cut, [float(offers.freed[name][row]) for name in short]))
        lack = [float(amount) for amount in short.values()]
        options = sorted(
            by_donor.values(), key=lambda o: -sum(min(f / n, 1) for f, n in zip(o[-1][1], lack, strict=True))
        )
        to_come = np.cumsum([choices[-1][1] for choices in reversed(options)], axis=0)[::-1].tolist()

        best, bound = None, self._cost
        pending: list[tuple[int, list[Cut], list[float]]] = [(0, [], lack)]
        for _ in range(_BRANCHES + 3 * len(rows)):
            if not pending:
                break
            i, cuts, lack = pending.pop()
            cost = self._terms.cost(cuts, self._policy) if cuts else None
            if cost and bound and cost >= bound:
                continue
            if max(lack) <= 0:
                best, bound = cuts, cost
            elif i < len(options) and all(n <= most for n, most in zip(lack, to_come[i], strict=True)):
                pending.append((i + 1, cuts, lack))
                for cut, freed in options[i]:
                    pending.append((i + 1, [*cuts, cut], [n - f for n, f in zip(lack, freed, strict=True)]))
                    if max(pending[-1][2]) <= 0:
                        break
        return best

    def _best_hopes(self, rows: Rows) -> Iterator[tuple[int, int]]:
        hopes = np.zeros(len(self._offers.donors), dtype=np.int64)
        np.maximum.at(hopes, self._offers.donor[rows], self._offers.hope[rows].astype(np.int64))
        return ((number, int(hopes[number])) for number in hopes.nonzero()[0].tolist())

    def _whichever_go(self, draft: Draft) -> Cut | None:
        """Some node will do, even if we cannot say which: suppose that every pod that is no help goes first."""
        floor = self._terms.floor(draft, self._policy)
        with self._room.journal.trial():
            for start, end in list(ties(draft.slots, draft.target)):
                helpful = set()
                for slot in draft.slots[start:end]:
                    # Where only amounts count, what helped once helps again.
                    alike = slot if self._fit.rules else tuple((id(pod.requests), node) for pod, node in slot.held)
                    if alike in helpful:
                        continue
                    with self._room.journal.trial() as trial:
                        order = list(draft.slots)
                        order.remove(slot)
                        order.insert(draft.target - 1, slot)
                        draft.resize(draft.target - 1, order)
                        if len(self._fit.feasible()):
                            helpful.add(alike)
                        else:
                            trial.keep()
                    if draft.target <= floor:
                        return None
                if draft.target > start:
                    size = draft.size_below(floor)
                    return Cut(draft, size, list(draft.slots)) if size else None
        return None

    def _unblock(self, minded: list[Draft], rows: Rows) -> None:
        """For nodes that a rule refuses. The pods in the way may be on another node, such as one of the same zone."""
        if not minded:
            return
        offers, fit = self._offers, self._fit
        rows = offers.allowed(rows[fit.passes_rules(offers.node[rows], after_shrinking=True)], self._terms)
        hosting = rows[np.isin(offers.donor[rows], [offers.donors.index(draft) for draft in minded[:_BLOCKERS]])]
        nodes = offers.promising_nodes(rows[np.isin(offers.node[rows], offers.node[hosting])], fit, _NODES // 2)
        nodes += offers.promising_nodes(rows, fit, _NODES // 2)
        for node in [None, *dict.fromkeys(nodes)]:
            local = [offers.donors[number] for number in offers.donor[rows[offers.node[rows] == node]].tolist()]
            cuts = [Cut(draft, draft.target) for draft in dict.fromkeys(local + minded[:_BLOCKERS])]
            cuts = cuts if node is None else self._aim(cuts, node)
            if least := reprieve(self._room, cuts, self._terms, self._policy, lambda: len(fit.feasible()) > 0):
                self._consider(least)

    def _cut(self, row: int) -> Cut:
        return Cut(self._offers.donors[self._offers.donor[row]], int(self._offers.size[row]))

    def _aim(self, cuts: Sequence[Cut], node: int) -> list[Cut]:
        return [Cut(d, size, aimed(d.slots, d.target, node)) for d, size, _ in cuts]

    def _beats(self, cuts: Sequence[Cut]) -> bool:
        return self._cost is None or self._terms.cost(cuts, self._policy) < self._cost

    def _consider(self, cuts: list[Cut]) -> bool:
        """Returns whether the cuts work. The table knows only amounts, and a shrink can also break an affinity."""
        with self._room.journal.trial():
            for draft, size, order in cuts:
                draft.resize(size, order)
            if not len(self._fit.feasible()):
                return False
        if self._beats(cuts):
            self.best, self._cost = cuts, self._terms.cost(cuts, self._policy)
        return True


def reprieve(room: Room, cuts: Sequence[Cut], terms: Terms, policy: Policy, works: Callable[[], bool]) -> list[Cut]:
    """Shrink these jobs as far as they may go, then give back all that is not needed. Empty if even that fails."""

    def surely_works() -> bool:
        with room.journal.trial():
            for cut in cuts:
                for pod, node in cut.draft.unsure():
                    room.layout.add(pod, node)
            return works()

    def give_back(draft: Draft, size: int) -> bool:
        with room.journal.trial() as trial:
            draft.resize(size)
            if surely_works():
                trial.keep()
        return trial.kept

    targets = {cut.draft: cut.draft.target for cut in cuts}
    dearest_first = sorted(targets, key=lambda d: (-d.priority, d.shrunk, policy.standing(d.job, d.target)))
    with room.journal.trial():
        for draft, _, order in cuts:
            lowest = draft.job.size_above(terms.floor(draft, policy) - 1)
            draft.resize(min(lowest or draft.target, draft.target), order)
        if not surely_works():
            return []
        for draft in dearest_first:
            sizes = draft.job.sizes
            low, high = bisect_right(sizes, draft.target), bisect_left(sizes, targets[draft])
            if draft.target < targets[draft] and not give_back(draft, targets[draft]):
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if give_back(draft, sizes[middle]) else (low, middle)
        return [Cut(draft, draft.target, list(draft.slots)) for draft in targets if draft.target < targets[draft]]
