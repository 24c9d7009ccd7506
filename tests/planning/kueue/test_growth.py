"""A job in Kueue grows only by what its queue would admit now."""

import pytest

from tests.explain.cases import explained, gains
from tests.planning.kueue.cases import NODE, RECLAIMS, planned, train
from tests.planning.world import entry, plan_of, running, targets
from tests.support import kueue
from tests.support.builders import GPU, deployment, job, node


@pytest.mark.parametrize("policy", ["fair", "throughput"])
@pytest.mark.parametrize(
    ("quota", "target", "words"),
    [({}, 6, "uses 6 of its 6 nvidia.com/gpu"), ({"cpu": "4"}, 4, "4 cpu"), ({"pods": "3"}, 3, "3 pods")],
)
def test_it_fills_the_quota_that_runs_out_first(policy, quota, target, words):
    manifest, workload, *pods = train(2)
    workload = kueue.admit(workload, pods="pods" in quota)
    (found,) = planned(kueue.queue("q", 6, **quota), manifest, workload, pods, policy=policy).jobs
    assert (found.target, found.reason, found.queue, found.warnings) == (target, "kueue-quota", "q", [])
    assert words in found.message


def test_jobs_share_a_quota_with_each_other_and_with_fixed_ones():
    plan = planned(kueue.queue("q", 11), train(1), train(1, "other"), kueue.running("fixed", "q", ["a"] * 3))
    assert targets(plan) == {"train": 4, "other": 4}
    assert [(q.before, q.after, q.free) for q in plan.queues[0].quotas if q.resource == GPU] == [(5, 11, 0)]


def test_a_full_quota_is_rebalanced_but_not_twice():
    assert targets(planned(kueue.queue("q", 8), train(7), train(1, "late"))) == {"train": 4, "late": 4}
    shrunk, rich = train(4), train(8, "rich")
    shrunk[1] = train(7)[1]  # Kueue has yet to see the shrink.
    after = planned(kueue.queue("q", 16), node("b", gpu=8), shrunk, rich, train(1, "late"))
    assert targets(after) == {"train": 4, "rich": 8, "late": 1}


def test_no_rebalancing_frees_quota_that_a_queued_job_would_take():
    queued = kueue.waiting("low", "q", 1, priority=-1)
    assert targets(planned(kueue.queue("q", 8), train(7), train(1, "late"), queued)) == {"train": 7, "late": 1}


def test_it_grows_only_on_the_nodes_of_its_flavor():
    nodes = node("a", gpu=4, labels={"pool": "a"}), node("b", gpu=8, labels={"pool": "b"})
    flavors = [kueue.flavor(pool, nodeLabels={"pool": pool}) for pool in "ab"]
    (found,) = plan_of(*nodes, flavors, kueue.queue("q", {"b": 8, "a": 8}), train(2, flavor="a")).jobs
    assert (found.target, found.reason, found.placements) == (4, "no-node-fits", {"a": 2})


@pytest.mark.parametrize(
    ("own", "lender", "rules", "borrowing", "target"),
    [
        (4, 5, {}, "safe", 9),
        ((4, 2, None), 5, {}, "safe", 6),
        (4, (5, None, 1), {}, "safe", 5),
        (4, 5, {}, "never", 4),
        (4, 5, RECLAIMS, "safe", 4),
        (4, 5, RECLAIMS, "always", 9),
    ],
)
def test_it_borrows_within_limits_and_not_where_it_could_be_evicted(own, lender, rules, borrowing, target):
    queues = kueue.queue("q", own, cohortName="lab") + kueue.queue("lender", lender, cohortName="lab", **rules)
    (found,) = planned(queues, train(2), kueue_borrowing=borrowing).jobs
    assert (found.target, found.reason) == (target, "kueue-quota")
    assert ("could then evict" in found.message) == (bool(rules) and borrowing == "safe")


@pytest.mark.parametrize(
    ("queue", "words"),
    [
        (kueue.queue("q", 6, stopPolicy="Hold"), "is stopped"),
        ([kueue.cluster_queue("q", 6), kueue.local_queue("q", stopPolicy="Hold")], "LocalQueue default/q is stopped"),
        ([kueue.cluster_queue("q", 6)], "LocalQueue default/q was not found"),
        (kueue.queue("q", 6, pods="9"), "admitted before"),
        (kueue.queue("q", {"any": 6, "gone": 1}), "ResourceFlavor gone was not found"),
        (kueue.queue("q", 6, admissionChecksStrategy={"admissionChecks": [{"name": "c"}]}), "admission check c"),
        ([*kueue.queue("q", 6), kueue.flavor(topologyName="racks")], "topology"),
        ([*kueue.queue("q", 6, cohortName="x"), kueue.cohort("x", parentName="x")], "cycle"),
        (kueue.queue("q", 6, queueingStrategy="StrictFIFO") + kueue.waiting("huge", "q", 9), "behind default/huge"),
    ],
)
def test_it_holds_when_admission_is_not_sure_and_a_job_outside_grows(queue, words):
    plan = planned(queue, train(2), running(job("outside", 1, max=3, gpu=1), ["a"]))
    assert (targets(plan), entry(plan, "train").reason) == ({"train": 2, "outside": 3}, "kueue-quota")
    assert words in entry(plan, "train").message


