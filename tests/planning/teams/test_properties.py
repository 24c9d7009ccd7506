"""What holds of teams on seeded clusters, under both policies."""

import random
from dataclasses import dataclass, replace

import pytest

from autoscaler.model.settings import TeamSettings, TeamShare
from tests.planning.world import plan_of, running
from tests.support.builders import GPU, job, node

SEEDS = range(60)


@dataclass(frozen=True)
class Job:
    team: str
    gpus: int
    maximum: int
    nodes: tuple


@dataclass(frozen=True)
class Shared:
    nodes: int
    shares: dict
    jobs: tuple
    policy: str

    def plan(self):
        nodes = [node(f"n{i}", 512, "4Ti", 8) for i in range(self.nodes)]
        jobs = [
            running(job(f"j{i:02}", len(j.nodes), 1, j.maximum, gpu=j.gpus, namespace=j.team), j.nodes)
            for i, j in enumerate(self.jobs)
        ]
        return plan_of(nodes, *jobs, teams=TeamSettings("", self.shares), policy=self.policy, cooldown=0)

    def after(self, plan):
        jobs = list(self.jobs)
        for planned in plan.jobs:
            old = jobs[i := int(planned.name[1:])]
            added = [name for name, count in planned.placements.items() for _ in range(count)]
            jobs[i] = replace(old, nodes=(*old.nodes[: planned.target], *added))
        return replace(self, jobs=tuple(jobs))

    def gpus(self, team):
        return sum(j.gpus * len(j.nodes) for j in self.jobs if j.team == team)

    def settled(self):
        return self.after(self.plan())


def shared(seed, sizes=(1,)):
    """Three teams whose jobs all want more than there is, from any start."""
    rng = random.Random(seed)
    free = {f"n{i}": 8 for i in range(rng.randint(4, 8))}
    total, shares = 8 * len(free), {}
    for team in "abc":
        guaranteed = {GPU: rng.randint(1, total // 4)} if rng.random() < 0.4 else {}
        limit = {GPU: rng.randint(total // 4, total // 2)} if rng.random() < 0.3 else {}
        shares[team] = TeamShare((), rng.choice([1, 1, 2, 3]), guaranteed, limit)
    jobs = [[team, rng.choice(sizes), total, []] for team in "abc" for _ in range(rng.randint(1, 2))]
    for each in jobs + rng.choices(jobs, [rng.random() ** 3 for _ in jobs], k=rng.choice([0, 10, 100])):
        used = sum(j[1] * len(j[3]) for j in jobs if j[0] == each[0])
        room = [name for name, left in free.items() if left >= each[1]]
        if room and (not each[3] or used + each[1] <= shares[each[0]].limit.get(GPU, total)):
            each[3].append(rng.choice(room))
            free[each[3][-1]] -= each[1]
    return Shared(len(free), shares, tuple(Job(*j[:3], tuple(j[3])) for j in jobs), ("fair", "throughput")[seed % 2])


def test_splitting_a_job_gains_a_team_nothing():
    split = 0
    for seed in SEEDS:
        whole = shared(seed).settled()
        first, *others = whole.jobs
        half = len(first.nodes) // 2
        parts = (
            *(replace(first, nodes=(name,)) for name in first.nodes[:half]),
            replace(first, nodes=first.nodes[half:]),
        )
        assert replace(whole, jobs=(*parts, *others)).settled().gpus("a") <= whole.gpus("a"), seed
        split += half > 1
    assert split > 20


def test_raising_a_maximum_gains_a_team_nothing():
    for seed in SEEDS:
        cluster = shared(seed)
        raised = replace(cluster, jobs=tuple(replace(j, maximum=10_000) if j.team == "a" else j for j in cluster.jobs))
        assert raised.settled().gpus("a") <= cluster.settled().gpus("a"), seed


@pytest.mark.parametrize("sizes", [(1,), (1, 2, 4)])
def test_limits_hold_and_a_plan_that_is_carried_out_is_followed_by_an_empty_one(sizes):
    moved = 0
    for seed in SEEDS:
        before = shared(seed, sizes)
        plan = before.plan()
        after = before.after(plan)
        for team in plan.teams:
            assert (team.before[GPU], team.after[GPU]) == (before.gpus(team.name), after.gpus(team.name)), seed
            assert team.after[GPU] <= max(team.limit.get(GPU, 999), team.before[GPU]), seed
        shrunk = {job.name for job in plan.jobs if job.action == "shrink"}
        grown = {job.name for job in after.plan().jobs if job.action == "grow"}
        # No job shrinks and grows in one plan. Where workers differ in size, one that gave too much takes some back.
        assert not grown or (len(sizes) > 1 and grown & shrunk), seed
        assert {job.action for job in after.settled().settled().plan().jobs} == {"hold"}, seed
        moved += bool(shrunk)
    assert moved > 15


def test_a_guarantee_comes_back_and_the_rest_goes_by_weight():
    for seed in SEEDS:
        plan = shared(seed).plan()
        for team in plan.teams:
            assert team.after[GPU] >= team.guaranteed.get(GPU, 0), seed
            assert abs(team.after[GPU] - team.share[GPU]) <= 2, seed
