"""The real scheduler and controllers as the judges of devices."""

from tests.control.conftest import clock, make_loop, run
from tests.control.running import given, resizes, size, unbound
from tests.fit import differential
from tests.fit.devices.cases import DeviceCase
from tests.support.builders import job, node, pod, quota
from tests.support.dra import DRIVER, claim_template, claims, device_class, exactly, gpus, resource_slice

__all__ = ["clock", "make_loop", "run"]


def bound(live):
    return sum("nodeName" in found["spec"] for found in live.list("Pod"))


def test_the_scheduler_allocates_the_claims_of_every_promised_worker(control_plane):
    results = differential.run(control_plane, range(25), DeviceCase)
    assert [str(result) for result in results if result.bound < result.promised] == []
    assert sum(result.bound > result.promised for result in results) <= 2
    assert sum(result.promised > 1 for result in results) > 10


def test_a_pod_binds_after_one_shrink_though_the_device_comes_free_after_its_worker(live, run):
    slices = [resource_slice(name, gpus(2)) for name in "ab"]
    given(live, node("a"), node("b"), device_class(), *slices, claim_template("t"), job("bert", max=8, **claims("t")))
    running = run()
    running.until(lambda: bound(live) == 4, "the job to fill the devices")

    (last,) = live.list("Pod", labels="batch.kubernetes.io/job-completion-index=3")
    name = last["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    allocation = live.get("ResourceClaim", name)["status"]["allocation"]
    live.kubelet.hold(last["metadata"]["name"])
    live.create(pod("web", **claims("t")))
    running.until(lambda: size(live, "bert") == 3, "the shrink")
    running.until(lambda: running.loop.informer.cluster.terminating, "the worker to terminate")
    live.wait_until(lambda: "finalizers" not in live.get("Pod", last["metadata"]["name"])["metadata"], "its Job")
    with live.servers.paused("kube-controller-manager"):
        live.kubelet.release(last["metadata"]["name"])
        running.until(lambda: not running.loop.informer.cluster.terminating, "the worker to go")
        running.rounds()
        assert live.get("ResourceClaim", name)["status"]["allocation"] == allocation
        assert [line.reason for line in running.loop.reconciler.plan.waiting] == ["terminating-pods"]
    running.until(lambda: "nodeName" in live.get("Pod", "web")["spec"], "the pod to bind")
    running.rounds()
    assert (resizes(live), unbound(live)) == ([("bert", 4), ("bert", 3)], [])


def test_jobs_whose_selectors_overlap_grow_with_no_worker_left_pending(live, run):
    large = exactly(1, f"device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('40Gi'))")
    devices = resource_slice("a", gpus(3) + gpus(3, 3, memory="40Gi"))
    given(live, node("a"), device_class(), devices, claim_template("any"), claim_template("large", large))
    given(live, job("picky", max=2, **claims("large")), job("any", max=8, **claims("any")))
    running = run()
    running.until(lambda: bound(live) == 6, "the jobs to fill the devices")
    running.rounds()
    assert unbound(live) == []


def test_growth_stops_where_a_quota_would_refuse_the_claim(live, run):
    given(live, node("a"), device_class(), resource_slice("a", gpus(8)), claim_template("t", exactly(2)))
    given(live, quota("team", {f"{DRIVER}.deviceclass.resource.k8s.io/devices": 7}), job("bert", max=8, **claims("t")))
    running = run()
    running.until(lambda: bound(live) == 3, "the growth")
    running.until_reason("bert", "quota")
    assert (resizes(live), unbound(live)) == ([("bert", 3)], [])
