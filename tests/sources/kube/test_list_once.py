import socket

import pytest

from autoscaler.model.errors import ClusterError
from autoscaler.model.kube.objects import NODES
from autoscaler.model.settings import Settings
from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.list_once import read_cluster
from tests.support.builders import job, node, pod, quota
from tests.support.proxy import Answer, refusal, write_kubeconfig
from tests.workloads.samples import RAY
from tests.workloads.test_live import minimal_crd


def read(kubeconfig, **options):
    return read_cluster(connect(kubeconfig, None), Settings(), **options)


def may_list(*resources):
    return [{"apiGroups": ["*"], "resources": list(resources), "verbs": ["list"]}]


def five_pods(live):
    live.create_all([node("a"), *(pod(f"p{i}", "a") for i in range(5))])


def test_reads_every_page_and_writes_nothing(live, proxy):
    five_pods(live)
    live.create_all([pod("done", "a", phase="Succeeded"), job("bert", 0, max=2), quota("q", {"pods": 9})])
    proxy.page_size, counts = 2, []
    cluster = read(proxy.kubeconfig, progress=lambda what, count: counts.append(count) if what == "pods" else None)
    assert cluster.requested == {"a": {"cpu": 5000, "memory": 5 * 2**30, "pods": 5}}
    assert counts == [2, 4, 6]
    assert [key.name for key in cluster.workloads] == ["bert"]
    assert (cluster.unread, cluster.warnings, live.audit.writes()) == ({}, [], [])


def test_a_list_that_fails_halfway_gives_no_cluster(live, proxy):
    five_pods(live)
    proxy.page_size = 2
    proxy.intercept = lambda r: refusal(500, "etcd is down") if r.resource == "pods" and "continue" in r.query else None
    with pytest.raises(ClusterError, match=r"could not list pods: etcd is down \(HTTP 500\)"):
        read(proxy.kubeconfig)


def test_a_list_that_keeps_expiring_starts_again_and_keeps_nothing_stale(live, proxy):
    five_pods(live)
    doomed = ["p0", "p1"]

    def expire(request):
        if request.resource == "pods" and "continue" in request.query:
            live.delete("Pod", doomed.pop(), grace=0)
            return refusal(410)
        return None

    proxy.page_size, proxy.intercept = 2, expire
    assert sorted(read(proxy.kubeconfig).pods["default"]) == ["p2", "p3", "p4"]


def test_a_busy_server_is_asked_again(live, proxy):
    live.create(node("a"))
    busy = [refusal(429, retry_after="1")]
    proxy.intercept = lambda request: busy.pop() if request.resource == "nodes" and busy else None
    assert list(read(proxy.kubeconfig).nodes) == ["a"]
    assert proxy.count("list", "nodes") == 2


def test_a_missing_permission_names_the_verb_and_the_resource(live):
    with pytest.raises(ClusterError, match=r"no permission to list pods \(User .* cannot list"):
        read(live.kubeconfig_for(may_list("nodes")))


def test_a_login_without_the_optional_kinds_still_reads_and_says_what_it_missed(live):
    live.create(node("a"))
    cluster = read(live.kubeconfig_for(may_list("nodes", "pods", "jobs", "statefulsets")))
    assert list(cluster.nodes) == ["a"]
    assert cluster.unread["ResourceQuota"] == "no permission to list resourcequotas"
    assert "RayCluster" not in cluster.unread
    assert cluster.warnings == [
        "some jobs may be missing from the plan: no permission to list deployments.apps",
        "no permission to list horizontalpodautoscalers.autoscaling, "
        "so --apply leaves alone any job that one could control",
    ]


def test_a_kind_is_read_in_whichever_version_the_cluster_serves(live):
    cluster = RAY | {"apiVersion": "ray.io/v1alpha1"}
    live.install_crd(minimal_crd(cluster))
    live.create(cluster)
    (workload,) = read(live.kubeconfig).workloads.values()
    assert workload.resource.api_version == "ray.io/v1alpha1"


def test_an_answer_from_something_else_is_not_taken_for_an_empty_cluster(proxy):
    for body in (b"<html>Sign in</html>", b"{}"):
        proxy.intercept = lambda request, body=body: Answer(200, body) if request.resource == "pods" else None
        with pytest.raises(ClusterError, match="is not a Kubernetes API server's"):
            read(proxy.kubeconfig)


def test_an_untrusted_certificate_is_named(live, tmp_path):
    with pytest.raises(ClusterError, match=f"no trusted connection to {live.url}"):
        read(write_kubeconfig(tmp_path / "config", live.url, {}))


def test_a_server_that_is_down_or_silent_is_named(tmp_path):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        api = connect(write_kubeconfig(tmp_path / "config", url, {}), None)
        with pytest.raises(ClusterError, match=f"cannot reach {url}: Connection refused. Check"):
            next(api.pages(NODES))
        server.listen()
        api.timeout = 0.1
        with pytest.raises(ClusterError, match=f"could not list nodes: {url} was silent"):
            next(api.pages(NODES))
