"""Bounds, the cost of a worker, the tally, and jobs that are not resized."""

import pytest

from autoscaler.explain.result import Cost, Loss, Miss, NodeCount, Speed
from autoscaler.model.kube.shape import total
from autoscaler.model.plan import Gpus
from autoscaler.model.settings import JobRule
from tests.explain.cases import GI, container, explained, gains, running, taint
from tests.support.builders import GPU, job, node, pod, priority_class, workers
from tests.workloads.samples import PYTORCH, SAMPLES, changed


def test_a_workers_cost_adds_up_term_by_term():
    inits = [container("proxy", "500m", restartPolicy="Always"), container("tiny", 1), container("fetch", 8)]
    spec = {"initContainers": inits, "resources": {"requests": {"memory": "6Gi"}}, "runtimeClassName": "kata"}
    kata = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "kata"}}
    kata["overhead"] = {"podFixed": {"cpu": "250m"}}
    answer = explained(node("n", cpu=64, gpu=1), kata, job("w", 1, 1, 4, cpu=4, memory="4Gi", gpu=1, **spec))
    (worker,) = answer.pods
    assert [(term.source, term.name, term.requests) for term in worker.cost] == [
        ("container", "main", {"cpu": 4000, "memory": 4 * GI, GPU: 1}),
        ("sidecar", "proxy", {"cpu": 500}),
        ("init-peak", "fetch", {"cpu": 4000}),
        ("pod-level", "", {"memory": 2 * GI}),
        ("overhead", "", {"cpu": 250}),
    ]
    assert worker.cost[-1].note == "from RuntimeClass kata"
    assert total(*(term.requests for term in worker.cost)) == worker.requests == answer.job.requests


def test_a_limit_ranges_default_is_named():
    defaults = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults", "namespace": "default"}}
    defaults["spec"] = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
    answer = explained(node("n"), defaults, job("w", 1, 1, 4, cpu=None))
    assert answer.pods[0].cost == [
        Cost("container", "main", {"cpu": 3000, "memory": GI}, "3 CPU from LimitRange defaults")
    ]
    assert gains(answer) == [("request 2.5 CPU instead of 3", 1)]


def test_what_only_a_running_worker_shows_is_marked():
    manifest, worker = running(["n"], 1, 4, cpu=None)
    worker["spec"]["containers"] = [container("main", 2, "1Gi"), container("istio-proxy", 1)]
    assert [(term.name, term.note) for term in explained(node("n"), manifest, worker).pods[0].cost] == [
        ("main", "2 CPU as on a running worker"),
        ("istio-proxy", "not in the template: a running worker has it"),
    ]


def test_each_pod_of_a_replica_has_its_own_cost_and_tally():
    answer = explained(node("n1", cpu=64, gpu=4), SAMPLES["leaderworkerset"].objects())
    assert [(pod.count, GPU in pod.requests, pod.nodes.fit) for pod in answer.pods] == [(1, False, 1), (2, True, 0)]


def test_the_tally_is_of_the_layout_that_the_plan_leaves_and_tells_full_from_hopeless():
    nodes = [
        node("gpu-7", cpu="10500m", gpu=4),
        node("full", cpu=64, gpu=1),
        node("small", cpu=2, gpu=4),
        node("cpu-only"),
        node("tainted", gpu=8, taints=[taint("team", "x")]),
        node("drained", gpu=8, cordoned=True),
    ]
    answer = explained(nodes, running(["full"], 1, 9, cpu=4, gpu=1))
    found = answer.pods[0].nodes
    assert (answer.job.target, found.total, found.fit) == (3, 6, 0)
    assert found.no_room_now == NodeCount(2, {"Insufficient cpu": 1, f"Insufficient {GPU}": 1})
    assert found.shrinking_would_not_help == NodeCount(
        4,
        {
            "Insufficient cpu": 1,
            f"Insufficient {GPU}": 1,
            "unschedulable (cordoned)": 1,
            "untolerated taint {team: x}": 1,
        },
    )
    assert found.nearest == [
        Miss("gpu-7", {"cpu": 1500}, [], {GPU: 2}, shrinking_helps=True),
        Miss("full", {GPU: 1}, [], {}, shrinking_helps=True),
        Miss("small", {"cpu": 2000}, [], {GPU: 4}, shrinking_helps=False),
    ]


def test_a_node_that_a_rule_refuses_is_a_near_miss():
    ported = container("main", 1, ports=[{"containerPort": 29400}])
    found = explained(node("n"), running(["n"], 1, 4, hostNetwork=True, containers=[ported])).pods[0].nodes
    (reason,) = found.no_room_now.reasons
    assert "ports" in reason
    assert found.nearest == [Miss("n", {}, [reason], {}, shrinking_helps=True)]


def test_both_sides_of_giving_way_are_told():
    high = running(["n"], 1, 3, gpu=1, priorityClassName="high", priority=10)
    cluster = node("n", gpu=4), priority_class("high", 10), high, running(["n"] * 3, 1, 3, gpu=1, name="low")
    assert explained(*cluster).takes_from == [Loss("default/low", 3, 1, Gpus(3, 1))]
    assert explained(*cluster, name="low").obstacles[0].message == "gives way to default/w"


