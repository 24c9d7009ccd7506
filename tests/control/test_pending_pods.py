import pytest
from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.control.pending_pods import PendingPodExpectations
from autoscaler.control.statuses import Statuses
from autoscaler.dryrun import plan_jobs
from autoscaler.model.settings import Settings
from autoscaler.model.times import parse_time
from autoscaler.model.timing import Timing
from autoscaler.simulation.simulated_cluster import SimulatedCluster
from autoscaler.sources.decode import collect
from tests.control.tenants import Tenants
from tests.planning.world import NOW
from tests.support.builders import CREATED, job, node, pod

DAY = 86_400
BACKEND = SimulatedCluster(Cluster())


def fresh():
    return PendingPodExpectations(BACKEND, Statuses(BACKEND, Timing()), Timing())


def ends(expectations, pods, age):
    """For how much longer so many alike pods are expected, at this age."""
    cluster = collect([node("a", 64), *(pod(f"p{i}") for i in range(pods))], Settings())
    now = parse_time(CREATED) + age
    expected = expectations.expected(plan_jobs(cluster, [], Settings(), now).pending, now)
    return [end - now for end in expectations.deadlines()[: len(expected)]]


def test_a_pod_is_expected_for_the_bind_timeout():
    expectations = fresh()
    assert [ends(expectations, 1, age) for age in (0, 100, 120)] == [[120], [20], []]


def test_a_pod_that_was_waiting_before_the_start_is_not_waited_for_anew():
    assert [ends(fresh(), 1, age) for age in (-30, 30, DAY)] == [
        [120],
        [90],
        [15],
    ]


def test_an_old_pod_that_gets_room_while_we_watch_has_the_whole_timeout():
    expectations = fresh()
    assert [ends(expectations, pods, DAY) for pods in (0, 1)] == [[], [120]]


def test_pods_that_bind_renew_the_wait_and_pods_that_pile_up_do_not():
    expectations = fresh()
    steps = [(3, 0), (2, 100), (3, 200), (4, 300)]
    assert [ends(expectations, pods, age) for pods, age in steps] == [[120], [120], [20], []]


def beside_a_trainer(size=2):
    world = Tenants([node("a", 64, "512Gi", 16)], Settings())
    world.create(job("train", size, 1, 16, gpu=1), ["a"] * size)
    return world


def test_room_is_kept_for_the_refused_pods_of_a_job_for_the_bind_timeout_and_then_it_is_told():
    world = beside_a_trainer()
    world.refused = {"ghost"}
    world.create(job("ghost", 14, 14, 14, gpu=1, namespace="b"))
    assert (world.run(119).size("train"), world.run(1).size("train")) == (2, 16)
    assert next((about.name, reason) for about, reason, _ in world.events) == ("ghost", "DidNotBind")
    assert world.run(DAY).resizes["train"] == [(NOW + 120, 16)]
    world.refused = set()
    assert (world.run(60).size("train"), world.gpus("b")) == (2, 14)


def unbound_pods(world):
    for name in ("one", "two"):
        key = world.create(pod(name, gpu=7, namespace="b"))
        absent = world._decoded(pod(name, gpu=7, namespace="b", schedulerName="absent")).shape
        world.cluster.add(replace(world.cluster.pod(*key), shape=absent, seen_by_scheduler=True))


def unmade_pods(world):
    world.refused = {"ghost"}
    world.create(job("ghost", 15, 15, 15, gpu=1, namespace="b"), ["a"])


@pytest.mark.parametrize(("given", "size"), [(unbound_pods, 16), (unmade_pods, 15)])
def test_plan_and_a_new_leader_know_the_pods_that_were_given_up_on(given, size):
    world = Tenants([node("a", 64, "512Gi", 16)], Settings())
    world.create(job("train", 1, 1, 16, gpu=1), ["a"])
    given(world)
    assert world.run(900).size("train") == size
    ours, resizes = world.reconciler.plan, list(world.resizes["train"])
    fresh = plan_jobs(world.cluster, world.jobs(), world.settings, world.time).plan
    assert (fresh.jobs, fresh.waiting) == (ours.jobs, ours.waiting)
    world.lead()
    assert world.run(900).resizes["train"] == resizes
    assert world.reconciler.plan.waiting == ours.waiting


def test_a_job_whose_pods_are_made_at_last_is_no_longer_marked():
    world = beside_a_trainer(1)
    unmade_pods(world)
    assert [ghost.status.ignored_until for ghost in world.run(900).jobs() if ghost.key.name == "ghost"] == [NOW + 3720]
    world.refused = set()
    assert not any(each.status.ignored_until for each in world.run(60).jobs())


@pytest.mark.parametrize(("text", "status"), [("2199-01-01", "unplaceable"), (CREATED, "fits"), ("x", "fits")])
def test_only_a_time_to_come_has_a_pod_ignored(text, status):
    waiting = pod("p")
    waiting["metadata"]["annotations"] = {"autoscale/ignored-until": text}
    cluster = collect([node("a", 64), waiting], Settings())
    assert [row.status for row in plan_jobs(cluster, [], Settings(), NOW).plan.waiting] == [status]


@pytest.mark.parametrize("alike", [True, False])
def test_pods_that_are_made_afresh_carry_on_the_wait_of_those_before_them(alike):
    world = beside_a_trainer()
    for turn in range(5):
        fields = {"cpu": 1 + turn * (not alike), "gpu": 14, "namespace": "b", "schedulerName": "absent"}
        key = world.create(pod("claim", **fields))
        world.run(100).delete_pod(key)
    assert world.resizes["train"] == [(NOW + 300, 16)]
    world.create(pod("notebook", gpu=1, namespace="b"))
    assert world.run(60).gpus("b") == 1


def test_a_growth_that_was_taken_back_is_not_tried_again_at_the_cost_of_others():
    world = beside_a_trainer(15)
    world.create(job("broken", 1, 1, 16, gpu=1, namespace="b"), ["a"])
    world.refused = {"broken"}
    assert [size for _, size in world.run(3600).resizes["train"]] == [8, 15]


def test_pods_that_keep_ending_on_one_node_are_waited_for_only_so_long():
    world = beside_a_trainer(14)
    world.create(job("poor", 1, 1, 16, gpu=1, namespace="b"), ["a"])
    for _ in range(14):
        key = world.create(pod("churn", "a", gpu=1, namespace="c"))
        world.delete_pod(key, grace=50)
        world.run(49.9)
        world.remove_pods("c")
    assert world.resizes["train"][0] == (NOW + 600, 8)
