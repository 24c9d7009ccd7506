"""The harness itself: other tests take its word for what the cluster did."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import builders
from tests.support.builders import deployment, job, node, pod, priority_class, quota, statefulset, workers
from tests.support.controlplane import ApiError, wait_until
from tests.support.controlplane.client import Client

ROOT = Path(__file__).parents[3]
WIDGETS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    },
}


def phases(live):
    return sorted(p["status"]["phase"] for p in live.list("Pod"))


def test_the_scheduler_binds_what_fits_and_the_rest_once_there_is_room(live):
    unusable = [node("down", gpu=8, ready=False), node("cordoned", gpu=8, cordoned=True)]
    live.create_all([node("a", gpu=2), *unusable, job("train", 3, gpu=1, namespace="ml")])
    live.settle()
    assert phases(live) == ["Pending", "Running", "Running"]
    live.create(node("b", gpu=1))
    live.settle()
    assert sorted(p["spec"]["nodeName"] for p in live.list("Pod", "ml")) == ["a", "a", "b"]


def test_built_workers_look_like_the_real_ones(live):
    manifests = [job("indexed"), job("queue", indexed=False), statefulset("set"), deployment("web")]
    _, *workloads = live.create_all([node("a"), *manifests])
    live.settle()

    def outline(worker):
        meta = worker["metadata"]
        kinds = [owner["kind"] for owner in meta["ownerReferences"]]
        labels = {key: "" if key.endswith("hash") else value for key, value in meta["labels"].items()}
        return labels, meta.get("annotations"), kinds, meta["name"].count("-"), worker["status"]["phase"]

    built = [workers(workload, ["a"])[0] for workload in workloads]
    assert [outline(p) for p in built] == [outline(p) for p in live.list("Pod")]


def test_pods_are_created_in_the_state_that_they_were_built_in(live):
    pods = [pod("done", "a", phase="Succeeded"), pod("going", "a", terminating=True, priorityClassName="high")]
    live.create_all([node("a"), priority_class("high", 10), *pods])
    live.settle()
    assert phases(live) == ["Running", "Succeeded"]
    assert "deletionTimestamp" in live.get("Pod", "going")["metadata"]
    live.kubelet.release("going")
    live.settle()
    assert phases(live) == ["Succeeded"]


def test_a_job_that_a_quota_holds_back_is_settled(live):
    live.create_all([node("a"), quota("two", {"pods": 2}), job("train", 4)])
    live.settle()
    assert phases(live) == ["Running", "Running"]


def test_the_kubelet_pauses_and_calls_its_hooks_once_for_each_pod(live):
    started, stopped = [], []
    live.kubelet.on_start = lambda p: started.append(p["metadata"]["name"])
    live.kubelet.on_stop = lambda p: stopped.append(p["metadata"]["name"])
    with live.kubelet.paused():
        live.create_all([node("a"), statefulset("set", 2)])
        live.settle()
        assert (phases(live), started) == (["Pending", "Pending"], [])
    live.settle()
    with live.kubelet.paused():
        live.patch("StatefulSet", "set", {"spec": {"replicas": 1}})
        live.settle()
        assert (phases(live), stopped) == (["Running", "Running"], [])
    live.settle()
    assert (phases(live), sorted(started), stopped) == (["Running"], ["set-0", "set-1"], ["set-1"])


@pytest.mark.parametrize("service_account", ["", "ml/robot"])
def test_an_identity_has_only_its_rights_and_is_audited(live, service_account):
    rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "patch"]}]
    identity = live.kubeconfig_for(rules, service_account=service_account)
    client = Client(live.port, live.ca_file, identity.token)
    live.create(node("a"))
    assert len(client.list("Node")) == 1
    mark = live.audit.mark()
    client.patch("Node", "a", {"spec": {"unschedulable": True}})
    with pytest.raises(ApiError, match="403"):
        client.list("Pod")
    client.disconnect()
    seen = [(r.verb, r.resource, r.status) for r in live.audit.requests(identity.user, mark)]
    assert seen == [("patch", "nodes", 200), ("list", "pods", 403)]
    assert [r.body for r in live.audit.writes()] == [{"spec": {"unschedulable": True}}]


def test_reset_leaves_nothing(live):
    live.install_crd(WIDGETS)
    assert live.list("Widget") == []
    live.patch("Namespace", "default", {"metadata": {"labels": {"team": "ml"}}})
    live.create_all([node("a"), job("train", 20, namespace="ml"), deployment("web", 20)])
    live.reset()
    assert [live.list(kind) for kind in ("Node", "Pod", "Job", "ReplicaSet")] == [[], [], [], []]
    assert live.list("Namespace", labels="team") == []
    assert "Widget" not in live.discover()
    live.create_all([node("a"), job("train", 8, namespace="ml")])
    live.settle()
    assert phases(live) == ["Running"] * 8


def test_everything_goes_on_after_the_api_server_restarts(live):
    live.create(node("a"))
    live.restart_apiserver()
    live.kubectl("create", "-f", "-", input=json.dumps(builders.job("train")))
    live.settle()
    assert phases(live) == ["Running"]


def test_helm_reaches_the_cluster(live, binary):
    binary("helm")
    assert json.loads(live.helm("list", "-o", "json")) == []


def test_children_die_with_a_parent_that_is_killed(binary):
    binary("etcd")
    script = (
        "from tests.support.controlplane.servers import Servers; s = Servers(); s.start_etcd();"
        "print(s.running['etcd'].pid, s.directory, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:
        pid, directory = parent.stdout.readline().strip().split(maxsplit=1)

        def alive():
            state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
            return state[:1] not in ("", "Z")

        assert alive()
        parent.kill()
    wait_until(lambda: not alive(), "etcd to die")
    assert not Path(directory, "tokens.csv").exists()


def test_no_test_can_find_another_cluster():
    assert not Path(os.environ["KUBECONFIG"]).exists()
    assert not [name for name in os.environ if name.startswith(("KUBERNETES_", "AUTOSCALE_"))]
