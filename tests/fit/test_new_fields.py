"""What the newest Kubernetes adds to scheduling is modelled or is not judged, and never passed over."""

import pytest

from tests.fit.saved import plan_also_saved
from tests.planning.world import entry, running
from tests.support.builders import job, node, pod, pod_spec, quota
from tests.support.dra import DRIVER, claim_of, claim_template, claims, device_class, exactly, gpus, resource_slice

IMPLICIT = f"deviceclass.resource.kubernetes.io/{DRIVER}"
(CONTAINER,) = pod_spec(gpu=1)["containers"]
IN_GROUP = {"schedulingGroup": {"podGroupName": "g"}}


def outcome(*manifests):
    line = entry(plan_also_saved(*manifests), "train")
    return line.target, line.reason, line.message


def taint_rule(selector, effect="NoSchedule", version="v1"):
    spec = {"taint": {"key": "repair", "effect": effect}} | ({} if selector is None else {"deviceSelector": selector})
    head = {"apiVersion": f"resource.k8s.io/{version}", "kind": "DeviceTaintRule"}
    return head | {"metadata": {"name": "repair"}, "spec": spec}


def with_devices(template=None, devices=None, of_class=None, **fields):
    """Two of a node's six devices are held by a job that may have eight."""
    train, *pods = running(job("train", 2, 1, 8, **(fields or claims("t"))), "aa")
    held = [claim_of(worker, [f"gpu-{i}"], "" if fields else "c0") for i, worker in enumerate(pods)]
    devices = devices or resource_slice("a", gpus(6))
    return [node("a", 64), of_class or device_class(), devices, template or claim_template("t"), train, *pods, *held]


@pytest.mark.parametrize(
    ("rule", "target"),
    [
        (taint_rule({}), 2),
        (taint_rule({"driver": DRIVER, "pool": "a"}, "NoExecute", "v1alpha3"), 2),
        (taint_rule({"device": "gpu-5"}, version="v1beta2"), 5),
        (taint_rule({"pool": "b", "device": "gpu-5"}), 6),
        (taint_rule({"driver": "other.example.com"}), 6),
        (taint_rule({}, "None"), 6),
        (taint_rule(None), 6),
    ],
)
def test_a_rule_taints_the_devices_that_it_selects(rule, target):
    assert outcome(with_devices(), rule)[0] == target


def test_a_claim_can_tolerate_a_rules_taint():
    tolerant = claim_template("t", exactly(tolerations=[{"key": "repair", "operator": "Exists"}]))
    assert outcome(with_devices(tolerant), taint_rule({}))[0] == 6


@pytest.mark.parametrize(("rules", "target"), [([], 1), ([taint_rule({})], 2)])
def test_no_job_shrinks_to_free_a_tainted_device(rules, target):
    assert outcome(with_devices(devices=resource_slice("a", gpus(2))), pod("web", **claims("t")), rules)[0] == target


def asking_by_implicit_name(**options):
    return with_devices(containers=[CONTAINER | {"resources": {"limits": {IMPLICIT: "1"}}}], **options)


@pytest.mark.parametrize("extended", [False, True])
def test_every_class_has_a_resource_name_of_its_own(extended):
    plan = plan_also_saved(asking_by_implicit_name(of_class=device_class(extended=extended)))
    assert entry(plan, "train").target == 6
    assert [(load.before, load.after) for name, load in plan.load.items() if "nvidia" in name] == [
        (pytest.approx(2 / 6, abs=1e-3), 1)
    ]


@pytest.mark.parametrize("key", [f"requests.{IMPLICIT}", f"{DRIVER}.deviceclass.resource.k8s.io/devices"])
@pytest.mark.parametrize("cluster", [asking_by_implicit_name, with_devices])
def test_a_quota_counts_devices_under_either_name(cluster, key):
    limit = quota("team", {key: 3}) | {"status": {"hard": {key: "3"}, "used": {key: "2"}}}
    assert outcome(cluster(), limit)[:2] == (3, "quota")


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        (
            {"containers": [CONTAINER | {"restartPolicyRules": [{"action": "RestartAllContainers"}]}]},
            "RestartAllContainersOnContainerExits",
        ),
        ({"hostNetwork": True, "hostUsers": False}, "UserNamespacesHostNetworkSupport"),
    ],
)
def test_a_pod_needs_a_node_that_declares_its_features(fields, feature):
    new = node("new", gpu=3)
    new["status"]["declaredFeatures"] = [feature]
    target, _, message = outcome(new, node("old", gpu=8), running(job("train", 1, 1, 8, gpu=1, **fields), ["new"]))
    assert target == 3 and "required features" in message


