"""Each suggestion is held to what the planner does once a user has made that change to the manifests."""

import re
from dataclasses import replace
from fractions import Fraction

import pytest

from autoscaler import dryrun
from autoscaler.explain import what_if
from autoscaler.explain.explanation import explain
from autoscaler.explain.result import Loss
from autoscaler.model.plan import Gpus
from autoscaler.model.settings import JobRule, MaxLoad
from tests.explain.cases import NOW, container, explained, gains, load, running, taint, target
from tests.planning.world import random_world
from tests.support.builders import GPU, node, pod, priority_class, quota
from tests.workloads.samples import PYTORCH, SAMPLES, SETTINGS, launched

COOLING = {"autoscale/last-resize": "2026-01-01T11:59:30Z"}


def test_the_highest_round_cpu_request_that_gains_is_suggested():
    nodes = [node(f"n{i}", cpu="62500m", gpu=8) for i in range(2)]

    def job(cpu):
        return running(["n0", "n1"] * 3, 1, 20, cpu=cpu, gpu=1)

    answer = explained(nodes, job(16))
    assert gains(answer) == [("request 15 CPU instead of 16", 2)]
    assert (answer.changes[0].workers, answer.changes[0].replaces) == (target(nodes, job(15)), 6)


@pytest.mark.parametrize(
    ("has", "asks", "message"),
    [
        ({"memory": "30Gi"}, {"memory": "16Gi"}, "request 15Gi memory instead of 16Gi"),
        ({"memory": "3300Mi"}, {"memory": "2Gi"}, "request 1.5Gi memory instead of 2Gi"),
        ({"cpu": "850m"}, {"cpu": "500m"}, "request 0.4 CPU instead of 0.5"),
    ],
)
def test_a_lower_request_is_a_round_figure(has, asks, message):
    assert gains(explained(node("n", **has), running(["n"], 1, 4, **asks))) == [(message, 1)]


def test_a_request_is_not_cut_below_a_quarter():
    cluster = node("a", cpu=16, gpu=1), node("b", cpu=3, gpu=1)
    assert explained(*cluster, running(["a"], 1, 4, cpu=16, gpu=1)).changes == []


def test_the_largest_container_is_the_one_to_ask_for_less():
    job = running(["n"], 1, 4, containers=[container("log", 1), container("train", 8)])
    assert gains(explained(node("n", cpu=16), job)) == [("request 7 CPU instead of 8 in container train", 1)]


def test_a_pod_level_request_is_lowered_but_not_below_its_containers():
    def job(cpu):
        return running(["n"], 1, 4, cpu=cpu, resources={"requests": {"cpu": "10"}})

    assert gains(explained(node("n", cpu=16), job(2))) == [("request 8 CPU instead of 10 in spec.resources", 1)]
    assert explained(node("n", cpu=16), job(9)).changes == []


def test_the_lowest_ceiling_that_gains_and_the_one_that_fills_the_room():
    cluster = node("n", cpu=100), running(["n"], 1, 9, cpu=10)
    answer = explained(*cluster, ceiling="0.55")
    assert [gain for gain in gains(answer) if "ceiling" in gain[0]] == [
        ("raise the ceiling on cpu to 60% (--max-load-desired cpu=0.6)", 1),
        ("raise the ceiling on cpu to 90% (--max-load-desired cpu=0.9)", 4),
    ]
    assert [target(*cluster, ceiling=ceiling) for ceiling in ("0.59", "0.6", "0.9")] == [5, 6, 9]


def test_a_higher_maximum_by_one_and_as_far_as_there_is_room():
    assert gains(explained(node("n", cpu=7), running(["n"] * 4, 1, 4))) == [
        ("raise its maximum from 4 to 5, in autoscale/max-replicas", 1),
        ("raise its maximum from 4 to 7, in autoscale/max-replicas", 3),
    ]