def test_bounds_say_where_they_came_from():
    answer = explained(node("n", gpu=8), changed(PYTORCH, {"metadata annotations autoscale/step": "2"}))
    assert (answer.job.min, answer.job.max, answer.step, answer.bounds_from) == (2, 4, 2, "spec.elasticPolicy")


def test_the_expected_gain_follows_the_curve():
    curve = {"autoscale/throughput": "1=100 2=190 4=342"}
    answer = explained(
        node("a", gpu=2), node("b", gpu=2, cordoned=True), running(["a"], 1, 4, gpu=1, annotations=curve)
    )
    assert answer.speed == Speed(assumed=False, plan_gain=0.9, next_size=3, next_gain=0.4)
    assert answer.changes[0].speedup == 0.8
    assert explained(node("n"), running(["n"], 1, 4)).speed.assumed


def test_a_job_at_its_peak_is_told_that_more_would_be_slower():
    peaked = running(["a"] * 2, 1, 4, annotations={"autoscale/throughput": "1=100 2=200 3=150"})
    answer = explained(node("a"), node("b", cordoned=True), peaked, policy="throughput")
    assert (answer.job.reason, answer.speed.next_gain, answer.changes) == ("peak", -0.25, [])


def test_a_worker_that_cannot_be_judged_gets_no_tally_and_no_advice():
    answer = explained(node("n"), running(["n"], 1, 4, resourceClaims=[{"name": "gpu"}]))
    assert (answer.job.reason, answer.pods[0].nodes, answer.plans_tried) == ("cannot-judge", None, 0)


def test_a_paused_job_is_told_what_it_would_gain():
    answer = explained(node("n"), running(["n"], 1, 4, annotations={"autoscale/paused": "true"}))
    assert (answer.job.reason, gains(answer)) == ("paused", [("remove autoscale/paused", 3)])


def test_a_job_with_a_bad_annotation_still_has_its_cost_and_room():
    answer = explained(node("n"), running(["n"], 1, "many"))
    assert (answer.job.action, answer.job.reason, answer.changes) == ("skip", "bad-annotation", [])
    assert (answer.pods[0].requests, answer.pods[0].nodes.fit) == ({"cpu": 1000, "memory": GI}, 1)


@pytest.mark.parametrize(
    ("manifests", "settings", "cause", "gain"),
    [
        (
            running(["n"] * 2, indexed=False),
            {},
            "has not opted in",
            ('annotate it with autoscale/max-replicas: "4"', 2),
        ),
        (
            changed(PYTORCH, {"metadata.annotations": None}),
            {},
            "has not opted in",
            ('annotate it with autoscale/enabled: "true"', 2),
        ),
        (
            running(["n"], 1, 3, annotations={"autoscale/enabled": "false"}),
            {},
            "has opted out",
            ('annotate it with autoscale/enabled: "true"', 2),
        ),
        (
            running(["n"], 1, 3),
            {"namespaces": ("ml",)},
            "not among those managed (ml)",
            ("manage its namespace too (--namespace default)", 2),
        ),
    ],
)
def test_a_job_that_is_not_managed_is_told_how_to_be(manifests, settings, cause, gain):
    answer = explained(node("n", gpu=8), manifests, **settings)
    assert (answer.job.action, answer.job.reason, gains(answer)) == ("skip", "not-opted-in", [gain])
    assert cause in answer.job.message
    assert answer.pods[0].nodes.fit == 1


def test_opting_in_is_not_suggested_to_a_job_that_would_be_skipped():
    answer = explained(node("n"), changed(job("w"), {"spec.suspend": True}))
    assert "even if managed it would be skipped: it is suspended" in answer.job.message
    assert answer.changes == []


def test_a_child_object_points_to_its_parent():
    jobset = SAMPLES["jobset"]
    child = job("w-workers-0", 2)
    child["metadata"]["ownerReferences"] = [{"kind": "JobSet", "name": "w", "uid": "1", "controller": True}]
    answer = explained(node("n1", gpu=4), jobset.objects(), child, name="w-workers-0")
    assert answer.job.message == "it is a part of JobSet w; ask about that"


def test_a_cluster_with_no_nodes():
    manifest = job("w", 1, 1, 4, gpu=1)
    answer = explained(manifest, workers(manifest, [None]), pod("other"))
    assert (answer.without_room, answer.pods[0].nodes.total, answer.changes) == (1, 0, [])


def test_no_annotation_is_offered_that_would_not_have_it_resized():
    answer = explained(node("n", gpu=8), running(["n"]))
    assert (answer.job.reason, answer.changes) == ("not-opted-in", [])
    assert "nothing shows that it can run at another size" in answer.job.message
    answer = explained(node("n", gpu=8), running(["n"], 1, 3), jobs=(JobRule(annotations={"enabled": "false"}),))
    assert (answer.job.reason, answer.changes) == ("not-opted-in", [])
    assert "jobs rule" in answer.job.message
