from autoscaler.cluster import Cluster
from autoscaler.control.pending_pods import PendingPodExpectations
from autoscaler.dryrun import plan_jobs
from autoscaler.model.settings import Settings
from autoscaler.model.times import parse_time
from autoscaler.model.timing import Timing
from autoscaler.simulation.simulated_cluster import SimulatedCluster
from autoscaler.sources.decode import collect
from tests.support.builders import CREATED, node, pod

DAY = 86_400
BACKEND = SimulatedCluster(Cluster())


def ends(expectations, pods, age):
    """For how much longer so many alike pods are expected, at this age."""
    cluster = collect([node("a", 64), *(pod(f"p{i}") for i in range(pods))], Settings())
    now = parse_time(CREATED) + age
    expected = expectations.expected(plan_jobs(cluster, [], Settings(), now).pending, now)
    return [end - now for end in expectations.deadlines()[: len(expected)]]


def test_a_pod_is_expected_for_the_bind_timeout():
    expectations = PendingPodExpectations(BACKEND, Timing())
    assert [ends(expectations, 1, age) for age in (0, 100, 120)] == [[120], [20], []]


def test_a_pod_that_was_waiting_before_the_start_is_not_waited_for_anew():
    assert [ends(PendingPodExpectations(BACKEND, Timing()), 1, age) for age in (-30, 30, DAY)] == [
        [120],
        [90],
        [15],
    ]


def test_an_old_pod_that_gets_room_while_we_watch_has_the_whole_timeout():
    expectations = PendingPodExpectations(BACKEND, Timing())
    assert [ends(expectations, pods, DAY) for pods in (0, 1)] == [[], [120]]


def test_pods_that_bind_renew_the_wait_and_pods_that_pile_up_do_not():
    expectations = PendingPodExpectations(BACKEND, Timing())
    steps = [(3, 0), (2, 100), (3, 200), (4, 300)]
    assert [ends(expectations, pods, age) for pods, age in steps] == [[120], [120], [20], []]
