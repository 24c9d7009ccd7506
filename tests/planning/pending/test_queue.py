"""Room for waiting pods, and who gives way."""

from unittest.mock import Mock

import pytest

from autoscaler import dryrun
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_time
from autoscaler.planning.reclaim import reclaimer
from autoscaler.sources.decode import collect
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import GPU, deployment, job, node, pod, priority_class, quota, workers

HIGH = {"priorityClassName": "high", "priority": 10}
HOSTNAME = "kubernetes.io/hostname"


def gpu_nodes(names, gpu=4, **fields):
    return [node(name, cpu="64", memory="256Gi", gpu=gpu, **fields) for name in names]


def full(name, nodes, min=1, gpu=1, make=job, **fields):
    """A job at its maximum, so that only a waiting pod can change it."""
    return running(make(name, len(nodes), min, len(nodes), gpu=gpu, **fields), list(nodes))


def outcomes(plan):
    return [(line.name, line.count, line.status, line.reason) for line in plan.waiting]


def test_a_pod_that_fits_has_its_room_reserved_before_growth_and_counts_as_load():
    plan = plan_of(gpu_nodes("a"), pod("web", gpu=2), running(job("bert", 1, max=4, gpu=1), ["a"]))
    assert (targets(plan), outcomes(plan)) == ({"bert": 2}, [("web", 1, "fits", "fits")])
    assert (plan.load[GPU].before, plan.load[GPU].after) == (0.25, 1.0)


def test_workers_that_a_job_is_due_are_reserved_too():
    plan = plan_of(gpu_nodes("a"), job("due", 3, 3, 3, gpu=1), running(job("bert", 1, max=4, gpu=1), ["a"]))
    assert (targets(plan), outcomes(plan)) == ({"bert": 1, "due": 3}, [("due", 3, "fits", "fits")])


def test_room_is_made_on_one_node_and_not_in_a_total():
    manifests = full("bert", "abababab")
    plan = plan_of(gpu_nodes("ab"), manifests, pod("web", gpu=2))
    (bert,), (web,) = plan.jobs, plan.waiting
    assert (bert.target, bert.reason, bert.gives_way_to) == (5, "make-room", ["default/web"])
    assert bert.removes == [p["metadata"]["name"] for p in manifests[-3:]]
    assert (web.status, web.placements, web.helped_by) == ("helped", {"b": 1}, ["default/bert"])


def test_it_may_take_several_jobs_to_clear_a_node():
    plan = plan_of(gpu_nodes("ab"), full("x", "bbaa"), full("y", "bbaa"), pod("web", gpu=4))
    assert targets(plan) == {"x": 2, "y": 2}


def test_a_lower_priority_gives_way_first_however_much_it_loses():
    plan = plan_of(gpu_nodes("ab"), full("low", "aaaa"), full("mid", "bb", gpu=2, **HIGH), pod("web", gpu=2, **HIGH))
    assert targets(plan) == {"low": 2, "mid": 2}


def test_the_fewest_gpus_are_restarted_and_then_the_fewest_workers_taken():
    jobs = full("x", "cb"), full("y", "cb"), full("z", "caacbb"), full("small", "aa")
    assert targets(plan_of(gpu_nodes("abc"), *jobs, pod("web", gpu=2))) == {"x": 1, "y": 1, "z": 6, "small": 2}
    jobs = full("x", "abab"), full("y", "aabb")
    assert targets(plan_of(gpu_nodes("ab"), *jobs, pod("web", gpu=2))) == {"x": 4, "y": 2}


def test_among_equals_the_most_fulfilled_gives_way():
    poor = running(job("poor", 4, 1, 5, gpu=1), ["a"] * 4)
    assert targets(plan_of(gpu_nodes("ab"), poor, full("rich", "bbbb"), pod("web", gpu=1))) == {"poor": 4, "rich": 3}


def test_a_job_that_restarts_anyway_gives_way_again():
    plan = plan_of(gpu_nodes("ab"), full("x", "aaaa"), full("y", "bbbb"), pod("web", gpu=1), pod("api", cpu="2", gpu=1))
    assert sorted(targets(plan).values()) == [2, 4]