def test_a_growth_that_kueue_has_yet_to_admit_is_charged_and_not_added_to():
    grown = train(4)
    grown[1] = train(2)[1]
    assert targets(planned(kueue.queue("q", 7), grown, train(1, "other"))) == {"train": 4, "other": 3}


@pytest.mark.parametrize("on_template_only", [False, True])
def test_a_deployment_is_admitted_pod_by_pod(on_template_only):
    manifest, *pods = running(deployment("serve", 2, 1, 12, gpu=1, labels={kueue.QUEUE_NAME: "q"}), ["a"] * 2)
    workloads = []
    for pod in pods:
        pod["metadata"]["labels"][kueue.QUEUE_NAME] = "q"
        workloads.append(kueue.admit(kueue.workload(pod | {"spec": manifest["spec"]}, 1)))
    if on_template_only:
        del manifest["metadata"]["labels"]
    (found,) = planned(kueue.queue("q", 5), manifest, pods, workloads).jobs
    assert (found.target, found.reason) == (5, "kueue-quota")


def test_a_label_means_nothing_in_a_cluster_without_kueue():
    (found,) = plan_of(NODE, running(deployment("serve", 1, 1, 3, labels={kueue.QUEUE_NAME: "q"}), ["a"])).jobs
    assert found.target == 3
    assert ["Kueue's quota" in warning for warning in found.warnings] == [True]


def test_explain_names_the_queue_and_what_would_help():
    queues = kueue.queue("q", 4, cohortName="lab") + kueue.queue("lender", 5, cohortName="lab", **RECLAIMS)
    answer = explained(NODE, kueue.flavor(), queues, train(4), name="train")
    assert (answer.queue.name, [obstacle.reason for obstacle in answer.obstacles]) == ("q", ["kueue-quota"])
    assert gains(answer) == [
        ("set kueue_borrowing: always, which risks its eviction where a lender reclaims its quota", 5),
        ("raise nvidia.com/gpu in flavor any from 4 to 5 in ClusterQueue q", 1),
        ("raise nvidia.com/gpu in flavor any from 4 to 12 in ClusterQueue q", 8),
    ]


@pytest.mark.parametrize(
    ("lent", "size", "step", "said"),
    [
        (0, 6, 1, "6 of its 6 {}; one more worker needs 1, and none is left"),
        (0, 8, 1, "8 {}, 2 over its quota of 6; one more worker needs 1, and none is left"),
        (4, 10, 1, "10 {}: its quota is 6, and it borrows 4; one more worker needs 1, and none is left {}"),
        (3, 8, 2, "8 {}: its quota is 6, and it borrows 2; 2 more workers need 2, and only 1 is left {}"),
    ],
)
def test_a_hold_says_what_is_borrowed_what_is_needed_and_what_is_left(lent, size, step, said):
    queues = kueue.queue("q", 6)
    if lent:
        queues = kueue.queue("q", 6, cohortName="lab") + kueue.queue("lender", lent, cohortName="lab")
    manifest, *rest = train(size)
    manifest["metadata"]["annotations"]["autoscale/step"] = str(step)
    (found,) = planned(queues, manifest, rest).jobs
    assert found.message == "ClusterQueue q uses " + said.format(f"{GPU} in flavor any", "for this queue in cohort lab")


@pytest.mark.parametrize(("when", "target"), [("TryNextFlavor", 4), ("MayStopSearch", 1)])
def test_no_pod_is_added_that_kueue_might_preempt_for_in_another_flavor(when, target):
    manifest, worker = running(deployment("serve", 1, 1, 4, gpu=1, labels={kueue.QUEUE_NAME: "q"}), ["a"])
    worker["metadata"]["labels"][kueue.QUEUE_NAME] = "q"
    workload = kueue.admit(kueue.workload(worker | {"spec": manifest["spec"]}, 1))
    rules = {"preemption": {"withinClusterQueue": "LowerPriority"}, "flavorFungibility": {"whenCanPreempt": when}}
    queue = kueue.queue("q", {"first": 1, "any": 4}, **rules)
    low = kueue.running("low", "q", ["a"], "first", priority=-1)
    assert targets(planned(kueue.flavor("first"), queue, low, manifest, worker, workload)) == {"serve": target}
