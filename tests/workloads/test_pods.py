"""A job's pods: which are its own, which go first, which are due, and what the next one will be."""

import json
import random

import pytest

from autoscaler.sources.decode import collect
from autoscaler.workloads.patch import resize_patch
from tests.planning.world import plan_of
from tests.support.builders import (
    CREATED,
    GPU,
    TEMPLATE_HASH,
    deployment,
    job,
    node,
    pod,
    pod_spec,
    statefulset,
    workers,
)
from tests.workloads.samples import (
    CUSTOM,
    DEPLOYMENT,
    INDEXED,
    PYTORCH,
    RAY,
    SAMPLES,
    SETTINGS,
    VOLCANO,
    changed,
    only_job,
    order,
    ray_pod,
)

COST = "metadata annotations controller.kubernetes.io/pod-deletion-cost"
GROUP = "spec.workerGroupSpecs.1"
UNREADY = {"status.conditions": []}
RESTARTED = {"status.containerStatuses": [{"name": "main", "restartCount": 2}]}
LATER = "2025-06-01T00:00:00Z"
READY_LATER = {"status.conditions.0.lastTransitionTime": LATER}


def named(manifest, states):
    """A worker for each name, on a node of its own unless its changes say otherwise."""
    pods = workers(manifest, states)
    return [changed(p, {"metadata.name": name} | how) for p, (name, how) in zip(pods, states.items(), strict=True)]


def names(pods):
    return sorted(p.name for p in pods)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_kind_finds_its_workers_and_its_fixed_parts(name):
    sample = SAMPLES[name]
    objects = sample.objects()
    stranger = changed(objects[-1], {"metadata.namespace": "other"})
    found = only_job(*objects, stranger, pod("bystander", "n1"))
    assert [(len(r.pods), r.due) for r in found.replicas] == [(len(found.templates), ())] * 2
    assert names(found.fixed_pods) == sorted(p["metadata"]["name"] for p in sample.fixed)
    assert (found.fixed_due, found.surplus) == ((), ())
    if sample.replica and not found.picks_pods:
        assert order(found) == [sorted(p["metadata"]["name"] for p in sample.replica(i)) for i in (1, 0)]
    assert all(t.metadata.namespace == "default" for t in found.templates)


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "trainingjob"])
def test_a_new_job_is_due_all_its_pods(name):
    found = only_job(SAMPLES[name].manifest)
    assert [r.due for r in found.replicas] == [tuple(range(len(found.templates)))] * 2
    assert len(found.fixed_due) == len(SAMPLES[name].fixed)


def test_a_work_queue_job_loses_its_least_advanced_pods_first_whatever_they_cost():
    manifest = job("w", 10, max=10, indexed=False)
    states = {
        "unassigned": {"spec.nodeName": None, "status": {}},
        "pending": {"status": {"phase": "Pending"}},
        "unknown": {"status": {"phase": "Unknown"}},
        "unready": UNREADY,
        "just-ready": READY_LATER,
        "restarted": RESTARTED,
        "newer": {"metadata.creationTimestamp": LATER},
        "twin-a": {},
        "twin-b": {COST: "-9"},
    }
    pods = named(manifest, states)
    random.Random(0).shuffle(pods)
    assert order(only_job(manifest, *pods)) == [["due"], *([n] for n in list(states)[:-2]), ["twin-a", "twin-b"]]


def test_age_is_no_sure_guide_where_sidecars_may_have_restarted():
    sidecar = {"name": "proxy", "restartPolicy": "Always"}
    manifest = job("w", 2, max=4, indexed=False, initContainers=[sidecar])
    pods = named(manifest, {"newer": {"metadata.creationTimestamp": LATER}, "older": {}})
    assert order(only_job(manifest, *pods)) == [["newer", "older"]]


def test_a_deployment_goes_by_cost_then_crowding_and_never_surely_by_age():
    manifest = deployment("w", 9, max=9)
    states = {
        "crashing": UNREADY | RESTARTED,
        "unready": UNREADY,
        "cheap": {COST: "-1"},
        "crowded-a": {"spec.nodeName": "shared"},
        "crowded-b": {"spec.nodeName": "shared"},
        "new": READY_LATER,
        "old": {},
        "unparsed": {COST: "+5"},
        "dear": {COST: "5"},
    }
    assert order(only_job(manifest, *named(manifest, states))) == [
        ["crashing"],
        ["unready"],
        ["cheap"],
        ["crowded-a", "crowded-b"],
        ["new", "old", "unparsed"],
        ["dear"],
    ]


