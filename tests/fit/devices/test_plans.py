"""Devices from DRA in whole plans."""

from fractions import Fraction

import msgspec
import pytest

from autoscaler import dryrun
from autoscaler.explain.explanation import explain
from autoscaler.model.plan import Gpus
from autoscaler.model.settings import MaxLoad, Settings
from autoscaler.sources.decode import collect
from autoscaler.sources.snapshot.encode import encode
from tests.support import builders
from tests.support.builders import GPU, job, pod, quota, workers
from tests.support.dra import (
    CHANNEL,
    CHANNELS,
    DRIVER,
    MIG,
    PCIE_ROOT,
    allocated,
    claim,
    claim_of,
    claim_template,
    claims,
    device,
    device_class,
    exactly,
    gpus,
    resource_slice,
)

WHOLE = f"{DRIVER}/gpu"
CLASSES = [device_class(), device_class(MIG, "mig"), device_class(CHANNEL, "channel", CHANNELS)]
LARGE = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('80Gi')) >= 0"
MIXED = gpus(2) + gpus(3, 2, memory="40Gi")
TAINTED = gpus(2) + gpus(2, 2, taints=[{"key": "ecc", "effect": "NoSchedule"}])
ROOTS = [device(f"gpu-{i}", attributes={PCIE_ROOT: f"pci{i // 3}"}) for i in range(6)]
SLICES = [device(f"mig-{i}", "mig", attributes={"profile": "1g.5gb" if i < 4 else "3g.20gb"}) for i in range(5)]


def node(name, **options):
    return builders.node(name, 1000, "1000Gi", pods=1000, **options)


def plan(*objects, settings=None):
    settings = settings or Settings()
    return dryrun.plan(collect([*CLASSES, *objects], settings), settings, 2e9)


def grown(devices, *requests, match=None, more=(), settings=None):
    """The plan's line for a job that is due its first worker, on one node."""
    objects = node("a"), resource_slice("a", devices), claim_template("t", *requests, match=match)
    return plan(*objects, job("train", 1, 1, 20, **claims("t")), *more, settings=settings).jobs[0]


def running(devices, size=None):
    """One node, and a job with a worker on each of its first devices."""
    train = job("train", size or len(devices), 1, size or len(devices), **claims("t"))
    pods = workers(train, "a" * (size or len(devices)))
    held = [claim_of(worker, [one["name"]]) for worker, one in zip(pods, devices, strict=False)]
    return [node("a"), resource_slice("a", devices), claim_template("t"), train], pods, held


@pytest.mark.parametrize(
    ("devices", "requests", "match", "target"),
    [
        (gpus(8), [exactly(3)], None, 2),
        (MIXED, [exactly(1, LARGE)], None, 2),
        (gpus(4), [exactly("All")], None, 1),
        (MIXED, [[exactly(1, LARGE), exactly(2)]], None, 3),
        (gpus(6), [exactly(2), exactly(1)], None, 2),
        (ROOTS, [exactly(2)], PCIE_ROOT, 2),
        (ROOTS, [exactly(1), exactly(1)], PCIE_ROOT, 2),
        (SLICES + gpus(2), [exactly(1, f"device.attributes['{DRIVER}'].profile == '1g.5gb'", of=MIG)], None, 4),
        (TAINTED, [exactly()], None, 2),
        (TAINTED, [exactly(tolerations=[{"key": "ecc", "operator": "Exists"}])], None, 4),
        (gpus(1), [exactly(adminAccess=True)], None, 20),
        # The first worker's second request may take the other large one.
        (MIXED, [exactly(1, LARGE), exactly()], None, 1),
    ],
)
def test_a_job_grows_as_far_as_its_claims_are_sure_to_be_allocated(devices, requests, match, target):
    line = grown(devices, *requests, match=match)
    assert (line.target, line.reason) == (target, "at-max" if target == 20 else "no-node-fits")


@pytest.mark.parametrize(
    ("devices", "wanted", "cause"),
    [
        (gpus(4, consumesCounters=[{"counterSet": "x"}]), exactly(), "shared counters"),
        (gpus(4, allowMultipleAllocations=True), exactly(), "consumable capacity"),
        (gpus(4), exactly(capacity={"requests": {"memory": "1Gi"}}), "consumable capacity"),
        (gpus(4), exactly(of="absent"), "DeviceClass absent does not exist"),
        (gpus(4), exactly(1, f"device.attributes['{DRIVER}'].absent == 1"), "absent"),
        (gpus(4), exactly(1, "device.("), "Syntax error"),
        (gpus(1) * 2, exactly(), "lists a device twice"),
    ],
)
def test_what_cannot_be_judged_is_named(devices, wanted, cause):
    train = job("train", 1, 1, 4, **claims("t"))
    objects = node("a"), resource_slice("a", devices), claim_template("t", wanted), train, *workers(train, "a")
    made = plan(*objects, pod("web", **claims("t")))
    assert (made.jobs[0].target, made.jobs[0].reason, made.waiting[0].reason) == (1, "cannot-judge", "cannot-judge")
    assert cause in made.jobs[0].message


