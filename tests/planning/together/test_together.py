from dataclasses import replace

import pytest

from tests.planning.world import entry, plan_of, random_world, running, targets
from tests.support import dra
from tests.support.builders import GPU, deployment, job, node, pod
from tests.support.mixed_nodes import MODEL, RACK, following, gpu_nodes


def llama(*nodes, name="llama", least=1, most=8, **fields):
    return running(job(name, len(nodes), least, most, gpu=8, labels={"app": name}, **fields), nodes)


def outcome(*manifests, keys=(MODEL,)):
    planned = entry(plan_of(*manifests, keep_together=keys), "llama")
    return planned.target, planned.reason


def test_it_holds_while_a_worker_could_land_on_another_model():
    held = entry(plan_of(gpu_nodes("h1", "h2", "v1"), llama("h1"), keep_together=(MODEL,)), "llama")
    assert (held.target, held.reason, held.warnings) == (1, "mixed-nodes", [])
    assert held.message == f"its workers have {MODEL} H100, and a new one could get V100, on v1"


@pytest.mark.parametrize(
    ("others", "fields"),
    [
        ([*gpu_nodes("v1"), pod("p", "v1", gpu=1)], {}),
        (gpu_nodes("v1", gpu=4), {}),
        (gpu_nodes("v1", cordoned=True), {}),
        (gpu_nodes("v1", taints=[{"key": "old", "effect": "NoSchedule"}]), {}),
        (gpu_nodes("v1"), {"nodeSelector": {MODEL: "H100"}}),
        (gpu_nodes("v1"), {"affinity": following(MODEL, "llama")}),
    ],
)
def test_it_grows_where_no_other_model_would_take_a_worker(others, fields):
    assert outcome(gpu_nodes("h1", "h2", "h3"), others, llama("h1", **fields)) == (3, "no-node-fits")


SPREAD = {"maxSkew": 1, "topologyKey": RACK, "whenUnsatisfiable": "DoNotSchedule"}
SPREAD["labelSelector"] = {"matchLabels": {"app": "llama"}}


@pytest.mark.parametrize(
    ("others", "fields"),
    [
        ([*gpu_nodes("v1"), pod("p", "v1", gpu=1, terminating=True)], {}),
        ([*gpu_nodes("v1"), pod("p", gpu=8, nodeSelector={MODEL: "V100"})], {}),
        ([*gpu_nodes("v1", "v2"), *llama("v1", name="a", nodeSelector={MODEL: "V100"})], {}),
        ([*gpu_nodes("v1", "v2"), *llama("v1", "v2", name="over", most=1)], {}),
        ([node("bare", "96", "768Gi", gpu=8)], {}),
        (gpu_nodes("v1", cordoned=True), {"tolerations": [{"operator": "Exists"}]}),
        (gpu_nodes("v1"), {"topologySpreadConstraints": [SPREAD]}),
    ],
    ids=["leaving", "promised", "grown-into", "shrunk", "unlabelled", "cordon", "spread"],
)
def test_a_node_is_open_whatever_the_plan_means_it_for(others, fields):
    assert outcome(gpu_nodes("h1", "h2", "h3"), others, llama("h1", **fields)) == (1, "mixed-nodes")


def test_an_affinity_draws_workers_to_a_pod_until_it_has_gone():
    old = pod("old", "v1", labels={"app": "llama"}, terminating=True)
    assert outcome(gpu_nodes("h1", "h2", "v1"), old, llama("h1", affinity=following(MODEL, "llama")))[0] == 1


def test_each_label_counts():
    cluster = gpu_nodes("h1", "h2", gpu=16), llama("h1")
    assert (outcome(*cluster), outcome(*cluster, keys=(MODEL, RACK))) == ((4, "no-node-fits"), (1, "mixed-nodes"))


def test_a_job_that_is_mixed_already_gets_no_further_model():
    cluster = gpu_nodes("h1", "h2", "v1", "v2"), llama("h1", "v1")
    assert (outcome(*cluster), outcome(*cluster, gpu_nodes("t1"))) == ((4, "no-node-fits"), (2, "mixed-nodes"))


def test_a_job_without_gpus_is_kept_to_its_rack_and_to_no_model():
    cluster = gpu_nodes("h1", "v2"), running(job("llama", 1, 1, 4), ["h1"])
    assert (outcome(*cluster), outcome(*cluster, keys=(RACK,))) == ((4, "at-max"), (1, "mixed-nodes"))


def test_its_share_is_taken_from_a_job_on_its_own_model():
    nodes = gpu_nodes("h1", "h2", "h3", "h4", "v1", "v2", "v3", "v4")
    jobs = llama("h1"), llama("h2", "h3", "h4", name="near"), llama("v1", "v2", "v3", "v4", name="far")
    assert targets(plan_of(nodes, *jobs, keep_together=(MODEL,))) == {"llama": 2, "near": 2, "far": 4}