def test_indexes_count_as_numbers_from_the_first_ordinal():
    manifest = changed(statefulset("w", 3, max=4), {"spec.ordinals.start": 8})
    found = only_job(manifest, *workers(manifest, ["n1"] * 4))
    assert (order(found), names(found.surplus)) == ([["w-10"], ["w-9"], ["w-8"]], ["w-11"])


def test_a_statefulset_adopts_only_a_pod_that_is_named_as_its_own():
    manifest = statefulset("w", 2, max=4)
    first, orphan = (changed(p, {"metadata.ownerReferences": []}) for p in workers(manifest, ["n1"] * 2))
    found = only_job(manifest, first, changed(orphan, {"metadata.name": "debug-1"}))
    assert (order(found), found.surplus) == ([["due"], ["w-0"]], ())


def test_a_terminating_worker_is_due_again_and_a_duplicate_is_surplus():
    first, second = named(INDEXED, {"first": {}, "second": {"metadata.deletionTimestamp": CREATED}})
    found = only_job(INDEXED, first, second, changed(first, {"metadata.name": "a-copy", "status": {}}))
    assert (order(found), names(found.surplus)) == ([["due"], ["first"]], ["a-copy"])


def test_pods_without_an_index_or_of_a_kind_that_gives_no_order_all_tie():
    pods = [pod(name, "n1", owner=INDEXED) for name in "ab"]
    assert order(only_job(INDEXED, *pods)) == [["a", "b"]]
    worker = pod("a", "n1", labels={"example.com/run": "w", "example.com/role": "worker"})
    assert order(only_job(CUSTOM, worker)) == [["a", "due"]]


def test_pods_with_only_the_old_label_are_found():
    pods = [pod(f"w-{i}-x", "n1", labels={"job-name": "w"}) for i in range(2)]
    assert order(only_job(INDEXED, *pods)) == [["w-1-x"], ["w-0-x"]]


def test_the_pods_of_a_namesake_are_not_its_own():
    earlier = workers(changed(INDEXED, {"metadata.uid": "old"}), ["n1"])
    assert order(only_job(changed(INDEXED, {"metadata.uid": "new"}), *earlier)) == [["due"], ["due"]]
    canary = workers(deployment("w-canary", labels={"app": "w"}), ["n1"])
    assert order(only_job(DEPLOYMENT, *canary)) == [["due", "due"]]


def test_a_group_is_due_just_the_pods_that_it_lacks():
    sample = SAMPLES["leaderworkerset"]
    found = only_job(sample.manifest, *sample.replica(0)[1:], *sample.replica(1)[:2])
    assert [r.due for r in found.replicas] == [(2,), (0,)]
    leader, worker, other = found.templates
    assert worker is other and leader.spec != worker.spec


def test_a_fixed_part_that_has_succeeded_or_must_wait_is_not_due():
    assert only_job(changed(VOLCANO, {"status.taskStatusCount.ps.phase.Succeeded": 1})).fixed_due == ()
    assert only_job(changed(VOLCANO, {"spec.tasks.0.dependsOn": {"name": ["worker"]}})).fixed_due == ()


def test_the_next_pod_has_its_controllers_labels_and_no_index():
    manifest = changed(INDEXED, {"metadata.uid": "7"})
    (template,) = only_job(manifest, *workers(manifest, ["n1"])).templates
    assert template.metadata.labels == {
        prefix + key: value
        for prefix in ("", "batch.kubernetes.io/")
        for key, value in (("job-name", "w"), ("controller-uid", "7"))
    }
    (template,) = only_job(DEPLOYMENT, *workers(DEPLOYMENT, ["n1"])).templates
    assert template.metadata.labels == {"app": "w", "pod-template-hash": TEMPLATE_HASH}


def test_the_next_pod_has_what_was_injected_into_a_live_one():
    extra = pod_spec(cpu="3")["containers"][0]
    (live,) = workers(INDEXED, ["n1"])
    live["spec"]["containers"].append(extra | {"name": "proxy"})
    live["spec"] |= {
        "initContainers": [extra | {"name": "setup"}],
        "nodeSelector": {"pool": "a"},
        "tolerations": [
            {"key": key, "operator": "Exists"} for key in ("nvidia.com/gpu", "node.kubernetes.io/not-ready")
        ],
    }
    spec = only_job(INDEXED, live).templates[0].spec
    assert [c.name for c in spec.containers + spec.init_containers] == ["main", "proxy", "setup"]
    assert (spec.node_selector, [t.key for t in spec.tolerations]) == ({"pool": "a"}, ["nvidia.com/gpu"])


def test_the_gate_that_kueue_lifts_does_not_count():
    gates = [{"name": "kueue.x-k8s.io/elastic-job"}, {"name": "other"}]
    (template,) = only_job(job("w", max=2, schedulingGates=gates)).templates
    assert [gate.name for gate in template.spec.scheduling_gates] == ["other"]


