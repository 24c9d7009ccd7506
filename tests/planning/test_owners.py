"""What an owner writes gets its job no more than its share, and no wait or claim on room lasts."""

import json

import pytest

from autoscaler import dryrun
from autoscaler.model.plan_context import PlanContext
from autoscaler.model.settings import JobRule, Reserve, Settings, TeamSettings, TeamShare
from autoscaler.model.times import format_time
from autoscaler.sources.decode import collect
from tests.control.hostile import YEAR, back_off, request
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import GPU, job, node, pod, quota

NODE = node("a", 64, "512Gi", 16)
TEAMS = TeamSettings("", {"good": TeamShare(guaranteed={GPU: 8})})
RULE = {"min-replicas": "1", "max-replicas": "16", "paused": "false"}


def ago(seconds):
    return format_time(NOW - seconds)


def trainer(name, size, **own):
    annotations = {f"autoscale/{key.replace('_', '-')}": str(value) for key, value in own.items()}
    return running(job(name, size, 1, 16, gpu=1, namespace=name, annotations=annotations), ["a"] * size)


def record(**status):
    return {"record": json.dumps([status])}


FORGED = {
    "last-resize": {"last_resize": ago(-YEAR)},
    "by hand": record(byHand=NOW + YEAR),
    "back-off": record(backOffs=[back_off(NOW + YEAR)]),
    "a back-off of growth": record(backOffs=[back_off(NOW + 60) | {"cause": "regressed"}]),
    "hold": record(hold={"since": NOW + YEAR, "until": NOW + 2 * YEAR, "asked": NOW + YEAR}),
    "request": record(**request(NOW + YEAR)),
    "phase": record(phase="Binding", until=NOW + YEAR),
}


@pytest.mark.parametrize("own", FORGED.values(), ids=FORGED)
def test_a_time_that_we_cannot_have_written_is_ignored_with_a_warning(own):
    greedy = entry(plan_of(NODE, trainer("greedy", 14, **own), trainer("good", 2)), "greedy")
    assert (greedy.target, greedy.phase) == (8, "Steady")
    assert "in the future" in greedy.warnings[0]


def test_a_clock_that_is_a_little_ahead_is_believed():
    assert targets(plan_of(NODE, trainer("greedy", 14, last_resize=ago(-60)), trainer("good", 2)))["greedy"] == 14


@pytest.mark.parametrize("policy", ["fair", "throughput"])
@pytest.mark.parametrize(
    ("seconds", "teams", "gives"), [(119, TEAMS, False), (120, TEAMS, True), (1799, None, False), (3600, None, True)]
)
def test_huge_costs_and_cooldowns_keep_borrowed_room_only_as_long_as_the_config_allows(policy, seconds, teams, gives):
    greedy = trainer("greedy", 14, cooldown="8760h", restart_cost="1000h", last_resize=ago(seconds))
    plan = plan_of(NODE, greedy, trainer("good", 2, last_resize=ago(7200)), teams=teams, policy=policy)
    assert (targets(plan)["greedy"] <= 10) == gives


def test_a_long_cooldown_keeps_it_from_a_team_that_has_its_guarantee_and_a_rules_cooldown_from_any():
    greedy = trainer("greedy", 14, cooldown="1h", last_resize=ago(600))
    assert targets(plan_of(NODE, greedy, trainer("other", 2), teams=TEAMS))["greedy"] == 14
    rule = JobRule(namespace="greedy", annotations={"cooldown": "1h"})
    assert targets(plan_of(NODE, greedy, trainer("good", 2), teams=TEAMS, jobs=(rule,)))["greedy"] == 14


@pytest.mark.parametrize(("cooldown", "target"), [("8760h", 15), ("20m", 15), ("3m", 8)])
def test_room_is_kept_only_for_a_cooldown_that_ends_soon_by_the_config(cooldown, target):
    greedy = trainer("greedy", 1, cooldown=cooldown, restart_cost="10m", last_resize=ago(60))
    assert targets(plan_of(NODE, greedy, trainer("good", 2)))["good"] == target


