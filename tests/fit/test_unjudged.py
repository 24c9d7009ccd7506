"""What the nodes do not show is taken neither for free nor for missing."""

import pytest

from tests.fit.saved import plan_also_saved
from tests.planning.world import entry, running
from tests.support.builders import GPU, job, node, pod, pod_spec

GPU_MEMORY = "nvidia.com/gpumem"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def asking(amounts):
    """The containers of a pod that asks for these too."""
    (container,) = pod_spec()["containers"]
    return [container | {"resources": {"requests": {"cpu": "1"} | amounts, "limits": amounts}}]


def outcome(plan, name="train"):
    return entry(plan, name).target, entry(plan, name).reason


@pytest.mark.parametrize(
    "nodes", [["a", "a"], ["a", "a", None], [None, None]], ids=["running", "new worker", "new job"]
)
def test_a_resource_that_another_scheduler_counts_neither_grows_nor_withdraws(nodes):
    containers = asking({GPU: "1", GPU_MEMORY: "4000"})
    train = job("train", len(nodes), 1, 6, containers=containers, schedulerName="hami-scheduler")
    pods = running(train, nodes)[1:]
    for worker in pods:
        if "nodeName" not in worker["spec"]:
            worker["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
    plan = plan_also_saved(node("a", gpu=20), train, pods)
    assert entry(plan, "train").target == len(nodes)
    assert GPU_MEMORY in entry(plan, "train").message
    assert {pods.reason for pods in plan.waiting} <= {"cannot-judge"}


@pytest.mark.parametrize("others", [[], [node("plugin", gpu=1), pod("busy", "plugin", gpu=1)]])
@pytest.mark.parametrize("nodes", [["a", "a"], ["a", "a", None]])
def test_gpus_that_a_workers_node_does_not_list_may_come_from_dra(nodes, others):
    plan = plan_also_saved(node("a"), others, running(job("train", len(nodes), 1, 8, gpu=1), nodes))
    assert outcome(plan) == (len(nodes), "cannot-judge")
    assert "DRA" in entry(plan, "train").message


def test_such_a_job_still_grows_onto_gpus_that_are_listed():
    plan = plan_also_saved(node("a"), node("plugin", gpu=2), running(job("train", 1, 1, 8, gpu=1), ["a"]))
    assert outcome(plan) == (3, "cannot-judge")


def test_a_resource_that_nobody_has_is_still_missing():
    plan = plan_also_saved(node("a"), running(job("train", 2, 1, 8, gpu=1), [None, None]))
    assert outcome(plan) == (1, "withdrawn")


def test_somebody_elses_pod_with_an_unlisted_resource_stops_no_job():
    stray = pod("stray", "cpu", gpu=1)
    plan = plan_also_saved(node("cpu"), stray, node("a", gpu=4), running(job("train", 1, 1, 8, gpu=1), ["a"]))
    assert entry(plan, "train").target == 4


@pytest.mark.parametrize("where", ["template", "pods"])
@pytest.mark.parametrize("annotation", ["gpu-fraction", "gpu-memory"])
def test_part_of_a_gpu_asked_for_by_annotation_is_not_free(annotation, where):
    train, *pods = running(job("train", 2, 1, 6), ["a", "a"])
    for holder in [train["spec"]["template"]] if where == "template" else pods:
        holder["metadata"]["annotations"] = {annotation: "0.5"}
    plan = plan_also_saved(node("a", gpu=1), train, pods)
    assert outcome(plan) == (2, "cannot-judge")
    assert annotation in entry(plan, "train").message


@pytest.mark.parametrize(("annotations", "size"), [({}, 2), ({"gpu-fraction": "0.5"}, 4)])
def test_nobody_shrinks_for_a_pod_that_wants_part_of_a_gpu(annotations, size):
    waiting = pod("notebook", cpu="4", annotations=annotations)
    plan = plan_also_saved(node("a", gpu=1), waiting, running(job("train", 4, 1, 4, cpu="2"), ["a"] * 4), ceiling=1)
    assert entry(plan, "train").target == size


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"nvidia.com/gpu.replicas": "8"}, (1, "cannot-judge")),
        ({"nvidia.com/gpu.sharing-strategy": "mps"}, (1, "cannot-judge")),
        ({"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}, (1, "cannot-judge")),
        ({"nvidia.com/gpu.replicas": "1", "nvidia.com/gpu.sharing-strategy": "none"}, (4, "at-max")),
    ],
)
def test_time_slices_are_not_taken_for_cards(labels, expected):
    jobs = running(job("train", 1, 1, 4, gpu=1), ["a"]) + running(job("cpu", 1, 1, 2), ["a"])
    plan = plan_also_saved(node("a", gpu=8, labels=labels), jobs)
    assert (outcome(plan), outcome(plan, "cpu")) == (expected, (2, "at-max"))


