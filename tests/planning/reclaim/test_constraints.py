"""The floor and the cost of a shrink are worked out one at a time, and for a table of them. The two must agree."""

import random

import numpy as np

from autoscaler.dryrun import initial_state
from autoscaler.model.settings import Settings
from autoscaler.planning.reclaim.candidates import Candidates
from autoscaler.planning.reclaim.constraints import Constraints, Shrink
from autoscaler.sources.decode import collect
from autoscaler.workloads.jobs import find_jobs
from tests.planning.world import NOW, PRIORITIES, random_world


def test_the_table_allows_and_ranks_shrinks_as_the_scalar_forms_do():
    allowed = refused = 0
    for seed in range(100):
        rng, settings = random.Random(seed), Settings(policy=("fair", "throughput")[seed % 2])
        cluster = collect(random_world(seed, full=True, tidy=True).manifests(), settings)
        state = initial_state(cluster, find_jobs(cluster, settings)[0], settings, NOW)
        donors = [planned for planned in state.jobs if planned.size_below(0)]
        for donor in donors[::2]:
            donor.resize(donor.size_below(0))
        table = Candidates(state.capacity, donors)
        for number in range(len(donors)):
            table.refresh(number)
        scores = [-np.inf, *(donor.policy.score(donor.target - 1) for donor in donors)]
        limits = Constraints(rng.choice(PRIORITIES), rng.choice(scores), rng.random() < 0.7, evenly=rng.random() < 0.5)
        rows = np.flatnonzero((table.size > 0) & (table.priority <= limits.priority))
        shrinks = {row: Shrink(donors[table.donor[row]], int(table.size[row])) for row in rows.tolist()}
        fine = [row for row, shrink in shrinks.items() if shrink.size >= limits.floor(shrink.donor)]
        assert table.allowed(rows, limits).tolist() == fine
        if fine:
            cheapest = shrinks[table.cheapest(np.array(fine), limits)]
            assert limits.cost([cheapest]) == min(limits.cost([shrinks[row]]) for row in fine)
        allowed, refused = allowed + len(fine), refused + len(rows) - len(fine)
    assert min(allowed, refused) > 50
