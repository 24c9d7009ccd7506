"""What a pod costs."""

import pytest

from autoscaler.model.errors import InputError
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import collect
from tests.support.builders import GPU, node, pod


def container(name, cpu=None, *, sidecar=False, limits=None, **requests):
    resources = {"requests": requests | ({"cpu": cpu} if cpu else {}), "limits": limits or {}}
    return {"name": name, "resources": resources} | ({"restartPolicy": "Always"} if sidecar else {})


def cost(manifest):
    return collect([manifest], Settings()).pod("default", "p").requests


SIDECAR, SETUP, MAIN = container("sidecar", "1", sidecar=True), container("setup", "4"), container("main", "2")
SPECS = {
    "containers add up": ({"containers": [MAIN, container("log", "500m")]}, {"cpu": 2500}),
    "an init container is a peak": ({"containers": [MAIN], "initContainers": [SETUP]}, {"cpu": 4000}),
    "a sidecar always counts": ({"containers": [MAIN], "initContainers": [SIDECAR]}, {"cpu": 3000}),
    "an earlier sidecar adds to the peak": ({"containers": [MAIN], "initContainers": [SIDECAR, SETUP]}, {"cpu": 5000}),
    "a later sidecar does not": ({"containers": [MAIN], "initContainers": [SETUP, SIDECAR]}, {"cpu": 4000}),
    "a limit stands for a missing request": (
        {"containers": [container("main", "1", limits={"cpu": "3", GPU: "2"})]},
        {"cpu": 1000, GPU: 2},
    ),
    "a request of zero is kept": ({"containers": [container("main", "0", limits={"cpu": "3"})]}, {}),
    "a pod-level request replaces the containers'": (
        {"containers": [container("main", "1", limits={GPU: "1"})], "resources": {"requests": {"cpu": "3"}}},
        {"cpu": 3000, GPU: 1},
    ),
    "a pod-level limit stands in only where no container asks": (
        {"containers": [MAIN], "resources": {"limits": {"cpu": "6", "memory": "1Ki"}}},
        {"cpu": 2000, "memory": 1024},
    ),
    "bytes are rounded after the sum": (
        {"containers": [container("a", memory="0.1Gi"), container("b", memory="0.1Gi")]},
        {"memory": 214748365},
    ),
}


@pytest.mark.parametrize(("spec", "expected"), SPECS.values(), ids=SPECS)
def test_a_pod_costs_what_the_scheduler_charges(spec, expected):
    assert cost(pod("p", **spec)) == expected


def test_the_real_scheduler_binds_each_on_a_node_of_just_that_size_and_on_no_smaller_one(live):
    nodes, pods, expected = [], [], {}
    for i, (spec, amounts) in enumerate(SPECS.values()):
        spec = {k: [c | {"image": "x"} for c in v] if isinstance(v, list) else v for k, v in spec.items()}
        for j, short in enumerate([None, *amounts]):
            name = f"case-{i}-{j}"
            has = {r: f"{n - (r == short)}{'m' if r == 'cpu' else ''}" for r, n in amounts.items()}
            nodes.append(node(name, cpu="0", memory="0", extra=has))
            pods.append(pod(name, nodeSelector={"kubernetes.io/hostname": name}, **spec))
            expected[name] = short is None
    live.create_all(nodes + pods)
    live.settle()
    assert {p["metadata"]["name"]: "nodeName" in p["spec"] for p in live.list("Pod", "default")} == expected


def test_overhead_comes_on_top():
    assert cost(pod("p", containers=[MAIN], overhead={"cpu": "250m"})) == {"cpu": 2250}


@pytest.mark.parametrize(
    ("status", "reason", "expected"),
    [
        ({"resources": {"requests": {"cpu": "3"}}}, None, 3000),
        ({"resources": {"requests": {"cpu": "1"}}}, "Deferred", 2000),
        ({"resources": {"requests": {"cpu": "1"}}}, "Infeasible", 1000),
        ({"resources": {"requests": {"cpu": "1"}}, "allocatedResources": {"cpu": "5"}}, None, 5000),
        ({"allocatedResources": {"cpu": "5"}}, None, 2000),
    ],
)
def test_during_an_in_place_resize_the_larger_figure_counts(status, reason, expected):
    manifest = pod("p", "a", containers=[MAIN])
    manifest["status"]["containerStatuses"] = [{"name": "main", **status}]
    if reason:
        manifest["status"]["conditions"].append({"type": "PodResizePending", "status": "True", "reason": reason})
    assert cost(manifest) == {"cpu": expected}


def test_a_bad_quantity_names_the_object_and_the_field():
    with pytest.raises(InputError, match=r"Pod default/p: spec.initContainers\[0\].resources.requests.memory: '1GB'"):
        cost(pod("p", initContainers=[container("setup", memory="1GB")]))
