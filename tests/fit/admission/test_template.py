"""What a template becomes when its pod is created."""

import pytest

from autoscaler.fit.admission.template import admit_replica
from autoscaler.model.job import Job, JobKey, Replica
from autoscaler.planning.warnings import unread_warning
from tests.fit.manifests import HOST, cluster_of, container, limit_range, mounts, rules, spread, template, term
from tests.fit.tables import ADMISSION, CLASSES, GI, asks, cpu
from tests.planning.world import entry, plan_of
from tests.support.builders import deployment, job, node, pod, priority_class, workers


def admitted(*manifests, unread=(), **spec):
    """The pods among the manifests are the job's workers, newest first."""
    cluster = cluster_of(*manifests, unread=unread)
    replicas = tuple(Replica((worker,)) for worker in cluster.pods.get("default", {}).values())
    owner = Job(JobKey("default", "w", "Job"), len(replicas), templates=(template(**spec),), replicas=replicas)
    return admit_replica(cluster, owner)[0]


@pytest.mark.parametrize(("ranges", "spec", "expected"), ADMISSION.values(), ids=ADMISSION)
def test_a_template_gets_its_requests_or_a_refusal(ranges, spec, expected):
    made, refusal, _ = admitted(CLASSES, ranges, **spec)
    if isinstance(expected, str):
        assert refusal.code == "admission"
        assert expected in refusal.message
    else:
        assert (made.requests, refusal) == (expected, None)


def test_a_range_in_another_namespace_does_not_apply():
    assert admitted(limit_range(namespace="other", default=cpu(4)), **asks()).pod.requests == {}


def test_of_ranges_that_disagree_the_dearest_default_and_any_refusal_count():
    ranges = [limit_range("a", default=cpu(2)), limit_range("b", default=cpu(6))]
    assert admitted(ranges, **asks()).pod.requests == {"cpu": 6000}
    assert "above its limit of 2" in admitted(ranges, **asks(cpu(4))).refusal.message


@pytest.mark.parametrize(
    ("manifests", "spec", "expected"),
    [
        pytest.param(CLASSES, {"priorityClassName": "high"}, 100, id="named"),
        pytest.param(CLASSES, {}, 10, id="default"),
        pytest.param([*CLASSES, priority_class("low", 1, default=True)], {}, 1, id="the lowest default"),
        pytest.param([priority_class("high", 100)], {}, 0, id="no default"),
        pytest.param([pod("w", priority=70)], {"priorityClassName": "high"}, 70, id="a worker's, with no classes"),
    ],
)
def test_priority(manifests, spec, expected):
    made, refusal, _ = admitted(manifests, **spec)
    assert (made.shape.priority, refusal) == (expected, None)


def test_a_worker_shows_what_unread_kinds_add():
    worker = pod("w", "a", runtimeClassName="kata", overhead=cpu("250m"))
    made, refusal, _ = admitted(worker, unread=["RuntimeClass", "LimitRange"], memory=None, runtimeClassName="kata")
    assert (made.requests, refusal) == ({"cpu": 1250, "memory": GI}, None)


@pytest.mark.parametrize("older", [pod("w", "a", cpu=4, gpu=1), pod("w", "a", containers=[container("old", cpu(9))])])
def test_a_worker_of_another_template_shows_nothing(older):
    assert admitted(older).pod.requests == {"cpu": 1000, "memory": GI}


def test_devices_that_a_worker_got_through_a_claim_cannot_be_judged():
    train = job("train", 1, 1, 4)
    (worker,) = workers(train, ["a"])
    worker["spec"]["resourceClaims"] = [{"name": "gpu"}]
    line = entry(plan_of(node("a"), train, worker), "train")
    assert (line.target, line.reason) == (1, "cannot-judge")


def test_an_injected_sidecar_is_paid_for():
    train = job("train", 1, 1, 20)
    (worker,) = workers(train, ["a"])
    worker["spec"]["initContainers"] = [container("proxy", cpu(1), restartPolicy="Always")]
    assert entry(plan_of(node("a", 8), train, worker, ceiling=1), "train").target == 4


@pytest.mark.parametrize(
    ("make", "requests", "expected"),
    [
        pytest.param(job, [2, 2], 2000, id="a webhook raised those of a Job, whose template cannot change"),
        pytest.param(job, [1, 2], 1000, id="one was resized in place"),
        pytest.param(job, ["500m", "500m"], 1000, id="cheaper ones"),
        pytest.param(deployment, [2, 2], 1000, id="those of a Deployment may be of an older template"),
    ],
)
def test_workers_that_request_more_than_the_template(make, requests, expected):
    train = make("train", 2, 1, 20)
    pods = workers(train, ["a", "a"])
    for worker, amount in zip(pods, requests, strict=True):
        worker["spec"]["containers"][0]["resources"]["requests"] |= cpu(amount)
    assert entry(plan_of(node("a", 8), train, pods), "train").requests["cpu"] == expected


def test_a_template_with_a_node_name_cannot_be_judged():
    assert admitted(nodeName="a").refusal.code == "cannot-judge"


def test_a_label_that_only_the_next_pod_will_have_cannot_be_judged():
    index = "batch.kubernetes.io/job-completion-index"
    assert index in admitted(**rules(even=[spread(HOST, matchLabelKeys=[index])])).refusal.message
    near = rules(near=[term(HOST, matchLabelKeys=["group"])])
    assert admitted(pod("w", labels={"group": "1"}), **near).refusal.code == "cannot-judge"
    assert admitted(pod("w"), **near).refusal is None


def test_another_scheduler_gets_a_warning_and_still_grows():
    line = entry(plan_of(node("a"), job("train", 1, 1, 3, schedulerName="other")), "train")
    assert line.target == 3
    assert sum("scheduler other" in warning for warning in line.warnings) == 1


ALL = [
    "ResourceQuota",
    "LimitRange",
    "PriorityClass",
    "RuntimeClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Namespace",
]


@pytest.mark.parametrize(
    ("unread", "spec", "expected"),
    [
        ([], mounts("data"), None),
        (ALL[2:], {}, None),
        (ALL, {}, "quotas and limit ranges went unchecked (not in the snapshot)"),
        (ALL[2:], mounts("data"), "may list persistentvolumeclaims,persistentvolumes"),
        (ALL[1:], {"runtimeClassName": "x", "priorityClassName": "y"}, "limit ranges, priorities and runtime classes"),
        (ALL[2:], rules(away=[term(HOST, namespaceSelector={"matchLabels": {"a": "b"}})]), "namespace selectors went"),
    ],
)
def test_only_the_unread_kinds_that_matter_are_named(unread, spec, expected):
    sentence = unread_warning(cluster_of(unread=unread), [admitted(**spec).pod])
    assert sentence is None if expected is None else expected in sentence
