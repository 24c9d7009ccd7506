"""A restart frees all of a job's room for a moment, so its new size must bind whichever pending pods come first."""

import json
import math

import pytest

from autoscaler.model.settings import Reserve, TeamSettings, TeamShare
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import GPU, GRACE_ENDS, job, node, pod, priority_class, quota
from tests.workloads.samples import PYTORCH, SAMPLES, changed, only_job

RESTART = {"autoscale/resize": "restart", "autoscale/restart-cost": "0s"}


def bert(nodes, low=2, high=8, name="bert", gpu=1, annotations=RESTART, **spec):
    return running(job(name, len(nodes), low, high, gpu=gpu, annotations=annotations, **spec), list(nodes))


def test_with_nobody_waiting_it_grows_as_any_job_does():
    found = entry(plan_of(node("a", cpu=64, gpu=8), bert("aa")), "bert")
    assert (found.target, found.resize) == (8, "restart")


def test_it_does_not_grow_while_a_pod_waits_that_would_fit_only_in_the_gap():
    found = entry(plan_of(node("a", cpu=64, gpu=8), bert("aa"), pod("whole", gpu=8)), "bert")
    assert (found.target, found.reason) == (2, "no-node-fits")
    assert "pending pods could take its room" in found.message


@pytest.mark.parametrize("spec", [{"gpu": 9}, {"gpu": 8, "nodeSelector": {"no": "such"}}, {"cpu": "100m"}])
def test_a_pod_that_cannot_take_a_place_of_its_holds_up_nothing(spec):
    assert targets(plan_of(node("a", cpu=64, gpu=8), bert("aa"), pod("other", **spec))) == {"bert": 8}


def test_it_gives_way_to_one_pod_but_not_while_a_second_would_take_the_rest():
    full = node("a", gpu=4), bert("aaaa", high=4), pod("first", gpu=2)
    assert targets(plan_of(*full)) == {"bert": 2}
    plan = plan_of(*full, pod("second", gpu=2))
    assert targets(plan) == {"bert": 4}
    assert all("not sure to start again" in row.message for row in plan.waiting)


def test_it_shrinks_as_far_as_the_scheduler_could_spread_the_pods():
    nodes = [node(name, gpu=2) for name in "abc"]
    waiting = pod("first", gpu=1), pod("second", gpu=1)
    assert targets(plan_of(nodes, bert("abc", 1, 3, gpu=2), *waiting)) == {"bert": 1}
    in_place = {"autoscale/resize": "in-place"}
    assert targets(plan_of(nodes, bert("abc", 1, 3, gpu=2, annotations=in_place), *waiting)) == {"bert": 2}


def test_two_jobs_give_way_together_to_pods_that_could_take_all_of_either():
    jobs = bert("aaaa", 2, 4), bert("bbbb", 2, 4, "gpt")
    waiting = [pod(f"new-{i}", gpu=1) for i in range(4)]
    assert targets(plan_of(node("a", gpu=4), node("b", gpu=4), *jobs, waiting)) == {"bert": 2, "gpt": 2}


def test_it_does_not_count_on_a_job_with_other_workers_that_would_have_to_restart_too():
    nodes, waiting = [node(name, gpu=8) for name in "ab"], [pod(f"new-{i}", gpu=1) for i in range(10)]
    small = bert("a" * 8, 2, 8)
    assert targets(plan_of(nodes, small, bert("bb", 1, 2, "gpt", gpu=4), waiting)) == {"bert": 8, "gpt": 2}
    in_place = bert("bb", 1, 2, "gpt", gpu=4, annotations={"autoscale/resize": "in-place"})
    assert targets(plan_of(nodes, small, in_place, waiting)) == {"bert": 2, "gpt": 1}


@pytest.mark.parametrize(("guaranteed", "size"), [(2, 2), (3, 4), (4, 4)])
def test_it_does_not_count_on_room_that_another_team_is_guaranteed(guaranteed, size):
    jobs = bert("aaaa", 2, 4), bert("bbbb", 2, 4, "gpt", namespace="other")
    waiting = [pod(f"new-{i}", gpu=1) for i in range(4)]
    teams = TeamSettings("", {"other": TeamShare(guaranteed={GPU: guaranteed})})
    assert targets(plan_of(node("a", gpu=4), node("b", gpu=4), *jobs, waiting, teams=teams))["bert"] == size


def test_workers_on_a_cordoned_node_would_not_come_back():
    cordoned = node("a", gpu=4, cordoned=True), bert("aaaa")
    assert targets(plan_of(*cordoned, node("b", gpu=3))) == {"bert": 4}
    assert targets(plan_of(*cordoned, node("b", gpu=6))) == {"bert": 6}


@pytest.mark.parametrize(("master_gpus", "size"), [(0, 3), (1, 2)])
def test_a_master_takes_a_place_only_if_it_needs_what_the_workers_do(master_gpus, size):
    bounds = {"autoscale/min-replicas": "1", "autoscale/max-replicas": "4", "autoscale/allow-unsafe": "true"}
    sample = SAMPLES["pytorchjob"]
    workers = [worker for i in range(4 - master_gpus) for worker in sample.replica(i)]
    labels = workers[0]["metadata"]["labels"] | {"training.kubeflow.org/replica-type": "master"}
    master = pod("w-master-0", "n1", gpu=master_gpus, labels=labels)
    roles = {
        "Master": {"replicas": 1, "template": {"spec": {"containers": master["spec"]["containers"]}}},
        "Worker": {"replicas": len(workers), "template": {"spec": {"containers": workers[0]["spec"]["containers"]}}},
    }
    manifest = changed(PYTORCH, {"spec": {"pytorchReplicaSpecs": roles}, "metadata.annotations": RESTART | bounds})
    assert targets(plan_of(node("n1", cpu=64, gpu=4), manifest, master, workers, pod("new", gpu=1))) == {"w": size}