@pytest.mark.parametrize(
    "costly",
    [
        "[0,1,2,3,4,5,6,7,8,9].all(x, " * 9 + "true" + ")" * 9,
        "cel.bind(a, 'xx', " + "cel.bind(a, a+a+a+a+a+a+a+a, " * 12 + "a != ''" + ")" * 13,
        "'aaaaaaaaaa'" + ".replace('a', 'aaaaaaaaaa')" * 12 + " != ''",
    ],
)
def test_a_costly_selector_holds_only_its_own_job(costly):
    odd = claim_template("t", exactly(1, costly), namespace="odd"), job("odd", 1, 1, 4, namespace="odd", **claims("t"))
    objects = node("a"), resource_slice("a", gpus(4)), claim_template("t"), job("train", 1, 1, 4, **claims("t"))
    train, held = plan(*objects, *odd).jobs
    assert (train.target, held.reason) == (4, "cannot-judge")
    assert "too long" in held.message


def test_a_namespace_that_asks_in_too_many_ways_holds_only_its_own_pods():
    odd = [claim_template(f"t{i}", exactly(9, f"{i} >= 0"), namespace="odd") for i in range(70)]
    odd += [pod(f"p{i}", namespace="odd", **claims(f"t{i}")) for i in range(70)]
    objects = node("a"), resource_slice("a", gpus(4)), claim_template("t"), job("train", 1, 1, 4, **claims("t"))
    made = plan(*objects, *odd)
    assert (made.jobs[0].target, sum(line.reason == "cannot-judge" for line in made.waiting)) == (4, 6)


def test_a_job_fills_a_node_with_pairs_of_a_gpu_and_the_nic_beside_it():
    devices = [device(f"{t}-{i}", t, attributes={PCIE_ROOT: f"pci{i}"}) for t in ("gpu", "nic") for i in range(8)]
    line = grown(devices, exactly(), exactly(of="nic"), match=PCIE_ROOT, more=[device_class("nic", "nic")])
    assert line.target == 8


def test_only_the_newest_generation_of_a_whole_pool_counts():
    assert grown(gpus(8), more=[resource_slice("a", gpus(2), part=1, generation=2)]).target == 2
    assert grown(gpus(8), more=[resource_slice("a", gpus(2), part=1, generation=2, slices=2)]).target == 1


def test_devices_count_in_load_nodes_and_gpus():
    objects, pods, held = running(gpus(4), 2)
    objects[-1]["metadata"]["annotations"]["autoscale/max-replicas"] = "3"
    made = plan(*objects, *pods, *held)
    assert (made.load[WHOLE].before, made.load[WHOLE].after, made.jobs[0].gpus) == (0.5, 0.75, Gpus(2, 3))
    assert (made.nodes[0].free[WHOLE], made.nodes[0].free_after[WHOLE]) == (2, 1)
    assert set(made.load) | {"pods"} == set(made.nodes[0].allocatable) == {"cpu", "memory", "pods", WHOLE}


def test_the_ceiling_binds_devices_by_the_name_that_their_class_maps_to():
    settings = Settings(max_load_desired=MaxLoad(by_resource={GPU: Fraction(1, 2)}))
    line = grown(gpus(8), more=[device_class(extended=True)], settings=settings)
    assert (line.target, line.reason) == (4, "max-load")


@pytest.mark.parametrize(
    "key", [f"{DRIVER}.deviceclass.resource.k8s.io/devices", "count/resourceclaims.resource.k8s.io"]
)
def test_a_quota_binds_claims_unless_it_has_scopes(key):
    line = grown(gpus(8), more=[quota("team", {key: 3})])
    assert (line.target, line.reason) == (3, "quota")
    assert grown(gpus(8), more=[quota("team", {key: 3}, scopes=["NotTerminating"])]).target == 8


def test_nobody_shrinks_for_a_pod_whose_claim_a_quota_refuses():
    objects, pods, held = running(gpus(2))
    key = "count/resourceclaims.resource.k8s.io"
    made = plan(*objects, *pods, *held, quota("team", {key: 2}, used={key: 2}), pod("web", **claims("t")))
    assert (made.jobs[0].target, made.waiting[0].reason) == (2, "quota")


def test_an_extended_resource_comes_from_the_plugin_or_else_from_devices_and_counts_once():
    train = job("train", 2, 1, 20, gpu=1)
    pods = workers(train, "aa")
    made_by_scheduler = claim_of(pods[0], ["gpu-0"])
    del made_by_scheduler["metadata"]["annotations"]
    nodes = node("a"), resource_slice("a", gpus(4)), node("b", gpu=2)
    made = plan(device_class(extended=True), *nodes, train, *pods, made_by_scheduler)
    assert (made.jobs[0].gpus, made.jobs[0].placements) == (Gpus(2, 6), {"a": 2, "b": 2})
    assert made.jobs[0].message == f"0/2 nodes fit one more: 2 Insufficient {GPU}"
    assert (made.load[GPU].allocatable, made.load[GPU].before) == (6, 2 / 6)