def test_no_job_shrinks_for_it_if_that_would_open_another_model_too():
    donor = llama("h2", "h3", "h4", "v1", name="donor")
    assert targets(plan_of(gpu_nodes("h1", "h2", "h3", "h4", "v1"), llama("h1"), donor, keep_together=(MODEL,))) == {
        "llama": 1,
        "donor": 4,
    }


def test_a_node_that_a_later_step_opens_stops_it_too():
    old = {"nodeSelector": {MODEL: "V100"}}
    others = llama("v1", name="a", **old), llama("v2", "v3", "v4", name="b", **old)
    plan = plan_of(gpu_nodes("h1", "h2", "v1", "v2", "v3", "v4"), llama("h1"), *others, keep_together=(MODEL,))
    assert entry(plan, "llama").reason == "mixed-nodes"
    assert targets(plan) == {"llama": 1, "a": 2, "b": 2}


def test_a_shrink_that_may_remove_any_pod_may_open_any_of_their_nodes():
    for nodes in (["h3", "v1"], ["v1", "h3"]):
        web = running(deployment("web", 2, 1, 1, gpu=8), nodes)
        assert outcome(gpu_nodes("h1", "h2", "h3", "v1"), llama("h1"), web) == (1, "mixed-nodes")


@pytest.mark.parametrize(
    ("others", "fields", "target"),
    [("v1", {}, 1), ("h3", {}, 3), ("v1 v2", {"affinity": following(MODEL, "llama")}, 2)],
)
def test_the_first_workers_must_agree_among_themselves(others, fields, target):
    assert outcome(gpu_nodes("h1", "h2", *others.split()), llama(None, **fields))[0] == target


def test_the_model_of_a_node_without_the_label_is_that_of_its_devices():
    def cluster(*selectors):
        found = [dra.device_class(), dra.claim_template("gpu", dra.exactly(1, *selectors))]
        for name, product in (("a", "NVIDIA H100"), ("b", "Tesla V100")):
            found += [node(name), dra.resource_slice(name, dra.gpus(2, attributes={"productName": product}))]
        workload, worker = running(job("llama", 1, 1, 4, **dra.claims("gpu")), ["a"])
        return [*found, workload, worker, dra.claim_of(worker, ["gpu-0"])]

    assert (
        "NVIDIA-H100, and a new one could get Tesla-V100"
        in entry(plan_of(cluster(), keep_together=(MODEL,)), "llama").message
    )
    assert outcome(cluster(f"device.attributes['{dra.DRIVER}'].productName == 'NVIDIA H100'")) == (2, "no-node-fits")


@pytest.mark.parametrize("key", [MODEL, "cloud.google.com/gke-accelerator"])
@pytest.mark.parametrize(
    ("others", "fields", "warned"),
    [([], {}, True), ([pod("p", "b", gpu=1)], {}, False), ([], {"nodeSelector": {"pool": "new"}}, False)],
)
def test_with_the_setting_off_a_growth_that_could_mix_models_is_warned_of(key, others, fields, warned):
    nodes = [node("a", gpu=16, labels={key: "H100", "pool": "new"}), node("b", gpu=8, labels={key: "V100"})]
    grown = entry(plan_of(nodes, node("bare", gpu=8), others, llama("a", most=2, **fields), keep_together=()), "llama")
    assert (grown.target, [f"keep_together: [{key}]" in text for text in grown.warnings]) == (2, [True] * warned)


def test_a_label_that_no_node_has_is_a_warning():
    plan = plan_of(gpu_nodes("h1", "v1"), llama("h1"), keep_together=("gpu.product",))
    assert plan.warnings == [
        f"keep_together has no effect for gpu.product: no node has that label; did you mean {MODEL}?"
    ]
    assert plan.load[GPU].after == 1


def test_on_random_clusters_no_node_that_disagrees_has_room_for_a_job_that_grows():
    grown = beside_shrinks = 0
    for seed in range(200):
        world = random_world(seed, full=seed % 2)
        sizes, pool_of = targets(world.plan(keep_together=("pool",))), {n.name: n.pool for n in world.nodes}
        shrunk = replace(world, jobs=[replace(j, nodes=j.nodes[: sizes[j.name]]) for j in world.jobs])
        for one in (j for j in world.jobs if sizes[j.name] > len(j.nodes)):
            own = {pool_of[name] for name in one.nodes if name}
            assert len(own | {pool_of[name] for name in shrunk.fitting(one)}) <= max(len(own), 1), seed
            grown, beside_shrinks = grown + 1, beside_shrinks + (shrunk != world)
    assert grown > 50 and beside_shrinks > 15