def test_volcano_pods_take_their_scheduler_and_priority_from_the_job():
    spec = only_job(changed(VOLCANO, {"spec.schedulerName": None, "spec.priorityClassName": "low"})).templates[0].spec
    assert (spec.scheduler_name, spec.priority_class_name) == ("volcano", "low")


def written(objects, target, removes=()):
    patch = resize_patch(collect(objects, SETTINGS), SETTINGS, [(only_job(*objects).key, target, removes)], 0, {})
    return {op["path"]: op["value"] for op in json.loads(patch.body) if op["op"] == "add" and "spec" in op["path"]}


def test_a_role_spelled_in_lower_case_is_written_as_it_is_spelled():
    roles = {"worker": PYTORCH["spec"]["pytorchReplicaSpecs"]["Worker"]}
    manifest = changed(PYTORCH, {"spec.pytorchReplicaSpecs": roles})
    assert written([manifest], 3) == {"/spec/pytorchReplicaSpecs/worker/replicas": 3}


def test_ray_hosts_come_and_go_by_whole_replicas():
    manifest = changed(RAY, {f"{GROUP}.numOfHosts": 2})
    pods = [ray_pod(name, worker_group_replica_name=replica) for name, replica in zip("abc", "xyx", strict=True)]
    pods[1] = changed(pods[1], READY_LATER)
    assert order(only_job(manifest, *pods)) == [["b", "due"], ["a", "c"]]


@pytest.mark.parametrize("listed", [[], ["evicted"]])
@pytest.mark.parametrize(("target", "going"), [(1, ["evicted", "idle"]), (3, ["evicted"])])
def test_a_ray_resize_names_the_terminating_pods_that_the_operator_still_counts(listed, target, going):
    manifest = changed(RAY, {f"{GROUP}.scaleStrategy.workersToDelete": listed})
    evicted = changed(ray_pod("evicted"), {"metadata.deletionTimestamp": "2100-01-01T00:00:00Z"})
    writes = written([manifest, evicted, ray_pod("busy"), changed(ray_pod("idle"), UNREADY)], target)
    assert writes.get("/spec/workerGroupSpecs/1/scaleStrategy/workersToDelete", listed) == going


def test_a_ray_resize_names_every_pod_that_must_go_and_none_that_has_gone():
    to_delete = "/spec/workerGroupSpecs/1/scaleStrategy/workersToDelete"
    manifest = changed(RAY, {f"{GROUP}.scaleStrategy.workersToDelete": ["gone", "going"]})
    objects = [manifest, ray_pod("going"), ray_pod("busy"), changed(ray_pod("idle"), UNREADY)]
    found = only_job(*objects)
    assert (order(found), names(found.surplus), found.picks_pods) == ([["idle"], ["busy"]], ["going"], True)
    assert written(objects, 1, ["busy"])[to_delete] == ["busy", "going"]
    assert written(objects, 1)[to_delete] == ["going", "idle"]
    assert written(objects[:1], 3)[to_delete] == []


def test_a_job_whose_pods_lack_the_labels_of_its_kind_is_skipped_and_due_nothing():
    found = only_job(PYTORCH, pod("worker-0", "a", owner=PYTORCH))
    assert found.skip.code == "invalid"
    assert "worker-0 lacks the label training.kubeflow.org/" in found.skip.message
    assert not found.replicas
    assert not found.fixed_due


@pytest.mark.parametrize("newest", range(6))
def test_a_leader_is_not_charged_like_a_worker_whichever_pod_is_newest(newest):
    manifest, *pods = SAMPLES["leaderworkerset"].objects()
    pods[newest] = changed(pods[newest], {"metadata.creationTimestamp": "2025-01-01T00:00:01Z"})
    (planned,) = plan_of(node("n1", cpu="32", gpu=6), manifest, pods).jobs
    assert (planned.requests[GPU], planned.target) == (2, 3)


def test_a_waiting_head_or_master_is_listed_under_its_own_name():
    def waiting(*manifests):
        return {row.name: row.requests.get(GPU, 0) for row in plan_of(node("n1", gpu=2), *manifests).waiting}

    assert waiting(VOLCANO) == {"w:ps": 0, "w:worker": 1}
    ray = changed(RAY, {"spec.workerGroupSpecs.0.replicas": 0, "spec.workerGroupSpecs.0.minReplicas": 0})
    assert waiting(ray) == {"w:head": 0, "w:gpu": 1}
    head = changed(ray_pod("w-head-x", "headgroup"), {"spec.nodeName": None, "status": {"phase": "Pending"}})
    assert waiting(ray, head) == {"w-head-x": 0, "w:gpu": 1}
