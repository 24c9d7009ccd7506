"""Teams, on clusters small enough to check by hand."""

import pytest

from autoscaler.model.settings import TeamSettings, TeamShare
from autoscaler.model.times import format_time
from tests.explain.cases import explained, gains
from tests.planning.world import NOW, entry, plan_of, running
from tests.support.builders import GPU, job, node, pod, priority_class

POLICIES = pytest.mark.parametrize("policy", ["fair", "throughput"])
NODES = [node(f"n{i}", 128, "1Ti", 8) for i in range(5)]
PLACES = [f"n{i}" for i in range(5) for _ in range(8)]


def jobs(*specs, **fields):
    """Each is a namespace, a number of jobs and the size of each. Workers of one GPU fill the nodes in order."""
    places, found = iter(PLACES), []
    for namespace, count, size in specs:
        for i in range(count):
            manifest = job(f"{namespace}{i}", size, 1, 40, gpu=1, namespace=namespace, **fields)
            found += running(manifest, [next(places) for _ in range(size)])
    return found


def planned(*manifests, by="", shares=None, **settings):
    teams = TeamSettings(by, {name: TeamShare(**share) for name, share in (shares or {}).items()})
    return plan_of(NODES, *manifests, teams=teams, **{"cooldown": 0, **settings})


def gpus(*manifests, **options):
    return {team.name: team.after[GPU] for team in planned(*manifests, **options).teams}


@POLICIES
@pytest.mark.parametrize(("one", "each"), [(1, 1), (30, 1), (10, 3), (18, 2)], ids=["idle", "ahead", "behind", "close"])
@pytest.mark.parametrize(("weights", "expected"), [((1, 1), (20, 20)), ((3, 1), (30, 10)), ((1, 3), (10, 30))])
def test_one_job_against_ten_gets_its_teams_share(policy, one, each, weights, expected):
    shares = {name: {"weight": weight} for name, weight in zip("ab", weights, strict=True)}
    assert gpus(jobs(("a", 1, one), ("b", 10, each)), shares=shares, policy=policy) == dict(
        zip("ab", expected, strict=True)
    )


@POLICIES
def test_a_guarantee_is_lent_while_idle_and_comes_back(policy):
    shares = {"a": {"guaranteed": {GPU: 32}}}
    lent = planned(jobs(("b", 1, 1)), shares=shares, policy=policy)
    assert [(t.name, t.after[GPU], t.share[GPU], t.borrowed[GPU]) for t in lent.teams] == [
        ("a", 0, 32, 0),
        ("b", 40, 8, 32),
    ]
    assert gpus(jobs(("a", 1, 1), ("b", 1, 39)), shares=shares, policy=policy) == {"a": 32, "b": 8}


def test_a_guarantee_of_gpus_puts_a_job_without_any_no_further_ahead():
    cpus = [job(name, 1, 1, 99, cpu=16, namespace=name) for name in "ab"]
    plan = planned(cpus, shares={"a": {"guaranteed": {GPU: 32}}}, ceiling=1)
    assert [job.target for job in plan.jobs] == [20, 20]


@POLICIES
def test_no_growth_takes_a_team_past_its_limit(policy):
    plan = planned(
        jobs(("a", 2, 1)), pod("fixed", "n4", gpu=3, namespace="a"), shares={"a": {"limit": {GPU: 13}}}, policy=policy
    )
    assert [(job.target, job.reason, job.team) for job in plan.jobs] == [(5, "team-limit", "a")] * 2
    assert plan.jobs[0].message == f"team a has 13 of its limit of 13 {GPU}"


def test_a_team_at_its_limit_still_shares_among_its_own_jobs():
    rich, poor = running(job("rich", 9, 1, 40, gpu=1), PLACES[:9]), running(job("poor", 1, 1, 40, gpu=1), ["n4"])
    assert [job.target for job in planned(rich, poor, shares={"default": {"limit": {GPU: 10}}}).jobs] == [5, 5]


def test_a_teams_fixed_pods_count_against_its_share():
    assert entry(planned(jobs(("a", 1, 1), ("b", 1, 1)), pod("fixed", "n4", gpu=8, namespace="a")), "a0").target == 12


def test_priority_comes_before_shares_and_guarantees():
    urgent = running(job("urgent", 1, 1, 40, gpu=1, namespace="b", priorityClassName="high"), ["n4"])
    found = gpus(priority_class("high", 10), jobs(("a", 1, 32)), urgent, shares={"a": {"guaranteed": {GPU: 32}}})
    assert found == {"a": 1, "b": 39}


