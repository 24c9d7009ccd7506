import json
import random
import time
from contextlib import suppress
from pathlib import Path

import pytest

from autoscaler.model.errors import ClusterError
from autoscaler.model.kube.objects import PODS
from autoscaler.model.settings import Settings
from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.informer import Informer
from autoscaler.sources.kube.list_once import read_cluster
from tests.support.builders import job, node, pod, quota
from tests.support.controlplane import ApiError, wait_until
from tests.support.proxy import Answer, refusal
from tests.workloads.samples import RAY
from tests.workloads.test_live import minimal_crd


@pytest.fixture
def follow():
    informers = []

    def start(kubeconfig, timeout=60, discovery_interval=30, **options):
        api = connect(kubeconfig, None)
        api.timeout = timeout
        informers.append(informer := Informer(api, Settings(), discovery_interval, **options))
        informer.start()
        return informer

    yield start
    for informer in informers:
        informer.close()


def until(informer, predicate):
    wait_until(lambda: (informer.process_events(0.01), predicate())[1], "the informer")
    return informer


def whole(informer):
    return until(informer, lambda: informer.has_synced)


def accounts(cluster):
    objects = sorted(((type(o).__name__, getattr(o, "key", None) or repr(o)), o) for o in cluster.objects())
    held = (cluster.requested, cluster.waiting, cluster.terminating, cluster.with_host_ports)
    return [(name, getattr(o, "body", o)) for name, o in objects], held


def test_a_kind_counts_as_read_only_once_its_list_is_in_the_accounts(live, proxy, follow):
    live.create_all([node("a"), pod("p", "a")])
    go = proxy.hold("pods")
    informer = follow(proxy.kubeconfig)
    until(informer, lambda: [resource.kind for resource in informer.missing] == ["Pod"])
    go.set()
    wait_until(lambda: proxy.watching("pods"), "the pods to have been listed")
    assert not informer.has_synced
    assert whole(informer).cluster.pod("default", "p")


def test_a_watch_waits_while_its_events_are_not_taken_in_and_loses_none(live, follow):
    informer = whole(follow(live.kubeconfig, backlog=1))
    for i in range(20):
        live.create(node(f"n{i}"))
    informer.process_events()
    assert len(informer.cluster.nodes) < 20
    until(informer, lambda: len(informer.cluster.nodes) == 20)


def test_after_random_churn_the_accounts_equal_those_of_a_fresh_list(live, proxy, follow):
    rng, informer = random.Random(5), whole(follow(proxy.kubeconfig))

    def lose_watch():
        for watch in proxy.watching(rng.choice(["pods", "nodes", "jobs"])):
            watch.cut()

    for step in range(150):
        n, p, j = f"n{rng.randrange(4)}", f"p{rng.randrange(12)}", f"j{rng.randrange(3)}"
        actions = [
            (live.create, node(n, rng.randint(4, 16), gpu=rng.randrange(4))),
            (live.create, pod(p, n, f"{rng.randint(1, 3000)}m", gpu=rng.randrange(2))),
            (live.create, pod(p, None, rng.choice(["1", "99"]))),
            (live.create, job(j, rng.randrange(4), max=8)),
            (live.patch, "Job", j, {"spec": dict.fromkeys(["parallelism", "completions"], rng.randint(1, 4))}),
            (live.patch, "Pod", p, {"metadata": {"labels": {"step": str(step)}}}),
            (live.patch, "Node", n, {"spec": {"unschedulable": rng.random() < 0.5}}),
            (live.kubelet.finish, p),
            (live.delete, *rng.choice([("Pod", p), ("Pod", p), ("Job", j), ("Node", n)])),
        ]
        act, *arguments = rng.choice(actions)
        with suppress(ApiError):
            act(*arguments)
        if step % 40 == 20:
            lose_watch()
        informer.process_events()
    live.create(quota("q", {"pods": 100}))

    api = connect(live.kubeconfig, None)
    until(
        informer, lambda: informer.has_synced and accounts(informer.cluster) == accounts(read_cluster(api, Settings()))
    )
    assert informer.faults.total() >= 1
    assert informer.cluster.requested


EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda watch: watch.inject(EXPIRED), "too old resource version (HTTP 410)"),
        (lambda watch: watch.cut(), "broke"),
        (lambda watch: None, "was silent for 2 s"),
    ],
    ids=["410", "cut", "silent"],
)
def test_after_a_lost_watch_the_accounts_are_not_whole_until_they_are_right(live, proxy, follow, fault, message):
    live.create_all([node("a"), pod("old", "a")])
    informer = whole(follow(proxy.kubeconfig, timeout=2 if "silent" in message else 60))
    watch = wait_until(lambda: proxy.watching("pods"), "a watch")[0]
    watch.mute()
    go = proxy.hold("pods")
    live.delete("Pod", "old", grace=0)
    live.create(pod("new", "a"))
    fault(watch)

    until(informer, lambda: PODS in informer.missing)
    assert message in informer.missing[PODS]
    go.set()
    assert list(whole(informer).cluster.pods["default"]) == ["new"]