def test_a_budget_must_let_all_its_pods_go():
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"job-name": "bert"}}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "pdb"}, "spec": spec}
    found = entry(plan_of(node("a", cpu=64, gpu=8), bert("aa"), budget), "bert")
    assert (found.target, found.reason) == (2, "disruption-budget")


def stopped(before, after, **changes):
    status = {"phase": "Stopping", "from": before, "to": after, "cause": "at-max", "since": NOW, "until": NOW + 600}
    manifest = job("bert", before, 2, 8, gpu=1, annotations=RESTART | {"autoscale/record": json.dumps([status])})
    return changed(manifest, {"spec.suspend": True, **changes})


def test_a_stopped_job_keeps_its_room_from_jobs_that_would_grow():
    other = running(job("gpt", 1, 1, 8, gpu=1), ["a"])
    plan = plan_of(node("a", cpu=64, gpu=8), stopped(2, 4), other)
    assert (targets(plan), entry(plan, "bert").phase) == ({"bert": 4, "gpt": 4}, "Stopping")


def test_a_stopped_job_that_has_lost_room_starts_at_what_is_left():
    found = entry(plan_of(node("a", cpu=64, gpu=8), stopped(2, 8), pod("took", "a", gpu=5)), "bert")
    assert (found.target, found.reason) == (3, "withdrawn")


def test_a_job_that_lost_its_floor_is_helped_before_a_larger_pod():
    donor = running(job("gpt", 4, 1, 4, gpu=1), ["a"] * 4)
    plan = plan_of(node("a", gpu=4), stopped(4, 2), donor, pod("large", gpu=3))
    assert {row.name: row.status for row in plan.waiting} == {"bert": "helped", "large": "unplaceable"}


def test_a_job_that_another_has_suspended_since_is_theirs():
    theirs = [{"manager": "kubectl", "fieldsV1": {"f:spec": {"f:suspend": {}}}}]
    found = entry(plan_of(node("a", cpu=64, gpu=8), stopped(2, 6, **{"metadata.managedFields": theirs})), "bert")
    assert (found.reason, found.target) == ("suspended", 2)


def test_it_is_not_stopped_while_another_jobs_pod_could_take_its_quota():
    cluster = node("a", cpu=64, gpu=16), quota("q", {f"requests.{GPU}": 4}), bert("aa")
    assert targets(plan_of(*cluster)) == {"bert": 4}
    found = entry(plan_of(*cluster, job("queued", 1, gpu=4)), "bert")
    assert (found.target, found.reason) == (2, "quota")
    assert targets(plan_of(*cluster, job("too-large", 1, gpu=5))) == {"bert": 4}


WHOLE_NODE = (Reserve(1, {GPU: 8}),)
TWO_NODES = node("a", 64, "64Gi", gpu=8), node("b", 64, "64Gi", gpu=8)


def test_it_frees_no_whole_node_for_a_reserve_or_a_growth():
    scattered, wide = bert("a" * 8 + "b" * 8, high=16), running(job("wide", 1, 1, 3, gpu=8), ["c"])
    assert targets(plan_of(*TWO_NODES, scattered, reserve=WHOLE_NODE)) == {"bert": 16}
    assert targets(plan_of(*TWO_NODES, node("c", gpu=8), scattered, wide)) == {"bert": 16, "wide": 1}
    assert targets(plan_of(*TWO_NODES, scattered, pod("whole", gpu=8))) == {"bert": 8}


def test_it_does_not_grow_where_its_old_pods_could_land_on_a_reserve():
    two = (Reserve(1, {GPU: 8}, nodes={"pool": "kept"}),)
    nodes = node("a", 64, gpu=4), *(node(name, 64, gpu=8, labels={"pool": "kept"}) for name in "bc")
    in_place = bert("aa", high=3, annotations={"autoscale/resize": "in-place"})
    assert targets(plan_of(*nodes, in_place, reserve=two)) == {"bert": 3}
    assert targets(plan_of(*nodes, bert("aa", high=3), reserve=two)) == {"bert": 2}


def test_a_stopped_job_says_so_even_at_its_maximum():
    assert "it is stopped for a restart" in entry(plan_of(node("a", cpu=64, gpu=8), stopped(2, 8)), "bert").message


def test_it_is_not_stopped_for_more_pods_than_admission_would_take_again():
    full = node("a", gpu=6), pod("new", gpu=2, namespace="other")
    assert targets(plan_of(*full, bert("a" * 6, high=6))) == {"bert": 4}
    assert targets(plan_of(*full, bert("a" * 6, high=6), quota("q", {f"requests.{GPU}": 3}))) == {"bert": 3}
    classes = [priority_class("other", 0)]
    assert targets(plan_of(*full, classes, bert("a" * 6, high=6, priorityClassName="deleted"))) == {"bert": 6}


def test_a_pod_that_has_ended_holds_up_the_start_until_it_has_gone():
    status = json.dumps([{"phase": "Stopping", "from": 2, "to": 4, "since": NOW, "until": NOW + 600}])
    manifest = changed(PYTORCH, {"spec.runPolicy.suspend": True, "metadata.annotations.autoscale/record": status})
    (old,) = SAMPLES["pytorchjob"].replica(0)
    owner = [{"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "w", "uid": "1", "controller": True}]
    ended = {"status.phase": "Failed", "metadata.deletionTimestamp": GRACE_ENDS, "metadata.ownerReferences": owner}
    assert (only_job(manifest).pods_stuck_at, only_job(manifest, changed(old, ended)).pods_stuck_at) == (None, math.inf)
