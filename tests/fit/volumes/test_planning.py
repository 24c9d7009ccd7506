"""Plans for pods whose volumes have yet to be made."""

import pytest

from autoscaler import dryrun
from autoscaler.model.settings import Settings
from tests.fit.manifests import HOST, ZONE, cluster_of, feasible, fit_of, limit_range, mounts, zoned
from tests.support import storage
from tests.support.builders import job, pod, quota, statefulset, workers
from tests.support.storage import (
    BY_HAND,
    bound,
    capacity,
    claim,
    claim_spec,
    csi_node,
    ephemeral,
    storage_class,
    volume,
)

A, B = {ZONE: "a"}, {ZONE: "b"}
NODES = zoned("a1 a2 b1", cpu=32, gpu=2)
SSD, TRACKED = storage_class(), [storage_class(), storage.csi_driver()]
DRIVERS = [csi_node(name) for name in ("a1", "a2", "b1")]


def plan(*manifests, unread=()):
    return dryrun.plan(cluster_of(NODES, *manifests, unread=unread), Settings(), 2e9)


def table(cases):
    return lambda test: pytest.mark.parametrize(
        test.__code__.co_varnames[: test.__code__.co_argcount], cases.values(), ids=cases
    )(test)


@table(
    {
        "anywhere": ([SSD, claim("c")], "a1 a2 b1"),
        "allowedTopologies": ([storage_class(zones="b"), claim("c")], "b1"),
        "the selected node": ([SSD, claim("c", selected="a2")], "a2"),
        "the newest default": (
            [
                storage_class("old", zones="a", default=True, creationTimestamp="2024-01-01T00:00:00Z"),
                storage_class("x", zones="b", default=True, creationTimestamp="2025-01-01T00:00:00Z"),
                storage_class("y", zones="a", default=True, creationTimestamp="2025-01-01T00:00:00Z"),
                claim("c", class_name=None),
            ],
            "b1",
        ),
        "a volume outside the allowed zones": (
            [storage_class(zones="b"), claim("c"), volume("v", where={HOST: "a1"})],
            "a1 b1",
        ),
        "no volume that suits": (
            [
                storage_class("ssd", BY_HAND),
                claim("c"),
                volume("small", "9Gi"),
                volume("block", volumeMode="Block"),
                volume("released", phase="Released"),
                volume("other", class_name="hdd"),
                volume("taken", claimRef={"namespace": "default", "name": "d"}),
            ],
            "",
        ),
        "a volume kept for it": (
            [SSD, claim("c"), volume("v", where=B, claimRef={"namespace": "default", "name": "c"})],
            "b1",
        ),
        "capacity": ([*TRACKED, claim("c"), capacity("a", "9Gi", A), capacity("b", "10Gi", B)], "b1"),
        "the largest size": ([*TRACKED, claim("c"), capacity("a", "1Ti", {}, maximumVolumeSize="9Gi")], ""),
        "capacity that is not checked": (
            [SSD, storage.csi_driver(capacity=False), claim("c"), capacity("a", "1", A)],
            "a1 a2 b1",
        ),
        "a full node": ([SSD, claim("c"), csi_node("a1", 1), *bound("d"), pod("p", "a1", **mounts("d"))], "a2 b1"),
        "an attachment with no pod": (
            [SSD, claim("c"), csi_node("a1", 1), *bound("d"), storage.attachment("default-d", "a1")],
            "a2 b1",
        ),
        "a volume that is there already": ([csi_node("a1", 1), *bound("c"), pod("p", "a1", **mounts("c"))], "a1 a2 b1"),
    }
)
def test_the_nodes_that_a_claim_allows(others, expected):
    fit = fit_of(NODES, others, **mounts("c"))
    assert (feasible(fit), fit.blocked) == (expected, None)


