"""What holds of every plan, on seeded clusters that mix all features."""

import random
from collections import Counter

import pytest

from autoscaler import dryrun
from autoscaler.explain.explanation import explain
from autoscaler.sources.decode import collect
from tests.planning.all_features import case
from tests.planning.world import NOW
from tests.support.builders import GPU

SEEDS = range(400)


def plan_of(manifests, settings):
    return dryrun.plan(collect(manifests, settings), settings, NOW)


@pytest.fixture(scope="module")
def planned():
    return [(seed, *drawn, plan_of(*drawn)) for seed in SEEDS for drawn in [case(seed)]]


def test_the_clusters_reach_every_feature(planned):
    reasons = {job.reason for *_, plan in planned for job in plan.jobs}
    assert reasons >= {"make-room", "rebalance", "withdrawn", "max-load", "quota", "kueue-quota", "team-limit"}
    assert reasons >= {"reserved", "mixed-nodes", "paused", "held", "cooldown", "regressed", "unhealthy", "peak"}


def test_every_resize_is_within_bounds_and_of_a_job_that_is_not_stopped(planned):
    for seed, _, _, plan in planned:
        for job in plan.jobs:
            if job.target != job.current:
                assert job.min <= job.target <= job.max, seed
                assert not [p for p in plan.pauses if p.namespace == job.namespace and not p.growth_only], seed


@pytest.mark.parametrize("step", ["come_down_to_maximum", "keep_reserves", "grow", "rebalance"])
def test_asking_what_stops_each_job_changes_no_plan(planned, monkeypatch, step):
    run = getattr(dryrun, step)

    def after_asking(state):
        for job in state.jobs:
            list(job.obstacles())
        run(state)

    monkeypatch.setattr(dryrun, step, after_asking)
    for seed, manifests, settings, plan in planned:
        assert plan_of(manifests, settings) == plan, seed


def test_no_node_is_overfilled(planned):
    for seed, _, _, plan in planned:
        assert all(free >= 0 for node in plan.nodes for free in node.free_after.values()), seed


def test_no_growth_crosses_the_ceiling_a_quota_or_a_teams_limit(planned):
    for seed, manifests, _, plan in planned:
        grown = [job for job in plan.jobs if job.action == "grow" and GPU in job.requests]
        assert not (grown and plan.load[GPU].over), seed
        for team in plan.teams:
            if any(job.team == team.name for job in grown):
                assert team.after[GPU] <= team.limit.get(GPU, team.after[GPU]), seed
        for queue in plan.queues:
            assert all(quota.after <= quota.nominal for quota in queue.quotas), seed
        added = Counter()
        for job in plan.jobs:
            added[job.namespace] += job.gpus.target - job.gpus.current if GPU in job.requests else 0
        for quota in (m for m in manifests if m["kind"] == "ResourceQuota"):
            if any(job.namespace == (name := quota["metadata"]["namespace"]) for job in grown):
                pods = (m for m in manifests if m["kind"] == "Pod" and m["metadata"]["namespace"] == name)
                used = sum(int(m["spec"]["containers"][0]["resources"]["requests"].get(GPU, 0)) for m in pods)
                assert used + added[name] <= int(quota["spec"]["hard"][f"requests.{GPU}"]), seed


def test_the_order_of_the_input_does_not_matter(planned):
    for seed, manifests, settings, plan in planned[:150]:
        assert plan_of(random.Random(seed).sample(manifests, len(manifests)), settings) == plan, seed


def test_explain_agrees_with_the_plan(planned):
    for seed, manifests, settings, plan in planned[:100]:
        job = plan.jobs[0]
        assert explain(collect(manifests, settings), settings, NOW, str(job.key), most_plans=3).job == job, seed