@pytest.mark.parametrize("submitted", [{}, {"submitted_replicas": 14}])
@pytest.mark.parametrize("name", ["min_replicas", "sizes", "step"])
def test_no_bounds_keep_another_teams_guarantee_from_an_enforced_rule(name, submitted):
    cluster = [NODE, trainer("greedy", 14, **{name: 14}, **submitted)]
    rules = (JobRule(namespace="greedy", annotations=RULE, enforce=True),)
    plan = plan_of(*cluster, trainer("good", 2), teams=TEAMS, jobs=rules)
    assert targets(plan) == {"greedy": 8, "good": 8}
    assert "another team lacks its guarantee" in entry(plan, "greedy").warnings[-1]
    assert targets(plan_of(*cluster, trainer("other", 2), teams=TEAMS, jobs=rules))["greedy"] == 14
    returned = [NODE, trainer("greedy", 8, **{name: 14}, **submitted), trainer("good", 8)]
    assert targets(plan_of(*returned, teams=TEAMS, jobs=rules)) == {"greedy": 8, "good": 8}


@pytest.mark.parametrize(("enforce", "target"), [(True, 8), (False, 14)])
def test_nor_does_a_pause_by_a_label(enforce, target):
    greedy = trainer("greedy", 14)
    greedy[0]["metadata"]["labels"] = {"autoscale/paused": "true"}
    rules = (JobRule(namespace="greedy", annotations=RULE, enforce=enforce),)
    assert targets(plan_of(NODE, greedy, trainer("good", 2), jobs=rules))["greedy"] == target


@pytest.mark.parametrize("policy", ["fair", "throughput"])
def test_a_minimum_that_is_raised_over_borrowed_workers_gets_no_more_than_a_share(policy):
    def good_keeps(size, minimum, **own):
        greedy = trainer("greedy", size, min_replicas=minimum, **own)
        return targets(plan_of(NODE, greedy, trainer("good", 16 - size), policy=policy))["good"]

    assert [good_keeps(8, minimum, submitted_replicas=1) for minimum in (8, 9, 15)] == [8, 8, 8]
    assert good_keeps(3, 6, submitted_replicas=1) <= 10
    assert good_keeps(8, 12) <= 4


@pytest.mark.parametrize(("seconds", "target"), [(2, 8), (120, 7)])
def test_a_minimum_restarts_others_no_sooner_than_the_cooldown_in_the_config(seconds, target):
    greedy = trainer("greedy", 8, min_replicas=9, max_replicas=9, cooldown="0s", last_resize=ago(seconds))
    assert targets(plan_of(NODE, greedy, trainer("good", 8)))["good"] == target


def test_a_raised_minimum_does_not_use_a_reserve():
    greedy = trainer("greedy", 7, min_replicas=9, submitted_replicas=1)
    plan = plan_of(NODE, greedy, trainer("good", 7), reserve=(Reserve(2, {GPU: 1}),))
    assert targets(plan) == {"greedy": 7, "good": 7}


CURVES = {
    "steep": " ".join(f"{n}=1e{n}" for n in range(1, 17)),
    "flat and then steep": "1=1 8=1 9=100 16=10000",
    "two points": "1=1 16=1e9",
}


@pytest.mark.parametrize("name", ["throughput", "observed_throughput"])
@pytest.mark.parametrize("curve", CURVES.values(), ids=CURVES)
def test_a_made_up_curve_takes_no_more_than_a_linear_one(name, curve):
    plan = plan_of(NODE, trainer("greedy", 8, **{name: curve}), trainer("good", 8), policy="throughput")
    assert targets(plan)["good"] >= 8


def ending(grace, since):
    slow = pod("slow", "a", gpu=1, namespace="greedy")
    slow["metadata"] |= {"deletionTimestamp": ago(since - grace), "deletionGracePeriodSeconds": grace}
    return slow