def test_a_shrink_keeps_to_the_step_and_ignores_the_cooldown():
    marks = {"autoscale/step": "2", "autoscale/last-resize": format_time(NOW)}
    assert targets(plan_of(gpu_nodes("a"), full("bert", "aaaa", 2, annotations=marks), pod("web", gpu=1))) == {
        "bert": 2
    }


@pytest.mark.parametrize(
    ("waiting", "bert", "reason"),
    [
        (pod("web", gpu=5), {}, "no-node-fits"),
        (pod("web", gpu=3), {"min": 2}, "no-node-fits"),
        (pod("web", gpu=1), HIGH, "no-node-fits"),
        (pod("web", gpu=1), {"annotations": {"autoscale/paused": "true"}}, "no-node-fits"),
        (pod("web", gpu=1, nodeSelector={"pool": "none"}), {}, "no-node-fits"),
        (pod("web", gpu=1, schedulingGates=[{"name": "example.com/wait"}]), {}, "gated"),
        (pod("web", gpu=1, resourceClaims=[{"name": "fabric"}]), {}, "cannot-judge"),
    ],
    ids=["too large", "minimum", "priority", "paused", "no such node", "gated", "DRA"],
)
def test_nothing_shrinks_for_a_pod_that_it_would_not_help(waiting, bert, reason):
    plan = plan_of(priority_class("high", 10), gpu_nodes("a"), full("bert", "aaaa", **bert), waiting)
    assert (targets(plan), outcomes(plan)) == ({"bert": 4}, [("web", 1, "unplaceable", reason)])


def test_a_pod_that_cannot_be_judged_keeps_the_room_that_is_there():
    web = pod("web", gpu=2, resourceClaims=[{"name": "fabric"}])
    plan = plan_of(gpu_nodes("a"), web, running(job("bert", 1, max=4, gpu=1), ["a"]))
    assert (targets(plan), outcomes(plan)) == ({"bert": 2}, [("web", 1, "fits", "cannot-judge")])


def test_a_pod_that_can_never_fit_reserves_nothing():
    plan = plan_of(gpu_nodes("a"), pod("web", gpu=5), running(job("bert", 1, max=4, gpu=1), ["a"]))
    assert targets(plan) == {"bert": 4}


@pytest.mark.parametrize("stage", ["not yet deleted", "terminating", "half gone", "gone"])
def test_one_need_causes_one_shrink_and_its_room_is_not_handed_back(stage):
    bert = job("bert", 2, 1, 4, gpu=1)
    pods = workers(bert, "aaaa")[: {"half gone": 3, "gone": 2}.get(stage, 4)]
    for surplus in pods[2:] if stage != "not yet deleted" else []:
        surplus["metadata"]["deletionTimestamp"] = format_time(NOW)
    plan = plan_of(gpu_nodes("ab"), bert, pods, full("other", "bbbb"), pod("web", gpu=2), min_gain=10)
    assert targets(plan) == {"bert": 2, "other": 4}
    assert plan.waiting[0].reason == ("fits" if stage == "gone" else "terminating-pods")


def test_a_nominated_pod_keeps_its_node_and_shrinks_nothing():
    web = pod("web", gpu=2)
    web["status"]["nominatedNodeName"] = "a"
    victim = pod("victim", "a", gpu=1, terminating=True)
    plan = plan_of(gpu_nodes("a"), victim, web, running(job("bert", 2, max=4, gpu=1), "aa"))
    assert (targets(plan), outcomes(plan)) == ({"bert": 2}, [("web", 1, "fits", "nominated")])


@pytest.mark.parametrize(("minimum", "bert", "status"), [(3, 1, "helped"), (4, 4, "unplaceable")])
def test_a_new_jobs_minimum_is_served_whole_or_not_at_all(minimum, bert, status):
    new = running(job("new", minimum, minimum, minimum, gpu=1), [None] * minimum)
    plan = plan_of(gpu_nodes("a"), full("bert", "aaaa"), new)
    assert targets(plan) == {"bert": bert, "new": minimum}
    assert [(line.count, line.status) for line in plan.waiting] == [(minimum, status)]