@table(
    {
        "room alone": ([SSD], [claim_spec()], 6, "no-node-fits"),
        "capacity is used up": ([*TRACKED, capacity("a", "25Gi", A)], [claim_spec()], 3, "no-node-fits"),
        "each volume serves one": (
            [storage_class("ssd", BY_HAND), volume("v"), volume("w")],
            [claim_spec()],
            3,
            "no-node-fits",
        ),
        "attach limits": ([SSD, *(csi_node(n, 1) for n in ("a1", "a2", "b1"))], [claim_spec()], 4, "no-node-fits"),
        "a quota on size": ([SSD, quota("q", {"requests.storage": "35Gi"}), claim("c")], [claim_spec()], 3, "quota"),
        "a quota on another class": (
            [SSD, quota("q", {"hdd.storageclass.storage.k8s.io/persistentvolumeclaims": 0})],
            [claim_spec()],
            6,
            "no-node-fits",
        ),
        "a limit range": (
            [SSD, limit_range(type="PersistentVolumeClaim", max={"storage": "5Gi"})],
            [claim_spec()],
            1,
            "admission",
        ),
        "one of two volumes": (
            [*TRACKED, capacity("a", "15Gi", A), capacity("b", "1Ti", B)],
            [claim_spec()] * 2,
            1,
            "volume",
        ),
        "Immediate, by zone": ([storage_class(immediate=True), *DRIVERS], [claim_spec()], 3, "volume"),
        "Immediate, by an unknown driver": ([storage_class(immediate=True)], [claim_spec()], 1, "cannot-judge"),
        "no such class": ([], [claim_spec()], 1, "volume"),
        "no default class": ([SSD], [claim_spec(class_name=None)], 1, "volume"),
    }
)
def test_how_far_a_job_with_ephemeral_volumes_grows(others, claims, target, reason):
    train = job("train", 1, max=9, gpu=1)
    running = workers(train, ["a1"])
    train["spec"]["template"]["spec"] |= ephemeral(*claims)
    (line,) = plan(others, train, running).jobs
    assert (line.target, line.reason) == (target, reason)


def stateful(*others, first=0, unread=(), policy="Parallel"):
    train = statefulset("train", 1, max=9, gpu=1)
    train["spec"] |= {"ordinals": {"start": first}, "podManagementPolicy": policy}
    (line,) = plan(SSD, storage.with_claim_templates(train), workers(train, ["a1"]), *others, unread=unread).jobs
    return line


def left(*zones, first=1, **options):
    return [m for i, zone in enumerate(zones, first) for m in bound(f"v0-train-{i}", where=zone, **options)]


@table(
    {
        "none": ([], 6, "no-node-fits"),
        "the first ordinal without room ends it": (left(B, B, B, A), 3, "no-node-fits"),
        "zones that do not compete": (left(B, A, B, A, A), 6, "no-node-fits"),
        "a free worker could take the pinned ones' room": (left(B, B), 3, "volume"),
        "it needs no more quota": ([*left(A), quota("q", {"persistentvolumeclaims": 1})], 2, "quota"),
        "it is being deleted": (left(A, first=2, meta={"deletionTimestamp": "2025-01-01T00:00:00Z"}), 2, "volume"),
        "it goes with its pod": (left(A, meta={"ownerReferences": [{"kind": "Pod", "name": "train-1"}]}), 1, "volume"),
    }
)
def test_claims_that_a_shrink_left(others, target, reason):
    line = stateful(others)
    assert (line.target, line.reason) == (target, reason)


def test_workers_that_start_in_order_cannot_take_the_room_of_earlier_ones():
    assert stateful(left(B, B), policy="OrderedReady").target == 6


def test_a_worker_that_has_its_volume_is_not_held_by_where_new_ones_are_made():
    zone_b_is_full = [storage_class(immediate=True), *DRIVERS, pod("web", "b1", gpu=2)]
    assert (stateful(zone_b_is_full).target, stateful(zone_b_is_full, left(A, A)).target) == (1, 3)


def test_claims_are_named_from_the_first_ordinal():
    assert stateful(left(B, B, B, first=6), first=5).placements == {"b1": 2}