def test_a_higher_maximum_is_not_suggested_where_there_is_no_room():
    answer = explained(node("n", cpu=4), running(["n"] * 4, 1, 4))
    assert (answer.changes, answer.plans_tried, answer.search_complete) == ([], 1, True)


def test_a_higher_maximum_names_every_place_that_holds_it():
    job, *workers = running(["n"] * 4, 1, 4)
    (found,) = explained(node("n", cpu=5), launched(job), workers).changes
    assert re.fullmatch("raise its maximum from 4 to 5, in autoscale/max-replicas and .*--nnodes.*", found.message)
    assert found.replaces == 4

    assert "in spec.elasticPolicy" in explained(node("n", gpu=5), PYTORCH).changes[0].message
    rule = JobRule(annotations={"max-replicas": "2", "resize": "in-place"})
    assert "in the jobs rule" in explained(node("n"), running(["n"]), jobs=(rule,)).changes[0].message
    listed = running(["n"], annotations={"autoscale/sizes": "1,2,4", "autoscale/max-replicas": "2"})
    assert gains(explained(node("n"), listed)) == [("raise its maximum from 2 to 4, in autoscale/max-replicas", 2)]


def test_more_quota_raises_every_key_that_binds():
    def cluster(cpu, memory):
        hard = {"requests.cpu": cpu, "requests.memory": memory, "pods": 50}
        return node("n", cpu=10), quota("team", hard), running(["n"] * 2, 1, 9, cpu=2, memory="3Gi")

    raised = "raise requests.cpu from 5 to {} and requests.memory from 8Gi to {} in ResourceQuota team"
    assert gains(explained(*cluster(5, "8Gi"))) == [(raised.format(6, "9Gi"), 1), (raised.format(10, "15Gi"), 3)]
    assert [target(*cluster(6, "9Gi")), target(*cluster(10, "15Gi"))] == [3, 5]


def test_quota_is_raised_past_what_a_needier_job_would_take():
    def cluster(pods):
        return node("n"), quota("q", {"pods": pods}), running(["n"] * 2, 1, 3), running(["n"], 1, 2, name="other")

    assert gains(explained(*cluster(3)))[0] == ("raise pods from 3 to 5 in ResourceQuota q", 1)
    assert [target(*cluster(4)), target(*cluster(5))] == [2, 3]


def test_a_lower_request_frees_the_quota_that_its_workers_used():
    full = quota("q", {"requests.cpu": 12}, used={"requests.cpu": 12})
    assert ("request 4 CPU instead of 6", 1) in gains(
        explained(node("n", cpu=64), full, running(["n"] * 2, 1, 3, cpu=6))
    )


def test_a_toleration_is_suggested_but_never_for_a_failing_node():
    nodes = [
        node("a", gpu=1),
        node("spot", gpu=2, taints=[taint("spot", "yes")]),
        node("sick", gpu=8, taints=[taint("node.kubernetes.io/disk-pressure")]),
        node("no-gpu", taints=[taint("web")]),
    ]
    assert gains(explained(nodes, running(["a"], 1, 9, gpu=1))) == [("tolerate the taint spot=yes:NoSchedule", 2)]
    assert target(nodes, running(["a"], 1, 9, gpu=1, tolerations=[taint("spot", "yes")])) == 3


def test_only_the_selector_that_keeps_it_from_room_is_dropped():
    nodes = [node("a", gpu=1, labels={"zone": "x", "net": "ib"}), node("b", gpu=3, labels={"zone": "y", "net": "ib"})]
    job = running(["a"], 1, 9, gpu=1, nodeSelector={"zone": "x", "net": "ib"})
    assert gains(explained(nodes, job)) == [("drop zone=x from its nodeSelector", 3)]

    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["x"]}]}]}
    job = running(
        ["a"], 1, 9, gpu=1, affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    )
    assert gains(explained(nodes, job)) == [("drop its required node affinity", 3)]


