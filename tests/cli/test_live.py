"""The commands against a real API server."""

import json

from tests.support import alibaba
from tests.support.builders import job, node, pod, statefulset


def assert_every_source_gives_one_plan(autoscale, live, kinds):
    live.settle()
    direct = json.loads(autoscale(f"plan --kubeconfig {live.kubeconfig} -o json").stdout)
    autoscale(f"snapshot --kubeconfig {live.kubeconfig} cluster.json.gz")
    assert live.audit.requests()
    assert live.audit.writes() == []

    saved = json.loads(autoscale("plan --snapshot cluster.json.gz -o json").stdout)
    assert saved | {"taken_at": direct["taken_at"]} == direct
    for form in kinds:
        dump = live.kubectl("get", *form.split())
        piped = json.loads(autoscale("plan --snapshot - -o json", input=dump).stdout)
        # A dump cannot say that a cluster has no quotas, say, so it may warn of more.
        assert piped | {"warnings": [], "taken_at": None} == direct | {"warnings": [], "taken_at": None}
    return direct


def test_plan_writes_nothing_and_equals_the_plan_of_kubectls_dump(autoscale, live):
    live.create_all(
        [
            *(node(f"gpu-{i}", cpu=32, memory="128Gi", gpu=4) for i in range(6)),
            node("cordoned", gpu=8, cordoned=True),
            pod("hog", "gpu-0", cpu=31),
            pod("notebook", "gpu-1", gpu=3),
            pod("too-large", gpu=16),
            job("small", 2, max=6, cpu=2, gpu=1, namespace="ml"),
            job("large", 1, max=8, cpu=8, gpu=4, namespace="ml"),
            job("queue", 1, max=5, indexed=False),
            job("fixed", 1),
            statefulset("ray", 1, max=3),
        ]
    )
    kinds = "nodes,pods,jobs,statefulsets -A -o"
    plan = assert_every_source_gives_one_plan(autoscale, live, [f"{kinds} json", f"{kinds} yaml"])
    assert {job["name"] for job in plan["jobs"]} == {"small", "large", "queue", "ray"}
    assert [job["target"] for job in plan["jobs"] if job["name"] in ("queue", "ray")] == [5, 3]
    assert [(pods["name"], pods["status"]) for pods in plan["waiting"]] == [("too-large", "unplaceable")]


def test_the_same_on_120_nodes_of_a_production_trace(shared_data, autoscale, live):
    live.create_all(alibaba.manifests(shared_data, seed=1))
    plan = assert_every_source_gives_one_plan(autoscale, live, ["nodes,pods,jobs -A -o json"])
    assert (len(plan["nodes"]), len(plan["jobs"])) == (120, 12)
    assert plan["load"]["nvidia.com/gpu"]["after"] > plan["load"]["nvidia.com/gpu"]["before"]


def test_a_missing_permission_is_exit_3_and_no_plan(autoscale, live):
    nodes_only = live.kubeconfig_for([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}])
    result = autoscale(f"plan --kubeconfig {nodes_only} -o json=plan.json", 3)
    assert "list pods" in result.stderr
    assert not result.stdout


def test_apply_writes_only_when_no_gate_trips(autoscale, live):
    live.create_all([node("n", gpu=4), job("bert", 1, max=8, gpu=1)])
    live.settle()
    refused = autoscale(f"plan --kubeconfig {live.kubeconfig} --apply --fail-on changes", 1)
    assert "Nothing was applied." in refused.stderr
    assert "Plan: 1 to grow" in refused.stdout
    assert live.audit.writes() == []

    done = autoscale(f"plan --kubeconfig {live.kubeconfig} --apply --fail-on shrink")
    assert done.stdout.endswith("Applied: 1 grown (+3 workers, +3 GPUs).\n")
    assert live.get("Job", "bert")["spec"]["parallelism"] == 4
