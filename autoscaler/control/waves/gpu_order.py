"""Where GPUs could be stranded, which jobs grow next, and by how much."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence

from autoscaler.control.waves.gpus_at_risk import GpusAtRisk
from autoscaler.control.waves.order_search import Candidate, Order, OrderSearch
from autoscaler.control.waves.scoring import Scoring
from autoscaler.control.waves.shares import MOST_UNEVEN, Shares, are_peers
from autoscaler.fit.fit import Fit
from autoscaler.model.job import JobKey
from autoscaler.model.quantity import gpus
from autoscaler.planning.job_state import JobState

_FIRST_TRIES, _LATER_TRIES = 200, 100
"""For each growth. A search that starts from the last wave's order has less to find."""


class GpuOrder:
    """The jobs' shares, and the last wave's order with its sizes, from which the next search starts."""

    def __init__(self) -> None:
        self.shares = Shares()
        self._last: dict[JobKey, int] = {}

    def best(self, at_risk: GpusAtRisk, usual: Sequence[JobKey], hardest_first: Sequence[JobKey]) -> dict[JobKey, int]:
        """The size of each job that should grow, in order. `usual` and `hardest_first` are orders of the same jobs."""
        found = self._search(at_risk, usual, hardest_first, self.shares.sizes)
        # Once all have their shares, the plan hands out what is left.
        self._last = found or self._search(at_risk, usual, hardest_first, {})
        return self._last

    def _search(
        self,
        at_risk: GpusAtRisk,
        usual: Sequence[JobKey],
        hardest_first: Sequence[JobKey],
        shares: Mapping[JobKey, int],
    ) -> dict[JobKey, int]:
        scoring = Scoring([fit for _, fit in at_risk.jobs], at_risk.nodes)
        jobs = [(p, fit) for p, fit in at_risk.jobs if p.job.key in usual or p.target == p.job.size]
        keys, states = [planned.job.key for planned, _ in jobs], [planned for planned, _ in jobs]
        peers, growing = are_peers(states), {key: size for key, size in shares.items() if key in usual}
        candidates = [_candidate(p, fit, scoring, peers, growing.get(p.job.key)) for p, fit in jobs]

        def numbered(order: Sequence[JobKey], sizes: Mapping[JobKey, int]) -> Order:
            growths = []
            for number in (keys.index(key) for key in dict.fromkeys(order) if key in usual):
                pods, candidate = _pods_to(states[number], sizes.get(keys[number], 0)), candidates[number]
                growths.append((number, pods if pods in candidate.choices else candidate.planned))
            return tuple(growths)

        cooldown = any(planned.job.cooldown for planned in states)
        search = OrderSearch(scoring, candidates, numbered(hardest_first, growing), cooldown=cooldown)
        earlier = numbered([*self._last, *usual], self._last)
        tries = _LATER_TRIES if self._last.keys() & usual else _FIRST_TRIES
        return {
            keys[number]: states[number].job.size + pods // states[number].pod_sets[0].pods
            for number, pods in search.best(numbered(usual, growing), earlier, tries)
            if pods
        }


def _candidate(planned: JobState, fit: Fit, scoring: Scoring, peers: bool, share: int | None) -> Candidate:
    """Only among peers may a job get less than it was planned, and only one with a share may get more."""
    job, size = planned.job, share or planned.target
    # Jobs that were `min_gain` apart could be evened out by rebalancing, which restarts them again.
    near = planned.capacity.settings.min_gain / 2 if peers else 0
    factor = MOST_UNEVEN if share else 1 + near
    least = min(size, max(math.ceil(size / factor), job.minimum))
    sizes: Sequence[int] = [size]
    if share and share > job.size:
        within = job.sizes[bisect_left(job.sizes, least) : bisect_right(job.sizes, size * factor)]
        sizes = [n for n in within if n <= job.size or planned.least_growth <= n == planned.policy.best_up_to(n)]
    choices = sorted({_pods_to(planned, each) for each in sizes})
    pods, least, most = (_pods_to(planned, each) for each in (size, least, job.maximum))
    off = int(size * near) * planned.pod_sets[0].pods
    return Candidate(scoring.worker(fit), gpus(fit.needs.amounts), pods, choices, off, least, most)


def _pods_to(planned: JobState, size: int) -> int:
    return max(size - planned.job.size, 0) * planned.pod_sets[0].pods