def test_a_new_jobs_minimum_gets_quota_back_from_its_neighbours():
    limit = quota("team", {f"requests.{GPU}": 4}, used={f"requests.{GPU}": 4})
    plan = plan_of(gpu_nodes("ab"), limit, full("bert", "aaaa"), job("new", 2, 2, 2, gpu=1))
    assert targets(plan) == {"bert": 2, "new": 2}


def test_room_freed_for_the_ceiling_goes_to_a_waiting_pod_before_any_growth():
    vip = full("vip", "aa", gpu=2, **HIGH)
    plan = plan_of(gpu_nodes("a"), vip, pod("web", gpu=1), ceiling={GPU: 0.75})
    assert (targets(plan), outcomes(plan)) == ({"vip": 1}, [("web", 1, "helped", "make-room")])
    assert (plan.jobs[0].reason, plan.jobs[0].gives_way_to) == ("max-load", [])


def test_ten_thousand_pods_that_are_alike_are_one_line():
    waiting = [pod(f"web-{i}", gpu=8, labels={"serial": str(i)}) for i in range(10_000)]
    assert outcomes(plan_of(gpu_nodes("a"), waiting)) == [("web-0", 10_000, "unplaceable", "no-node-fits")]


def test_a_pod_with_one_node_to_go_to_is_reserved_before_one_with_many():
    pinned = pod("pinned", gpu=1, nodeSelector={HOSTNAME: "a"})
    plan = plan_of(gpu_nodes("ab"), full("bert", "aaa"), pod("anywhere", gpu=1), pinned)
    assert (targets(plan), [line.status for line in plan.waiting]) == ({"bert": 3}, ["fits", "fits"])


class TestAnOrderThatIsNotKnown:
    """A Deployment whose pods are all alike may lose any of them."""

    @pytest.mark.parametrize(("gpu", "target"), [(1, 7), (2, 5), (3, 3), (4, 1)])
    def test_enough_go_that_some_node_is_sure_to_have_room(self, gpu, target):
        plan = plan_of(gpu_nodes("ab"), full("bert", "aaaabbbb", make=deployment), pod("web", gpu=gpu))
        assert (plan.jobs[0].target, plan.jobs[0].removes) == (target, [])

    def test_enough_go_that_one_given_node_is_sure_to_have_room(self):
        pinned = pod("web", gpu=1, nodeSelector={HOSTNAME: "a"})
        assert targets(plan_of(gpu_nodes("ab"), full("bert", "aaaabbbb", make=deployment), pinned)) == {"bert": 3}

    def test_nothing_shrinks_on_a_hope(self):
        plan = plan_of(gpu_nodes("ab"), full("bert", "aaaabbbb", min=6, make=deployment), pod("web", gpu=2))
        assert (targets(plan), plan.waiting[0].status) == ({"bert": 8}, "unplaceable")

    @pytest.mark.parametrize(("nodes", "target"), [("aabb", 1), ("aaaa", 3)])
    def test_growth_uses_only_the_room_that_is_sure_to_be_freed(self, nodes, target):
        cluster = [node(name, cpu="64", gpu=nodes.count(name)) for name in set(nodes)], node("home", gpu=1)
        over = running(deployment("over", 4, 2, 2, gpu=1), nodes)
        plan = plan_of(*cluster, over, running(job("bert", 1, max=8, gpu=1), ["home"]))
        assert targets(plan) == {"over": 2, "bert": target}