def test_each_pod_of_a_leader_worker_set_has_its_own_claim():
    template = statefulset("x", gpu=1)["spec"]["template"]
    group = {
        "size": 2,
        "workerTemplate": template,
        "volumeClaimTemplates": [{"metadata": {"name": "v"}, "spec": claim_spec()}],
    }
    annotations = {"autoscale/max-replicas": "2", "autoscale/resize": "in-place"}
    lws = {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": "llm", "namespace": "default", "annotations": annotations},
        "spec": {"replicas": 1, "leaderWorkerTemplate": group},
    }
    result = plan(SSD, lws, bound("v-llm-0", where=B), bound("v-llm-0-1", where={HOST: "a2"}))
    assert result.waiting[0].placements == {"a2": 1, "b1": 1}
    assert plan(SSD, lws).jobs[0].target == 2


@pytest.mark.parametrize("kind", ["PersistentVolumeClaim", "CSIStorageCapacity"])
def test_what_went_unread_is_named(kind):
    line = stateful(storage.csi_driver(), unread=[kind])
    assert (line.target, line.reason) == (1, "cannot-judge")
    assert kind in line.message


def full(*others, unread=(), spec=None):
    jobs = [job(name, 2, max=2, gpu=1) for name in ("a1", "a2", "b1")]
    running = [worker for made in jobs for worker in workers(made, [made["metadata"]["name"]] * 2)]
    result = plan(jobs, running, pod("nb", gpu=1, **spec or mounts("c")), *others, unread=unread)
    return [line.name for line in result.jobs if line.action == "shrink"], result.waiting[0].reason


def test_a_job_gives_way_where_the_waiting_pod_can_get_its_volume():
    assert full(storage_class(zones="b"), claim("c")) == (["b1"], "make-room")
    assert full(SSD, claim("c", selected="a2")) == (["a2"], "make-room")
    assert full(storage_class(zones="b"), spec=ephemeral()) == (["b1"], "make-room")
    own = claim("nb-v0", selected="a2", meta={"ownerReferences": [{"kind": "Pod", "name": "nb"}]})
    assert full(SSD, own, spec=ephemeral()) == (["a2"], "make-room")


def test_no_job_gives_way_where_room_would_not_help():
    assert full(TRACKED, claim("c")) == ([], "no-node-fits")
    assert full(storage_class(immediate=True), claim("c")) == ([], "volume")
    assert full(SSD, claim("nb-v0"), spec=ephemeral()) == ([], "volume")
    assert full(SSD, quota("q", {"persistentvolumeclaims": 0}), spec=ephemeral()) == ([], "quota")
    assert full(claim("c"), unread=["StorageClass"]) == ([], "cannot-judge")


@pytest.mark.parametrize(("in_b", "reason"), [("15Gi", "cannot-judge"), ("5Gi", "fits"), ("20Gi", "fits")])
def test_a_pod_is_not_said_to_fit_while_it_could_get_only_one_of_its_volumes(in_b, reason):
    waiting = pod("nb", gpu=1, **ephemeral(claim_spec(), claim_spec()))
    assert plan(TRACKED, capacity("a", "1Ti", A), capacity("b", in_b, B), waiting).waiting[0].reason == reason


def test_a_volume_that_is_still_attached_causes_no_second_shrink():
    train = statefulset("train", 2, max=2, gpu=0)
    running = [p | {"spec": p["spec"] | mounts(f"d{i}")} for i, p in enumerate(workers(train, ["b1", "b1"]))]
    others = [
        storage_class(zones="b"),
        claim("c"),
        pod("nb", **mounts("c")),
        train,
        *running,
        *bound("d0"),
        *bound("d1"),
    ]
    assert plan(others, csi_node("b1", 2)).jobs[0].target == 1
    assert plan(others, csi_node("b1", 3), bound("d2"), storage.attachment("default-d2", "b1")).jobs[0].target == 2
