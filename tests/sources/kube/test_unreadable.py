"""Odd objects and failing kinds on a real API server, read once and watched."""

import json

import pytest

from autoscaler import dryrun
from autoscaler.model.settings import Settings
from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.list_once import served_resources
from autoscaler.workloads.other_controllers import KUEUE_WORKLOAD
from tests.sources.kube.test_informer import follow, until, whole  # noqa: F401 (a fixture)
from tests.sources.kube.test_list_once import read
from tests.support.builders import GPU, job, node, pod, quota
from tests.support.proxy import refusal
from tests.workloads.test_live import minimal_crd

pytestmark = pytest.mark.usefixtures("live")


@pytest.fixture
def watch(request):
    return lambda kubeconfig: whole(request.getfixturevalue("follow")(kubeconfig))


def plan(cluster):
    return dryrun.plan(cluster, Settings(), cluster.planning_time())


def full_node(live, status):
    live.create_all([node("a", cpu=64, gpu=8), pod("p", "a", gpu=7), job("good", 1, max=8, gpu=1)])
    live.settle()
    live.kubectl("patch", "pod", "p", "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))


def test_a_pod_with_a_condition_that_has_no_time_holds_its_room_until_it_is_deleted(live, watch):
    full_node(live, {"conditions": [{"type": "example.com/gate", "status": "True"}]})
    informer = watch(live.kubeconfig)
    for cluster in (read(live.kubeconfig), informer.cluster):
        assert (plan(cluster).jobs[0].target, cluster.requested["a"][GPU], cluster.unreadable) == (1, 8, {})
    live.delete("Pod", "p", grace=0)
    until(informer, lambda: plan(informer.cluster).jobs[0].target == 8)


def test_an_empty_limit_range_and_a_huge_exponent_stop_nothing(live, watch):
    limits = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": []}}
    # The scheduler's sum overflows, so only the selector keeps it from binding this pod.
    huge = pod("p", cpu="1e102")
    huge["spec"]["nodeSelector"] = {"pool": "none"}
    live.create_all([node("a", cpu=64, gpu=8), limits, huge, job("good", 1, max=8, gpu=1)])
    live.create(quota("q", {"requests.storage": "1e400"}))
    live.settle()
    for cluster in (read(live.kubeconfig), watch(live.kubeconfig).cluster):
        made = plan(cluster)
        assert (made.jobs[0].target, made.waiting[0].status, made.warnings) == (8, "unplaceable", [])


def test_a_pod_that_becomes_unreadable_is_named_and_its_deletion_is_seen(live, watch):
    informer = watch(live.kubeconfig)
    odd = {"name": "main", "image": "i", "imageID": "", "ready": True, "restartCount": 0}
    full_node(live, {"containerStatuses": [odd | {"resources": {"requests": {"cpu": "-1"}}}]})
    until(informer, lambda: informer.cluster.unreadable)
    for cluster in (read(live.kubeconfig), informer.cluster, watch(live.kubeconfig).cluster):
        made = plan(cluster)
        assert (made.jobs[0].target, cluster.requested["a"][GPU]) == (1, 1)
        assert made.warnings[0].startswith("Pod default/p cannot be read: status of container main")
    live.delete("Pod", "p", grace=0)
    until(informer, lambda: not informer.cluster.unreadable)
    assert plan(informer.cluster).jobs[0].target == 8


def test_an_outage_of_kueue_stops_no_job_outside_it(live, proxy, watch):
    crd = minimal_crd({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload"})
    crd["spec"]["versions"].append(crd["spec"]["versions"][0] | {"name": "v1beta1", "storage": False})
    live.install_crd(crd)
    assert served_resources(connect(live.kubeconfig, None), [KUEUE_WORKLOAD])[0].api_version == "kueue.x-k8s.io/v1beta2"
    live.create_all([node("a", gpu=4), job("good", 1, max=4, gpu=1)])
    live.settle()
    proxy.intercept = lambda request: refusal(500, "webhook is down") if request.resource == "workloads" else None
    informer = watch(proxy.kubeconfig)
    for cluster in (read(proxy.kubeconfig), informer.cluster):
        made = plan(cluster)
        assert (made.jobs[0].target, "webhook is down" in made.warnings[0]) == (4, True)
    proxy.intercept = lambda request: None
    until(informer, lambda: not informer.cluster.unreadable)