class TestARuleInTheWay:
    @pytest.mark.parametrize("make", [job, deployment])
    def test_a_worker_gives_up_its_host_port(self, make):
        containers = [{"name": "main", "ports": [{"containerPort": 80, "hostPort": 80}]}]
        bert = full("bert", "abc", make=make, containers=containers)
        assert targets(plan_of(gpu_nodes("abc"), bert, pod("web", containers=containers))) == {"bert": 2}

    def test_workers_leave_a_whole_zone_for_an_anti_affinity(self):
        term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"noisy": "yes"}}}
        web = pod("web", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
        nodes = gpu_nodes("ab", labels={"zone": "1"}) + gpu_nodes("cd", labels={"zone": "2"})
        plan = plan_of(nodes, full("bert", "abcbd", labels={"noisy": "yes"}), full("quiet", "cd"), web)
        assert targets(plan) == {"bert": 2, "quiet": 2}


class TestAJobsOwnWorkers:
    def test_those_that_cannot_be_placed_are_withdrawn_and_nobody_else_shrinks(self):
        plan = plan_of(gpu_nodes("a"), full("bert", ["a", "a", None, None]), full("other", "aa"))
        assert (targets(plan), entry(plan, "bert").reason) == ({"bert": 2, "other": 2}, "withdrawn")
        assert [line.above_minimum for line in plan.waiting] == [True]

    def test_the_minimum_is_never_withdrawn(self):
        assert targets(plan_of(gpu_nodes("a"), full("bert", [None] * 4, min=2, gpu=8))) == {"bert": 2}

    def test_a_gap_is_closed_with_the_room_of_a_higher_index(self):
        plan = plan_of(gpu_nodes("a"), full("bert", ["a", "a", None, "a", None, "a"]))
        assert targets(plan) == {"bert": 4}

    def test_running_workers_stay_if_their_room_would_be_no_use(self):
        nodes = node("a", gpu=1), node("b", gpu=2, cordoned=True)
        (bert,) = plan_of(*nodes, full("bert", ["a", None, "b", "b", None])).jobs
        assert bert.target == 4

    def test_gated_ones_stay_and_the_job_grows_no_further(self):
        manifests = running(job("bert", 2, max=4, gpu=1), ["a", None])
        manifests[2]["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/elastic-job"}]
        (bert,) = plan_of(gpu_nodes("a"), manifests).jobs
        assert (bert.target, bert.reason) == (2, "workers-pending")

    def test_no_more_are_added_while_the_scheduler_refuses_one_that_seems_to_fit(self):
        manifests = running(job("bert", 2, max=4, gpu=1), ["a", None])
        manifests[2]["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
        (bert,) = plan_of(gpu_nodes("a"), manifests).jobs
        assert (bert.target, bert.reason) == (2, "workers-pending")


@pytest.mark.parametrize(("indexed", "left"), [(True, 120), (False, 81)])
@pytest.mark.parametrize("gang", [False, True])
def test_many_like_pods_are_helped_without_a_search_for_each(indexed, left, gang, monkeypatch):
    searches = Mock(wraps=reclaimer.Search)
    monkeypatch.setattr(reclaimer, "Search", searches)
    names = [f"n{i}" for i in range(40)]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web"}
    waiting = job("web", 100, 100, 100, gpu=2) if gang else [pod(f"web-{i}", gpu=2, owner=owner) for i in range(100)]
    plan = plan_of(gpu_nodes(names, gpu=8), full("bert", sorted(names * 8), indexed=indexed), waiting)
    # In an unknown order, every node but one may be left with a GPU that is no use.
    assert entry(plan, "bert").target == left
    assert [(line.count, line.status) for line in plan.waiting] == [(100, "helped")]
    assert 0 < searches.call_count < 5


def test_many_like_pods_take_from_a_second_job_only_what_the_first_cannot_give():
    manifests = gpu_nodes("ab", gpu=40), full("x", "a" * 40, min=10), full("y", "b" * 40, **HIGH)
    plan = plan_of(*manifests, [pod(f"web-{i}", gpu=1, **HIGH) for i in range(50)])
    assert targets(plan) == {"x": 10, "y": 20}


@pytest.mark.parametrize(("value", "target"), [(100, 3), (-100, 4)])
def test_a_waiting_pod_may_have_its_priority_from_its_class_alone(value, target):
    classes = [priority_class("web", value), priority_class("training", value // 10)]
    bert, web = full("bert", "aaaa", priorityClassName="training"), pod("web", gpu=1, priorityClassName="web")
    plan = plan_of(classes, gpu_nodes("a"), bert, web)
    assert (targets(plan), plan.waiting[0].priority) == ({"bert": target}, value)


def test_with_no_classes_to_read_a_job_has_the_priority_of_workers_of_an_older_template():
    _, *pods = full("bert", "aaaa", make=deployment, **HIGH)
    bert = deployment("bert", 4, 1, 4, cpu="2", gpu=1, priorityClassName="high")
    assert targets(plan_of(gpu_nodes("a"), bert, pods, pod("web", gpu=1))) == {"bert": 4}


@pytest.mark.parametrize(("minimum", "sizes"), [(3, {"bert": 1, "new": 3}), (4, {"bert": 4, "new": 1})])
def test_a_job_made_smaller_than_its_minimum_gets_all_of_it_or_none(minimum, sizes):
    new = running(job("new", 1, minimum, 8, gpu=1), [None])
    assert targets(plan_of(gpu_nodes("a"), full("bert", "aaaa"), new)) == sizes


def test_room_that_a_job_above_its_maximum_has_yet_to_free_is_not_reported_as_free():
    plan = plan_of(gpu_nodes("a"), running(job("bert", 4, 1, 3, gpu=1), "aaaa"), pod("web", gpu=1))
    assert (targets(plan), outcomes(plan)) == ({"bert": 3}, [("web", 1, "helped", "make-room")])
    assert (plan.jobs[0].reason, plan.waiting[0].helped_by) == ("above-max", ["default/bert"])


@pytest.mark.parametrize(("minimum", "target"), [(1, 1), (2, 4)])
@pytest.mark.parametrize("placed", ["abbc", "bbac", "acbb", "babc"])
def test_a_minimum_has_room_whichever_tied_workers_go(placed, minimum, target):
    # Either worker on b makes room for one pod, but b has CPU for no second.
    nodes = [node("a", cpu="16", gpu=2), node("b", cpu="8", gpu=4), node("c", cpu="16", gpu=2)]
    bert = full("bert", placed, minimum, gpu=2, indexed=False)
    assert targets(plan_of(nodes, bert, job("new", 2, 2, 2, cpu="6", gpu=1)))["bert"] == target


@pytest.mark.parametrize("name", ["bert", "run-1"])
def test_hand_written_pods_have_their_index_in_their_name(name):
    bert = job(name, 8, 1, 8, gpu=1)
    pods = [pod(f"{name}-{i}", on, gpu=1, owner=bert) for i, on in enumerate("aaaabbbb")]
    (planned,) = plan_of(gpu_nodes("ab"), bert, pods, pod("web", gpu=2)).jobs
    assert planned.removes == [f"{name}-6", f"{name}-7"]


def test_a_pod_that_no_shrink_was_found_for_gets_what_a_later_shrink_leaves_over():
    # Nobody gives way for the pods that a paused job is due.
    due = job("due", 1, 1, 1, gpu=2, annotations={"autoscale/paused": "true"})
    bert = full("bert", "aaaa", annotations={"autoscale/sizes": "1,4"})
    plan = plan_of(gpu_nodes("a"), bert, due, pod("web", gpu=1))
    assert [(line.name, line.status) for line in plan.waiting] == [("due", "helped"), ("web", "helped")]


def test_a_minimum_that_takes_from_a_job_and_a_terminating_pod_overfills_no_node():
    new = running(job("new", 1, 3, 3, gpu=1), "a")
    plan = plan_of(gpu_nodes("a"), full("bert", "aa"), new, pod("last", "a", gpu=1, terminating=True))
    assert (targets(plan), plan.nodes[0].free_after[GPU]) == ({"bert": 1, "new": 3}, 0)


@pytest.mark.parametrize(("claim", "target", "reason"), [("data", 3, "make-room"), ("other", 4, "cannot-judge")])
def test_with_claims_unread_only_one_that_is_seen_to_work_is_worth_a_shrink(claim, target, reason):
    def mounts(name):
        return {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]}

    pods = [pod("reader", "a", **mounts("data")), pod("web", gpu=1, **mounts(claim))]
    cluster = collect([*gpu_nodes("a"), *full("bert", "aaaa"), *pods], Settings())
    cluster.unread = {"PersistentVolumeClaim": "not in the snapshot"}
    plan = dryrun.plan(cluster, Settings(), NOW)
    assert (targets(plan), plan.waiting[0].reason) == ({"bert": target}, reason)


def test_a_job_does_not_give_way_to_itself():
    manifest, _, second = running(job("odd", 2, 1, 8, gpu=4), ["a", "a"])
    (odd,) = plan_of(gpu_nodes("a"), manifest, second).jobs
    assert (odd.target, odd.reason, odd.gives_way_to) == (1, "make-room", [])
    assert odd.message == "gives way to a worker of its own minimum that has no node"