def test_a_watch_that_the_server_ends_goes_on_without_a_new_list(live, proxy, follow):
    informer = whole(follow(proxy.kubeconfig, timeout=3))
    wait_until(lambda: proxy.count("watch", "nodes") > 1, "a second watch")
    live.create(node("a"))
    until(informer, lambda: informer.cluster.nodes)
    assert proxy.count("list", "nodes") == 1


@pytest.mark.parametrize(("answer", "least"), [(refusal(429, retry_after="1"), 1), (Answer(200), 0.125)])
def test_a_watch_that_is_refused_or_ends_at_once_is_not_hammered(proxy, follow, answer, least):
    times = []

    def twice(request):
        if request[:2] == ("watch", "nodes"):
            times.append(time.monotonic())
            return answer if len(times) == 1 else None
        return None

    proxy.intercept = twice
    informer = follow(proxy.kubeconfig)
    until(informer, lambda: len(times) > 1 and informer.has_synced)
    assert times[1] - times[0] >= least


def test_a_token_that_expires_is_read_again(live, proxy, follow):
    informer = whole(follow(proxy.kubeconfig))
    renewed = live.kubeconfig_for([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}])
    path = Path(proxy.kubeconfig)
    path.write_text(path.read_text().replace(live.kubeconfig.token, renewed.token))
    expired = [refusal(401)]
    proxy.intercept = lambda request: expired.pop() if expired else None
    proxy.watching("nodes")[0].cut()
    live.create(node("a"))
    until(informer, lambda: informer.has_synced and informer.cluster.nodes and live.audit.requests(renewed.user))
    assert not expired


def test_our_own_write_is_not_undone_by_the_events_before_it(live, proxy, follow):
    live.create(job("bert", 1, max=8))
    informer = whole(follow(proxy.kubeconfig))
    (watch,) = proxy.watching("jobs")
    watch.mute()
    before = live.get("Job", "bert")
    after = live.patch("Job", "bert", {"spec": {"parallelism": 4, "completions": 4}})
    ours = informer.decoder.decode(informer.decoder.resource("batch/v1", "Job"), json.dumps(after).encode())
    informer.record(ours)

    watch.inject({"type": "MODIFIED", "object": before})
    watch.inject({"type": "ADDED", "object": job("marker")})
    until(informer, lambda: len(informer.cluster.workloads) == 2)
    assert informer.cluster.workloads[ours.key].body["spec"]["parallelism"] == 4

    watch.inject({"type": "MODIFIED", "object": live.patch("Job", "bert", {"spec": {"parallelism": 2}})})
    until(informer, lambda: informer.cluster.workloads[ours.key].body["spec"]["parallelism"] == 2)


def test_an_update_that_planning_does_not_read_is_no_change(live, follow):
    live.create_all([node("a"), pod("p", "a"), job("bert", 1, max=2)])
    live.settle()
    informer = whole(follow(live.kubeconfig))
    for kind, name in (("Pod", "p"), ("Node", "a"), ("Job", "bert")):
        version = live.patch(kind, name, {"metadata": {"annotations": {"noise": "1"}}})["metadata"]["resourceVersion"]
    (key,), changes = informer.cluster.workloads, []
    wait_until(
        lambda: (
            changes.append(informer.process_events(0.1)) or informer.cluster.workloads[key].resource_version == version
        ),
        "the last update",
    )
    assert not any(changes)


def test_a_kind_is_picked_up_when_it_is_installed_and_dropped_when_it_goes(live, follow):
    informer = whole(follow(live.kubeconfig, discovery_interval=0.1))
    live.install_crd(minimal_crd(RAY))
    live.create(RAY)
    until(informer, lambda: informer.has_synced and [key.kind for key in informer.cluster.workloads] == ["RayCluster"])
    live.delete("CustomResourceDefinition", "rayclusters.ray.io")
    until(
        informer, lambda: informer.faults["RayCluster"] == 0 and not informer.cluster.workloads and informer.has_synced
    )


def test_an_optional_kind_is_read_once_permission_comes_and_not_dropped_at_one_refusal(live, proxy, follow):
    forbidden = refusal(403, 'User "x" cannot list resource "resourcequotas"')
    proxy.intercept = lambda request: forbidden if request.resource == "resourcequotas" else None
    informer = whole(follow(proxy.kubeconfig))
    assert informer.cluster.unread == {"ResourceQuota": "no permission to list resourcequotas"}
    proxy.intercept = lambda request: None
    until(informer, lambda: not informer.cluster.unread)

    once = [forbidden]
    proxy.intercept = lambda request: once.pop() if once else None
    proxy.watching("resourcequotas")[0].cut()
    unread = {}
    until(
        informer,
        lambda: (
            unread.update(informer.cluster.unread) or (informer.faults["ResourceQuota"] > 1 and informer.has_synced)
        ),
    )
    assert not unread


def test_a_login_that_may_list_pods_but_not_watch_them_is_told_so(live, follow):
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["watch"]},
    ]
    with pytest.raises(ClusterError, match="no permission to watch pods"):
        whole(follow(live.kubeconfig_for(rules)))