def test_no_job_gives_way_so_that_another_gets_time_slices():
    jobs = running(job("train", 1, 1, 4, gpu=1), ["a"]) + running(job("rich", 7, 1, 7, gpu=1), ["a"] * 7)
    assert entry(plan_also_saved(node("a", "64", gpu=8), jobs), "rich").target < 7
    sliced = node("a", "64", gpu=8, labels={"nvidia.com/gpu.replicas": "8"})
    assert entry(plan_also_saved(sliced, jobs), "rich").target == 7


def test_a_job_that_selects_time_slices_grows_with_a_warning():
    sliced = {"nvidia.com/gpu.sharing-strategy": "time-slicing"}
    train = job("train", 1, 1, 4, gpu=1, nodeSelector=sliced)
    found = entry(plan_also_saved(node("a", gpu=8, labels=sliced), running(train, ["a"])), "train")
    assert found.target == 4
    assert found.warnings == ["it asks for shared GPUs, so more workers may not mean more cards"]


def test_an_affinity_that_is_made_for_each_replica_cannot_be_judged():
    train, worker = running(job("train", 1, 1, 4), ["a"])
    worker["metadata"]["labels"]["replicaIndex"] = "0"
    term = {"topologyKey": "pool", "labelSelector": {"matchLabels": {"replicaIndex": "0"}}}
    worker["spec"]["affinity"] = {"podAffinity": {REQUIRED: [term]}}
    plan = plan_also_saved(node("a", labels={"pool": "x"}), train, worker)
    assert outcome(plan) == (1, "cannot-judge")
    assert "pool" in entry(plan, "train").message


@pytest.mark.parametrize(("hosts", "expected"), [(2, (0, "cannot-judge")), (1, (2, "at-max"))])
def test_a_tpu_replica_of_several_hosts_cannot_be_judged(hosts, expected):
    template = {"spec": {"containers": asking({"google.com/tpu": "4"})}}
    group = {"groupName": "g", "replicas": 0, "minReplicas": 0, "maxReplicas": 2, "numOfHosts": hosts}
    annotations = {"autoscale/enabled": "true", "autoscale/resize": "in-place"}
    ray = {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": "train", "namespace": "default", "annotations": annotations},
        "spec": {"workerGroupSpecs": [group | {"template": template}]},
    }
    assert outcome(plan_also_saved([node(name, extra={"google.com/tpu": 4}) for name in "ab"], ray)) == expected


@pytest.mark.parametrize(
    ("asked", "status", "infeasible", "size"), [("2", "6", False, 2), ("5", "2", False, 2), ("60", "2", True, 5)]
)
def test_a_pod_level_resize_is_charged_as_a_containers_is(asked, status, infeasible, size):
    resizing = pod("resizing", "a", None, None, resources={"requests": {"cpu": asked}})
    resizing["status"] |= {"resources": {"requests": {"cpu": status}}, "allocatedResources": {"cpu": status}}
    if infeasible:
        resizing["status"]["conditions"].append({"type": "PodResizePending", "status": "True", "reason": "Infeasible"})
    plan = plan_also_saved(node("a"), resizing, running(job("train", 2, 1, 8), ["a", "a"]))
    assert entry(plan, "train").target == size