def pod_group(**spec):
    head = {"apiVersion": "scheduling.k8s.io/v1beta1", "kind": "PodGroup", "metadata": {"name": "g"}}
    return head | {"spec": {"schedulingPolicy": {"gang": {"minCount": 2}}, **spec}}


@pytest.mark.parametrize("in_template", [True, False])
@pytest.mark.parametrize(
    ("groups", "target"),
    [
        ([pod_group()], 8),
        ([pod_group(schedulingConstraints={})], 8),
        ([pod_group(schedulingConstraints={"topology": [{"key": "rack"}]})], 2),
        ([pod_group(resourceClaims=[{"name": "shared"}])], 2),
        ([], 2),
    ],
)
def test_a_group_that_may_keep_its_pods_to_some_nodes_is_not_judged(groups, target, in_template):
    _, *pods = running(job("train", 2, 2, 8, gpu=1, **IN_GROUP), "aa")
    train = job("train", 2, 2, 8, gpu=1, **(IN_GROUP if in_template else {}))
    found, reason, _ = outcome(node("a", gpu=2), node("b", gpu=8), train, pods, groups)
    assert (found, reason == "cannot-judge") == (target, target == 2)


UNKNOWN = {
    "spec.placement": {"placement": {"rack": "a"}},
    "spec.affinity.rackAffinity": {"affinity": {"rackAffinity": {"rack": "a"}}},
    "spec.tolerations[0].expression": {"tolerations": [{"key": "a", "expression": "true"}]},
    "spec.containers[0].volumeMounts[0].bindMountOptions": {
        "containers": [CONTAINER | {"volumeMounts": [{"name": "v", "bindMountOptions": ["noexec"]}]}]
    },
}


@pytest.mark.parametrize("path", UNKNOWN)
def test_no_job_shrinks_for_a_pod_with_an_unknown_field(path):
    plan = plan_also_saved(
        node("a", gpu=2), running(job("train", 2, 1, 2, gpu=1), "aa"), pod("web", gpu=1, **UNKNOWN[path])
    )
    (line,) = plan.waiting
    assert (entry(plan, "train").target, line.reason) == (2, "cannot-judge") and path in line.message


@pytest.mark.parametrize("path", UNKNOWN)
def test_a_template_with_an_unknown_field_does_not_grow(path):
    target, reason, message = outcome(node("a", gpu=8), running(job("train", 2, 1, 8, gpu=1, **UNKNOWN[path]), "aa"))
    assert (target, reason) == (2, "cannot-judge") and path in message


def test_a_new_field_that_cannot_bear_on_scheduling_is_passed_over():
    train = job("train", 2, 1, 8, gpu=1, securityContext={"newProfile": "strict"}, hostname=None)
    assert outcome(node("a", 64, gpu=8), running(train, "aa"))[0] == 8


def with_field(manifest, **fields):
    return manifest | {"spec": manifest["spec"] | fields}


@pytest.mark.parametrize(
    ("changed", "path"),
    [
        ({"template": claim_template("t", exactly(near="nic"))}, "requests[0].exactly.near"),
        ({"devices": resource_slice("a", gpus(6, nodeAllocatableResources={}))}, "nodeAllocatableResources"),
        ({"devices": with_field(resource_slice("a", gpus(6)), skipNodeOperations=["*"])}, "skipNodeOperations"),
        ({"of_class": with_field(device_class(), namespaces=["a"])}, "spec.namespaces"),
        (
            {
                "template": claim_template("t", exactly(2), match=f"{DRIVER}/links"),
                "devices": resource_slice("a", gpus(6, attributes={"links": {"ints": [1]}})),
                "of_class": with_field(device_class(), selectors=[]),
            },
            "links",
        ),
    ],
)
def test_devices_with_an_unknown_field_are_not_judged(changed, path):
    target, reason, message = outcome(with_devices(**changed))
    assert (target, reason) == (2, "cannot-judge") and path in message
