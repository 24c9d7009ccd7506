"""What operators and webhooks add to a job's pods, and whether the next pod will have it too."""

import pytest

from tests.planning.world import plan_of
from tests.support.builders import deployment, job, node, pod_spec, workers

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODES = [node("a", gpu=2, labels={"pool": "x"}), node("b", gpu=4, labels={"pool": "y"})]


def target(*manifests):
    return plan_of(*manifests).jobs[0].target


def given(workload, *added):
    """A worker on node `a` for each set of added fields."""
    pods = workers(workload, ["a"] * len(added))
    return [workload, *(pod | {"spec": pod["spec"] | fields} for pod, fields in zip(pods, added, strict=True))]


def on_pool(name):
    term = {"matchExpressions": [{"key": "pool", "operator": "In", "values": [name]}]}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


@pytest.mark.parametrize(
    ("first", "second", "size"),
    [
        ({"nodeSelector": {HOST: "a"}}, {"nodeSelector": {HOST: "a"}}, 6),
        ({"nodeSelector": {"pool": "x"}}, {"nodeSelector": {"pool": "z"}}, 6),
        ({"nodeSelector": {"pool": "x"}}, {"nodeSelector": {"pool": "x"}}, 2),
        (on_pool("x"), on_pool("x"), 2),
        (on_pool("x"), on_pool("z"), 6),
    ],
)
def test_the_next_pod_gets_only_the_selectors_that_are_not_made_for_each_pod(first, second, size):
    assert target(NODES, given(deployment("train", 2, max=8, gpu=1), first, second)) == size


def test_an_anti_affinity_that_is_added_to_every_pod_counts():
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "train"}}}
    apart = {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
    assert target(NODES, given(deployment("train", 1, max=8, gpu=1), apart)) == 2


def test_a_host_port_that_a_running_worker_shows_counts():
    workload, worker = given(job("train", 1, max=8, hostNetwork=True), {})
    assert target(NODES, workload, worker) == 8
    worker["spec"]["containers"][0]["ports"] = [{"containerPort": 4000, "hostPort": 4000}]
    assert target(NODES, workload, worker) == 2


def kubeflow(kind, roles, **spec):
    def make(template):
        return "kubeflow.org/v1", kind, {roles: {"Worker": {"replicas": 1, "template": template}}, **spec}

    return make


def ray(template):
    return "ray.io/v1", "RayCluster", {"workerGroupSpecs": [{"groupName": "g", "replicas": 1, "template": template}]}


def volcano(plugin):
    def make(template):
        tasks = [{"name": "worker", "replicas": 1, "template": template}]
        return "batch.volcano.sh/v1alpha1", "Job", {"plugins": {plugin: []}, "tasks": tasks}

    return make


OPERATORS = {
    "pytorch": kubeflow("PyTorchJob", "pytorchReplicaSpecs", elasticPolicy={"minReplicas": 1, "maxReplicas": 8}),
    "tensorflow": kubeflow("TFJob", "tfReplicaSpecs", enableDynamicWorker=True),
    "ray": ray,
    **{f"volcano-{plugin}": volcano(plugin) for plugin in ("pytorch", "tensorflow", "mpi")},
}


@pytest.mark.parametrize(("host_network", "size"), [(True, 2), (False, 8)])
@pytest.mark.parametrize("operator", OPERATORS)
def test_an_operators_port_counts_before_there_is_a_pod(operator, host_network, size):
    spec = pod_spec(hostNetwork=host_network)
    spec["containers"][0]["command"] = ["torchrun", "--nnodes=1:8", "--rdzv-backend=c10d", "train.py"]
    version, kind, fields = OPERATORS[operator]({"spec": spec})
    annotations = {"autoscale/min-replicas": "1", "autoscale/max-replicas": "8", "autoscale/allow-unsafe": "true"}
    annotations["autoscale/resize"] = "in-place"
    metadata = {"name": "train", "namespace": "default", "annotations": annotations}
    assert target(NODES, {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": fields}) == size
