"""Growth in batches, against growth one worker at a time."""

import random
from fractions import Fraction

import pytest

from autoscaler.model.settings import TeamSettings, TeamShare
from autoscaler.planning.steps import batch
from tests.planning.world import Job, Node, World, plan_of, targets
from tests.support.builders import GPU, job, node, quota, workers

POLICIES = pytest.mark.parametrize("policy", ["fair", "throughput"])


@pytest.fixture
def both(monkeypatch):
    def plans(plan):
        """The plain one and the one with batches, and whether each try at a batch was kept."""
        plain, kept, place = plan(), [], batch._place
        with monkeypatch.context() as patch:
            patch.setattr(batch, "FEWEST_STEPS", 5)
            patch.setattr(batch, "_place", lambda *given: kept.append(place(*given)) or kept[-1])
            return plain, plan(), kept

    return plans


def world(seed, mixed):
    rng = random.Random(seed)
    nodes = [Node(f"n{i}", (64, 256, 8), "ab"[i % 4 == 0]) for i in range(16)]
    jobs = []
    for i in range(rng.randint(3, 8)):
        gpus, step = rng.choice([1, 1, 2, 4]) if mixed else 1, rng.choice([1, 1, 2]) if mixed else 1
        pool = rng.choice([None, None, "a", "b"]) if mixed else None
        home = f"n{4 * (i % 4) + (pool == 'a')}"
        asks, high = (4 * gpus, 8 * gpus, gpus), rng.randint(10, 60)
        jobs.append(Job(f"job{i}", asks, 1, 1 + step * high, step, rng.choice([0, 0, 10]), pool, [home]))
    return World(nodes, [], jobs, Fraction(rng.choice([80, 100]), 100))


@POLICIES
@pytest.mark.parametrize("seed", range(8))
def test_workers_that_are_alike_get_the_same_sizes(both, seed, policy):
    plain, fast, kept = both(lambda: world(seed, mixed=False).plan(policy=policy))
    assert kept[0]
    assert targets(fast) == targets(plain)


@POLICIES
@pytest.mark.parametrize("seed", range(12))
def test_mixed_workers_fit_and_fill_as_much(both, seed, policy):
    before = world(seed, mixed=True)
    plain, fast, kept = both(lambda: before.plan(policy=policy))
    after = before.after(fast)
    assert kept
    assert min(min(free) for free in after.free().values()) >= 0
    assert max(after.load()) <= before.ceiling
    pools = {node.name: node.pool for node in after.nodes}
    assert all(job.pool in (None, pools[name]) for job in after.jobs for name in job.nodes)
    assert fast.load[GPU].after >= plain.load[GPU].after - 4 / 128  # One step of the largest worker.


def test_teams_and_quotas_hold(both):
    jobs = [job(f"{team}{i}", 1, 1, 100, gpu=1, namespace=team) for team in "abc" for i in range(3)]
    cluster = [node(f"n{i}", "64", "256Gi", 8) for i in range(12)], quota("q", {f"requests.{GPU}": "12"}, namespace="c")
    teams = TeamSettings(shares={"a": TeamShare(limit={GPU: 21})})
    running = [[made, *workers(made, [f"n{i}"])] for i, made in enumerate(jobs)]
    plain, fast, kept = both(lambda: plan_of(*cluster, *running, teams=teams))
    assert (kept[0], kept[-1]) == (False, True)
    assert list(targets(fast).values()) == list(targets(plain).values()) == [7] * 3 + [21] * 3 + [4] * 3