def test_a_claim_gets_no_gpu_of_a_device_plugin():
    assert grown(gpus(2), more=[device_class(extended=True), node("b", gpu=8)]).target == 2


def test_a_channel_fits_once_a_node_and_is_no_gpu():
    nodes = [x for n in "abc" for x in (node(n, gpu=8), resource_slice(n, [device("channel-0", "channel")], CHANNELS))]
    train = job("train", 1, 1, 20, gpu=4, **claims("t"))
    assert plan(*nodes, claim_template("t", exactly(of=CHANNEL)), train).jobs[0].gpus == Gpus(4, 12)


def test_a_shared_claim_counts_once_and_keeps_its_pods_on_its_node_up_to_its_limit():
    train = job("train", 2, 1, 300, **claims(shared=["one"]))
    pods = workers(train, "bb")
    shared = allocated(claim("one"), "b", ["gpu-0"], [worker["metadata"]["name"] for worker in pods])
    made = plan(node("a"), node("b"), resource_slice("b", gpus(2)), shared, train, *pods)
    assert (made.jobs[0].placements, made.load[WHOLE].after) == ({"b": 254}, 0.5)


def test_nobody_shrinks_to_get_a_pod_to_a_claim_that_the_scheduler_may_move():
    train, idle = job("train", 2, 1, 2, cpu=450), allocated(claim("one"), "a", ["gpu-0"])
    web = pod("web", cpu=200, **claims(shared=["one"]))
    made = plan(node("a"), resource_slice("a", gpus(1)), idle, train, *workers(train, "aa"), web)
    assert (made.jobs[0].target, made.waiting[0].reason) == (2, "cannot-judge")


def test_a_job_shrinks_until_the_very_devices_that_a_pod_selects_are_free():
    objects, pods, held = running(MIXED)
    made = plan(*objects, *pods, *held, claim_template("large", exactly(1, LARGE)), pod("web", **claims("large")))
    assert (made.jobs[0].gpus, made.waiting[0].status) == (Gpus(5, 1), "helped")


def test_a_device_whose_pod_has_gone_is_waited_for_and_not_grown_into():
    objects, pods, held = running(gpus(4), 3)
    objects[-1]["metadata"]["annotations"]["autoscale/max-replicas"] = "4"
    lingering = claim_of(pod("gone", "a"), ["gpu-3"])
    assert plan(*objects, *pods, *held, lingering).jobs[0].target == 3
    made = plan(*objects, *pods, *held, lingering, pod("web", **claims("t")))
    assert (made.jobs[0].target, made.waiting[0].reason) == (3, "terminating-pods")


def test_a_pod_whose_claim_is_allocated_just_before_it_binds_needs_no_second_device():
    objects, pods, held = running(gpus(4), 3)
    made = plan(*objects, *pods, *held, claim_of(pod("web", "a"), ["gpu-3"]), pod("web", **claims("t")))
    assert (made.jobs[0].target, made.waiting[0].reason) == (3, "fits")


def test_no_device_is_counted_on_where_a_pod_has_some_that_are_not_known():
    assert grown(gpus(8), more=[pod("other", "a", **claims("deleted"))]).target == 1


@pytest.mark.parametrize("kind", ["ResourceClaim", "ResourceSlice"])
def test_a_kind_that_was_not_read_holds_only_the_jobs_with_claims(kind):
    objects = node("a"), resource_slice("a", gpus(4)), claim_template("t"), job("train", 1, 1, 4, **claims("t"))
    cluster = collect([*CLASSES, *objects, job("plain", 1, 1, 4)], Settings())
    cluster.unread[kind] = "no permission"
    made = dryrun.plan(cluster, Settings(), 2e9)
    assert [line.reason for line in made.jobs] == ["at-max", "cannot-judge"]
    assert "devices went unchecked" in made.warnings[0]


def test_a_snapshot_keeps_the_plan_and_explain_names_the_devices():
    objects, pods, held = running(MIXED)
    objects[-1]["metadata"]["annotations"]["autoscale/max-replicas"] = "9"
    cluster = collect([*CLASSES, *objects, *pods, *held], Settings())
    saved = collect(map(encode, cluster.objects()), Settings())
    assert dryrun.plan(saved, Settings(), 2e9) == dryrun.plan(cluster, Settings(), 2e9)
    answer = msgspec.json.encode(explain(cluster, Settings(), 2e9, "train")).decode()
    assert f'"lacks":{{"{DRIVER} devices":1}}' in answer
    assert f'"source":"claims","name":"c0","requests":{{"{WHOLE}":1}}' in answer
