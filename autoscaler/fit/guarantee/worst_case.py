"""The fewest pods with which a scheduler can be left with no feasible node, whichever nodes it picks on the way.

Every figure here is that number or less. Nested domains have a closed form; the rest is searched while a budget lasts.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoscaler.fit.node_index import Counts, Mask, Positions
from autoscaler.fit.topology import nested

# In steps, of about half a microsecond. The whole plan has a budget too, so that a thousand such jobs cannot stall it.
_JOB_BUDGET = 200_000
_PLAN_BUDGET = 2_000_000
ARRAY_STEPS = 100
"""What one pass over all nodes costs."""


class Budget:
    """The steps that the searches of one plan, and of the present job, have left."""

    def __init__(self) -> None:
        self.per_job = _JOB_BUDGET
        self._plan, self._job = _PLAN_BUDGET, _JOB_BUDGET

    def next_job(self) -> None:
        self._job = min(self.per_job, self._plan)

    def spend(self, steps: int) -> bool:
        if steps > self._job:
            return False
        self._job -= steps
        self._plan -= steps
        return True


class Spread(NamedTuple):
    """One topology spread constraint, over some nodes."""

    domain_of: Positions
    """For each of the nodes."""
    counts: Counts
    max_skew: int
    domains: Positions | None
    """Those that set the lowest count. None holds it at 0."""

    def lowest(self, added: Counts | int = 0) -> int:
        return 0 if self.domains is None else int((self.counts + added)[self.domains].min())

    def slack(self) -> Counts:
        """For each node, how many more its domain takes before the lowest count must rise."""
        return self.lowest() + self.max_skew - self.counts[self.domain_of]

    def sum(self, amounts: Counts, domain_of: Positions) -> Counts:
        return np.bincount(domain_of, amounts, len(self.counts)).astype(np.int64)

    def fill(self, room: Counts) -> Counts:
        """What each domain ends up taking, given its room. The order makes no difference."""
        return np.clip(self.lowest(room) + self.max_skew - self.counts, 0, room)


class Choices(NamedTuple):
    """Some nodes, and the rules by which a pod on one of them binds the next."""

    room: Counts
    apart: list[Positions]
    """For each key of an anti-affinity, each node's domain. A domain of several nodes takes one pod."""
    spreads: list[Spread]

    def only(self, nodes: Positions | Mask) -> "Choices":
        spreads = [spread._replace(domain_of=spread.domain_of[nodes]) for spread in self.spreads]
        return Choices(self.room[nodes], [domains[nodes] for domains in self.apart], spreads)

    def feasible(self) -> Mask:
        mask: Mask = np.logical_and.reduce([self.room > 0, *(spread.slack() > 0 for spread in self.spreads)])
        return mask


def fewest(choices: Choices, wanted: int, budget: Budget) -> int:
    """The fewest pods that the scheduler places before no node is feasible. A result of `wanted` or more means all."""
    if not choices.feasible().any():
        return 0
    choices = _without_apart(choices)
    room, apart, spreads = choices
    if not apart:
        if not spreads:
            return int(room.sum())
        if len(spreads) == 1:
            return int(spreads[0].fill(spreads[0].sum(room, spreads[0].domain_of)).sum())
        if len(spreads) == 2:
            for inner, outer in (spreads, spreads[::-1]):
                if nested(inner.domain_of, outer.domain_of):
                    return _two_levels(room, inner, outer, wanted, budget)
    bound = _bound(choices)
    return bound if bound >= wanted else max(bound, _search(choices, wanted, budget))


def fewest_together(choices: Choices, group_of: Positions, wanted: int, budget: Budget) -> int:
    """Like `fewest`, for pods whose affinity keeps them all in the group of nodes that the first one lands in."""
    groups = np.unique(group_of[choices.feasible()])
    if not len(groups):
        return 0
    # Once a group is picked, a domain's nodes in the others do not matter.
    apart = [np.unique(domains * len(group_of) + group_of, return_inverse=True)[1] for domains in choices.apart]
    if not choices.spreads and (widest := _widest([np.arange(len(group_of)), *apart])) is not None:
        ones = np.unique(widest, return_index=True)[1]
        return int(np.bincount(group_of[ones], choices.room[ones])[groups].min())
    for group in groups:
        if wanted == 1 or not budget.spend(ARRAY_STEPS):
            return 1
        wanted = min(wanted, fewest(choices.only(group_of == group), wanted, budget))
    return wanted


def _widest(keys: Sequence[Positions]) -> Positions | None:
    """The key inside whose domains those of all the others lie."""
    return next((outer for outer in keys if all(nested(inner, outer) for inner in keys)), None)


def _without_apart(choices: Choices) -> Choices:
    """The same choices with one node for each domain that takes one pod, if it makes no difference which."""
    widest = _widest(choices.apart)
    if widest is None or not all(nested(widest, spread.domain_of) for spread in choices.spreads):
        return choices
    return choices._replace(apart=[]).only(np.unique(widest, return_index=True)[1])