WHO_GIVES = {
    "the team with the largest share": ({}, "c", {"a0": 23}),
    "by weight": ({"a": {"weight": 2}}, "c", {"b0": 15}),
    "never out of a guarantee": ({"a": {"guaranteed": {GPU: 24}}, "b": {"weight": 9}}, "c", {"b0": 15}),
    "nobody, if all is guaranteed": ({"a": {"guaranteed": {GPU: 24}}, "b": {"guaranteed": {GPU: 16}}}, "c", {}),
    "its own team, out of its guarantee": (
        {"a": {"guaranteed": {GPU: 24}}, "b": {"guaranteed": {GPU: 16}}},
        "b",
        {"b0": 15},
    ),
    "its own team, at its limit": ({"b": {"limit": {GPU: 16}}}, "b", {"b0": 15}),
}


@pytest.mark.parametrize(("shares", "namespace", "shrunk"), WHO_GIVES.values(), ids=WHO_GIVES)
def test_who_gives_way_to_a_pending_pod(shares, namespace, shrunk):
    cooling = jobs(("a", 1, 24), ("b", 1, 16), annotations={"autoscale/last-resize": format_time(NOW)})
    plan = planned(cooling, pod("notebook", gpu=1, namespace=namespace), shares=shares, cooldown=60)
    assert {job.name: job.target for job in plan.jobs if job.action == "shrink"} == shrunk


@pytest.mark.parametrize(("gpu", "blamed"), [(8, True), (9, False)])
def test_guarantees_are_not_blamed_for_a_pod_that_is_larger_than_any_node(gpu, blamed):
    shares = {"a": {"guaranteed": {GPU: 40}}}
    (row,) = planned(jobs(("a", 1, 40)), pod("notebook", gpu=gpu, namespace="c"), shares=shares).waiting
    assert ("guaranteed" in row.message) == blamed


def test_the_team_with_the_largest_share_comes_down_to_the_ceiling():
    cooling = jobs(("a", 4, 6), ("b", 1, 16), annotations={"autoscale/last-resize": format_time(NOW)})
    assert gpus(cooling, ceiling={GPU: 0.75}, cooldown=60) == {"a": 15, "b": 15}


@POLICIES
@pytest.mark.parametrize(("sizes", "age", "after"), [((21, 19), 200, 21), ((21, 19), 1800, 20), ((24, 16), 200, 20)])
def test_a_small_difference_waits_until_a_recent_restart_is_repaid(policy, sizes, age, after):
    recent = jobs(("a", 1, sizes[0]), ("b", 1, sizes[1]), annotations={"autoscale/last-resize": format_time(NOW - age)})
    assert gpus(recent, cooldown=120, policy=policy)["a"] == after


def test_pods_that_a_team_has_given_up_are_not_taken_again():
    leaving = [pod(f"old{i}", "n4", gpu=1, namespace="a", terminating=True) for i in range(8)]
    plan = planned(jobs(("a", 1, 20), ("b", 1, 12)), leaving)
    assert ([job.target for job in plan.jobs], plan.jobs[1].reason) == ([20, 12], "terminating-pods")


def test_namespaces_join_a_team_by_name_or_by_pattern():
    shares = {"wide": {"namespaces": ("v*",)}, "exact": {"namespaces": ("vb",)}}
    plan = planned(jobs(("va", 1, 1), ("vb", 1, 1), ("vc", 1, 1), ("x", 1, 1)), shares=shares)
    assert [job.team for job in plan.jobs] == ["wide", "exact", "wide", "x"]


def test_by_label_a_jobs_own_label_stands_for_its_pods():
    labelled = job("labelled", 8, 1, 8, gpu=1)
    labelled["metadata"]["labels"] = {"team": "a"}
    others = pod("theirs", "n1", gpu=2, labels={"team": "a"}), pod("nobodys", "n1", gpu=1)
    assert gpus(running(labelled, ["n0"] * 8), *others, by="team") == {"a": 10, "(no team)": 1}


def test_explain_tries_a_higher_limit():
    teams = TeamSettings("", {"a": TeamShare(limit={GPU: 10})})
    assert gains(explained(NODES, jobs(("a", 1, 10)), name="a0", teams=teams)) == [
        (f"raise {GPU} from 10 to 11 in the limit of team a", 1),
        (f"raise {GPU} from 10 to 40 in the limit of team a", 30),
    ]


@POLICIES
@pytest.mark.parametrize("needed", [2, 17])
def test_a_team_with_no_guarantee_gives_way_to_several_pods_at_once(policy, needed):
    newcomer = running(job("new", needed, needed, needed, gpu=1, namespace="b"), [None] * needed)
    pods = [pod(f"p{i}", gpu=1, namespace="b") for i in range(needed)]
    for waiting in (newcomer, pods):
        assert entry(planned(jobs(("a", 1, 40)), waiting, policy=policy), "a0").target == 40 - needed