def test_uncordoning_is_suggested_for_a_node_that_it_could_then_use():
    cordon = [taint("node.kubernetes.io/unschedulable")]
    nodes = [
        node("a", gpu=1),
        node("b", gpu=2, cordoned=True, taints=cordon),
        node("c", gpu=8, cordoned=True, ready=False),
    ]
    answer = explained(nodes, running(["a"], 1, 9, gpu=1))
    assert (gains(answer), answer.changes[0].replaces) == ([("uncordon node b", 2)], 0)


def test_waiting_out_the_cooldown():
    cluster = node("n", cpu=3), running(["n"], 1, 9, annotations=COOLING)
    assert gains(explained(*cluster)) == [("wait 1m30s, until its cooldown ends at 2026-01-01T12:01:30Z", 2)]
    assert target(*cluster, now=NOW + 90) == 3


def test_a_cooldown_does_not_hide_what_else_stands_in_the_way():
    answer = explained(
        node("a", gpu=1), node("b", gpu=1, cordoned=True), running(["a"], 1, 9, gpu=1, annotations=COOLING)
    )
    assert [obstacle.reason for obstacle in answer.obstacles] == ["cooldown", "no-node-fits"]
    assert gains(answer) == [("uncordon node b, and wait out the cooldown", 1)]


@pytest.mark.parametrize(
    ("annotation", "value", "gain"),
    [("step", "4", ("lower autoscale/step from 4 to 2", 2)), ("sizes", "4,8", ("add 7 to autoscale/sizes", 3))],
)
def test_a_smaller_step(annotation, value, gain):
    job = running(["n"] * 4, 4, 8, gpu=1, annotations={f"autoscale/{annotation}": value})
    assert gains(explained(node("n", gpu=7), job)) == [gain]


def test_nothing_is_suggested_when_two_things_stand_in_the_way():
    cluster = node("a", gpu=1), node("b", gpu=1, cordoned=True), quota("q", {f"requests.{GPU}": 1})
    answer = explained(*cluster, running(["a"], 1, 9, gpu=1))
    assert [obstacle.reason for obstacle in answer.obstacles] == ["no-node-fits", "quota"]
    assert (answer.changes, answer.search_complete) == ([], True)


def test_a_gain_at_another_jobs_expense_says_so():
    job = running(["n"] * 2, 1, 2, gpu=1, priorityClassName="high", priority=10)
    (found,) = explained(
        node("n", gpu=4), priority_class("high", 10), job, running(["n"] * 2, 1, 2, gpu=1, name="low")
    ).changes
    assert (found.kind, found.gain, found.takes_from) == ("max", 1, [Loss("default/low", 2, 1, Gpus(2, 1))])


def test_a_gain_that_costs_a_waiting_pod_its_room_says_so():
    nodes = node("a", gpu=1, taints=[taint("team")])
    job = running([None], 1, 2, gpu=1, priorityClassName="high", priority=10)
    waiting = pod("notebook", gpu=1, tolerations=[taint("team")])
    (found,) = explained(nodes, priority_class("high", 10), job, waiting).changes
    assert (found.kind, found.takes_from) == ("toleration", [Loss("default/notebook", 1, 0)])


def test_getting_room_for_pending_workers_is_a_gain():
    answer = explained(node("a", gpu=2, taints=[taint("gpu")]), running([None, None], 2, 2, gpu=1))
    assert (answer.job.target, answer.without_room) == (2, 2)
    assert (gains(answer), answer.changes[0].replaces) == ([("tolerate the taint gpu:NoSchedule", 2)], 0)


