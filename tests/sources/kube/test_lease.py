import pytest

from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.lease import Lease
from tests.support.controlplane import wait_until


@pytest.fixture
def contend():
    leases = []

    def start(kubeconfig, duration=2, namespace="default"):
        leases.append(lease := Lease(connect(kubeconfig, None), namespace, "autoscale", duration, lambda: None))
        lease.start()
        return lease

    yield start
    for lease in leases:
        lease.release()


def test_a_released_lease_passes_on_without_waiting_out_its_duration(live, contend):
    first = contend(live.kubeconfig, duration=3600)
    wait_until(lambda: first.held, "the first to lead")
    second = contend(live.kubeconfig)
    wait_until(lambda: second.holder == first.identity, "the second to see that")
    assert not second.held
    first.release()
    wait_until(lambda: second.held, "the second to lead")
    spec = live.get("Lease", "autoscale")["spec"]
    assert (first.held, spec["holderIdentity"], spec["leaseTransitions"]) == (False, second.identity, 1)


def test_a_leader_that_is_cut_off_stops_before_another_starts(live, proxy, contend):
    first = contend(proxy.kubeconfig)
    wait_until(lambda: first.held, "the first to lead")
    hang = proxy.hold("leases")
    second = contend(live.kubeconfig)
    wait_until(lambda: second.held, "the second to lead")
    assert not first.held
    hang.set()


def test_a_holder_whose_clock_is_far_behind_is_not_taken_for_dead(live, proxy, contend):
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 3600, "renewTime": "2001-01-01T00:00:00.000000Z"}
    live.create(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "autoscale"}, "spec": spec}
    )
    lease = contend(proxy.kubeconfig, duration=1)
    wait_until(lambda: proxy.count("list", "leases") > 10, "longer than its own duration")
    assert (lease.held, lease.holder, live.audit.writes()) == (False, "other", [])


def test_a_lease_that_cannot_be_used_says_why(live, contend):
    forbidden, nowhere = contend(live.kubeconfig_for()), contend(live.kubeconfig, namespace="typo")
    wait_until(lambda: forbidden.failure and nowhere.failure, "both to give up")
    assert "no permission to get leases.coordination.k8s.io in namespace default" in str(forbidden.failure)
    assert 'namespaces "typo" not found' in str(nowhere.failure)