@pytest.mark.parametrize(
    ("grace", "since", "resized", "target"),
    [
        (30, 329, False, 15),
        (1800, 599, False, 15),
        (1800, 600, False, 14),
        (3600, 0, False, 14),
        (YEAR, 599, True, 15),
        (YEAR, 600, True, 14),
    ],
)
def test_a_terminating_pod_is_waited_for_no_longer_than_the_config_says(grace, since, resized, target):
    own = trainer("greedy", 15, **{"last_resize": ago(since)} if resized else {})
    assert targets(plan_of(NODE, own, ending(grace, since), pod("urgent", gpu=1))) == {"greedy": target}


def test_one_that_is_not_waited_for_counts_for_its_team():
    plan = plan_of(NODE, trainer("greedy", 14), trainer("good", 1), ending(YEAR, 0), teams=TEAMS)
    assert targets(plan) == {"greedy": 7, "good": 8}


def ghost(age, nodes=(), size=14, low=14):
    manifest = job("ghost", size, low, 14, gpu=1, namespace="ghost")
    manifest["metadata"]["creationTimestamp"] = ago(age)
    return running(manifest, nodes)


def applied(*manifests):
    flat = [m for item in manifests for m in (item if isinstance(item, list) else [item])]
    return dryrun.plan(collect(flat, Settings()), Settings(), NOW, PlanContext(applied=True))


def test_no_job_shrinks_for_pods_that_are_never_made_and_their_room_is_not_kept():
    for size in (2, 16):
        plan = plan_of(NODE, trainer("good", size), ghost(120))
        assert (targets(plan)["good"], entry(plan, "ghost").reason) == (16, "cannot-judge")
        assert [(row.status, row.reason) for row in plan.waiting] == [("unplaceable", "cannot-judge")]
    assert targets(plan_of(NODE, trainer("good", 15), ghost(86400, ["a"])))["good"] == 15


def test_a_new_job_counts_in_a_plan_and_the_controller_waits_for_its_first_pod():
    assert targets(plan_of(NODE, trainer("good", 16), ghost(5)))["good"] == 2
    assert targets(applied(NODE, trainer("good", 16), ghost(5)))["good"] == 16
    assert targets(applied(NODE, trainer("good", 2), ghost(5)))["good"] == 2
    assert targets(applied(NODE, trainer("good", 16), ghost(5, [None])))["good"] == 2


def test_nor_does_one_shrink_for_the_minimum_or_the_share_of_such_a_job():
    for low in (1, 14):
        assert targets(applied(NODE, trainer("good", 15), ghost(5, size=1, low=low)))["good"] == 15


def test_pods_that_a_quota_refuses_still_get_it_from_their_namespace():
    full = quota("gpus", {f"requests.{GPU}": 16}, namespace="ghost", used={f"requests.{GPU}": 16})
    borrower = running(job("borrower", 16, 1, 16, gpu=1, namespace="ghost"), ["a"] * 16)
    assert targets(applied(NODE, full, borrower, ghost(86400)))["borrower"] == 2


@pytest.mark.parametrize(("pods", "namespace", "target"), [(9, "other", 14), (2, "other", 8), (9, "greedy", 8)])
def test_no_rebalance_is_made_whose_room_would_all_go_to_the_pending_pods_of_others(pods, namespace, target):
    waiting = [pod(f"p{i}", gpu=1, namespace=namespace, priority=-1) for i in range(pods)]
    assert targets(plan_of(NODE, trainer("greedy", 14), trainer("good", 2), waiting))["greedy"] == target


def test_the_ceiling_gives_no_guarantee_to_pending_pods():
    waiting = [pod(f"p{i}", gpu=1, namespace="greedy", priority=-1) for i in range(16)]
    assert targets(plan_of(NODE, trainer("good", 16), waiting, teams=TEAMS, ceiling={GPU: 0.9}))["good"] == 8