def test_the_number_of_plans_is_bounded_and_the_answer_says_when_it_ran_out():
    assert what_if.plans_allowed(5000) == 8
    labels = {f"label-{i}": "x" for i in range(12)}
    others = [node(key, gpu=1, labels=labels | {key: "y"}) for key in labels]
    cluster = node("a", gpu=1, labels=labels), others, running(["a"], 1, 9, gpu=1, nodeSelector=labels)
    answer = explained(*cluster)
    assert (len(answer.changes), answer.search_complete) == (12, True)

    answer = explain(*load(*cluster), NOW, "w", most_plans=8)
    assert (len(answer.changes), answer.plans_tried, answer.search_complete) == (8, 8, False)


def test_the_cluster_is_left_unchanged():
    def make():
        nodes = node("a", cpu=7), node("b", cordoned=True), node("c", taints=[taint("t")])
        return load(*nodes, quota("q", {"cpu": 99}, used={"cpu": 4}), running(["a"], 1, 9, cpu=4))

    (cluster, settings), (twin, _) = make(), make()
    answer = explain(cluster, settings, NOW, "w")
    assert {found.kind for found in answer.changes} == {"request", "uncordon", "toleration"}
    assert (list(cluster.objects()), cluster.requested) == (list(twin.objects()), twin.requested)
    assert explain(cluster, settings, NOW, "w") == answer


@pytest.mark.parametrize("kind", SAMPLES)
def test_every_kind_is_explained(kind):
    nodes = node("n1", cpu=64, gpu=4 if kind in ("jobset", "leaderworkerset") else 2), node("n2", gpu=2, cordoned=True)
    answer = explained(*nodes, SAMPLES[kind].objects(), kinds=SETTINGS.kinds)
    assert answer.job.reason == "no-node-fits"
    assert [(found.kind, found.workers > 2) for found in answer.changes] == [("uncordon", True)]


def _made(world, name, found):
    """The world as a user would leave it, going by the words alone. None if it has no way to say that."""
    job = next(job for job in world.jobs if job.name == name)
    numbers = [float(n) for n in re.findall(r"\d+(?:\.\d+)?", found.message)]
    if found.kind == "uncordon":
        named = found.message.split()[-1]
        return replace(world, nodes=[replace(n, usable=True) if n.name == named else n for n in world.nodes])
    if found.kind == "ceiling":
        return world
    if found.kind == "request":
        cpu, memory, gpu = job.asks
        fields = {"asks": (numbers[0], memory, gpu) if "CPU" in found.message else (cpu, numbers[0], gpu)}
        if "Mi memory" in found.message:
            fields = {"asks": (cpu, numbers[0] / 1024, gpu)}
    elif found.kind == "selector":
        fields = {"pool": None}
    else:
        fields = {{"max": "high", "step": "step"}[found.kind]: int(numbers[1])}
    return replace(world, jobs=[replace(job, **fields) if other is job else other for other in world.jobs])


def test_on_random_clusters_every_gain_is_what_the_planner_then_gives():
    kinds = set()
    for seed in range(30):
        world = random_world(seed, full=seed % 2 == 0)
        cluster, settings = load(world.manifests(), ceiling=world.ceiling)
        for job in dryrun.plan(cluster, settings, NOW).jobs[:2]:
            answer = explain(cluster, settings, NOW, job.name)
            assert answer.job == job
            for found in answer.changes:
                kinds.add(found.kind)
                ceilings = {name: Fraction(n) for name, n in re.findall(r"([\w./]+)=([\d.]+)[,)]", found.message)}
                changed = replace(settings, max_load_desired=MaxLoad(world.ceiling, ceilings))
                plan = dryrun.plan(load(_made(world, job.name, found).manifests())[0], changed, NOW)
                stuck = sum(w.count for w in plan.waiting if w.name == job.name and w.status == "unplaceable")
                workers = next(other.target for other in plan.jobs if other.name == job.name)
                # A worker that is withdrawn is out of the target already.
                workers = min(workers, job.current - stuck) if stuck else workers
                assert workers == found.workers == job.target - answer.without_room + found.gain, (seed, found)
                assert found.gain > 0
    assert kinds >= {"request", "max", "ceiling", "selector", "uncordon", "step"}