def _two_levels(room: Counts, inner: Spread, outer: Spread, wanted: int, budget: Budget) -> int:
    """The count for two nested spreads, such as hosts in zones. It follows from the lowest inner count at the end."""
    room = inner.sum(room, inner.domain_of)
    parent = np.zeros(len(room), dtype=np.intp)
    parent[inner.domain_of] = outer.domain_of
    lowest = inner.lowest()
    while True:
        allowed = np.clip(lowest + inner.max_skew - inner.counts, 0, room)
        offered = outer.sum(allowed, parent)
        taken = outer.fill(offered)
        total = int(taken.sum())
        if inner.domains is None or total >= wanted:
            return total
        # A domain can stay at the lowest count if its parent can take its share without it.
        behind = inner.domains[inner.counts[inner.domains] <= lowest]
        unused = (allowed + inner.counts - lowest)[behind]
        if (unused <= (offered - taken)[parent[behind]]).any() or not budget.spend(ARRAY_STEPS):
            return total
        lowest += 1


def _bound(choices: Choices) -> int:
    """A quick lower bound, from feasible nodes that share no domain: one pod can help to close only a few of them."""
    keys = [*choices.apart, *(spread.domain_of for spread in choices.spreads)]
    to_close = np.minimum.reduce([choices.room, *(spread.slack() for spread in choices.spreads)])
    for domains in choices.apart:
        to_close = np.where(np.bincount(domains)[domains] > 1, np.minimum(to_close, 1), to_close)
    widest: list[Positions] = []
    for domains in keys:
        if not any(nested(domains, outer) for outer in widest):
            widest = [inner for inner in widest if not nested(inner, domains)] + [domains]
    total, left = 0, np.flatnonzero(to_close > 0)
    while len(left):
        node = left[to_close[left].argmax()]
        total += int(to_close[node])
        left = left[np.logical_and.reduce([domains[left] != domains[node] for domains in widest])]
    return -(-total // len(widest))


class _Rule(NamedTuple):
    """A spread, or an anti-affinity as a spread whose lowest count stays 0, over the cells of a search."""

    domain_of: list[int]
    counts: list[int]
    max_skew: int
    ceiling: float | None
    """The lowest count among the domains that have no cell. None holds the lowest count at 0."""


def _search(choices: Choices, wanted: int, budget: Budget) -> int:
    """The count by trying every order, a pod at a time, so that the depth reached is sure if the budget runs out."""
    if not budget.spend(4 * len(choices.room)):
        return 0
    room, twin, rules = _cells(choices)
    states = {(0,) * len(room)}
    for depth in range(wanted):
        following: set[tuple[int, ...]] = set()
        for state in states:
            if not budget.spend((len(room) + 4) * len(rules)):
                return depth
            cells = [i for i, pods in enumerate(state) if pods < room[i] and not (twin[i] and pods == state[i - 1])]
            for domain_of, start, max_skew, ceiling in rules:
                counts = start.copy()
                for domain, pods in zip(domain_of, state, strict=True):
                    counts[domain] += pods
                limit = max_skew + (0 if ceiling is None else min(ceiling, *counts))
                cells = [i for i in cells if counts[domain_of[i]] < limit]
            if not cells or not budget.spend(len(cells) * (1 + len(room) // 32)):
                return depth
            following.update((*state[:i], state[i] + 1, *state[i + 1 :]) for i in cells)
        states = following
    return wanted


def _cells(choices: Choices) -> tuple[list[int], list[bool], list[_Rule]]:
    """For a search: the room of each cell, whether it is a twin, and the rules.

    A cell is the nodes that are in the same domains. A twin could change places with the cell before it.
    """
    # A node that is alone in its domain is bound by its room only, so all of those go in domain -1.
    apart = [np.where(np.bincount(domains)[domains] > 1, domains, -1) for domains in choices.apart]
    keys = [domains.tolist() for domains in (*(spread.domain_of for spread in choices.spreads), *apart)]
    rooms: Counter[tuple[int, ...]] = Counter()
    for cell, room in zip(zip(*keys, strict=True), choices.room.tolist(), strict=True):
        rooms[cell] += room
    sharing = [Counter(cell[k] for cell in rooms) for k in range(len(choices.spreads))]

    def likeness(cell: tuple[int, ...]) -> tuple[object, ...]:
        spreads = zip(cell, choices.spreads, sharing, strict=False)
        own = [(d, 0) if shared[d] > 1 else (-1, int(spread.counts[d])) for d, spread, shared in spreads]
        return own, cell[len(sharing) :], rooms[cell]

    ranked = sorted((likeness(cell), cell) for cell in rooms)
    cells = [cell for _, cell in ranked]
    rules = []
    for k in range(len(keys)):
        used, domain_of = np.unique([cell[k] for cell in cells], return_inverse=True)
        if k < len(sharing):
            spread = choices.spreads[k]
            ceiling = None
            if spread.domains is not None:
                ceiling = min(spread.counts[np.setdiff1d(spread.domains, used)].tolist(), default=float("inf"))
            rules.append(_Rule(domain_of.tolist(), spread.counts[used].tolist(), spread.max_skew, ceiling))
        else:
            rules.append(_Rule(domain_of.tolist(), np.where(used < 0, -(2**62), 0).tolist(), 1, None))
    twin = [i > 0 and ranked[i][0] == ranked[i - 1][0] for i in range(len(cells))]
    return [rooms[cell] for cell in cells], twin, rules
