"""Objects as the API server may send them: with nulls, and now and then beyond reading."""

import copy
import json
import random

import pytest

from autoscaler import dryrun
from autoscaler.cluster import Cluster
from autoscaler.model.kube.meta import UnreadableObject
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import Decoder
from autoscaler.sources.files.manifests import Manifest
from tests.support.builders import deployment, job, node, pod, priority_class, quota, statefulset, workers
from tests.workloads import samples

DECODER = Decoder(Settings())
REQUIRED = {"apiVersion", "kind", "name", "key", "operator"}


def other(kind, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x", "namespace": "default"}, **fields}


READY = {"type": "Ready", "status": "True", "reason": "r", "lastTransitionTime": "2026-01-01T00:00:00Z"}
TERMS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}]}
OBJECTS = [
    node("b", gpu=4),
    pod("p", "a") | {"status": {"phase": "Running", "conditions": [READY], "containerStatuses": [{"restartCount": 1}]}},
    *workers(job("j", 1, max=4), ["a"]),
    *(make("j", 1, max=4) for make in (job, deployment, statefulset)),
    priority_class("high", 5),
    quota("q", {"pods": 9}),
    other("LimitRange", spec={"limits": [{"type": "Container", "default": {"cpu": "1"}}]}),
    other("RuntimeClass", "node.k8s.io/v1", overhead={"podFixed": {"cpu": "1"}}, scheduling={"tolerations": []}),
    other("PersistentVolume", spec={"nodeAffinity": {"required": TERMS}}),
    other("PersistentVolumeClaim", spec={"accessModes": ["ReadWriteOnce"]}, status={"phase": "Bound"}),
    other("HorizontalPodAutoscaler", "autoscaling/v2", spec={"scaleTargetRef": {"kind": "Deployment", "name": "j"}}),
    *(value for name, value in vars(samples).items() if name.isupper() and isinstance(value, dict) and "kind" in value),
]


def optional_fields(value, path=()):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(value, dict) and key not in REQUIRED and (*path, key) != ("metadata",):
            yield value, key
        # An entry of these maps is no field: a null label is an empty one.
        if isinstance(inner, dict | list) and key not in ("annotations", "labels", "matchLabels", "nodeSelector"):
            yield from optional_fields(inner, (*path, key))


def planned(obj):
    assert not isinstance(obj, UnreadableObject), obj.problem
    return dryrun.plan(
        Cluster([DECODER.read(resource_of(node("a")), json.dumps(node("a")).encode()), obj]), Settings(), 0
    )


def resource_of(manifest):
    return DECODER.resource(manifest["apiVersion"], manifest["kind"])


@pytest.mark.parametrize("manifest", list(filter(resource_of, OBJECTS)), ids=lambda manifest: manifest["kind"])
def test_a_null_is_a_field_that_is_not_set_live_and_in_a_file(manifest):
    rng, resource = random.Random(1), resource_of(manifest)
    for first in range(len(list(optional_fields(manifest)))):
        nulled, dropped = copy.deepcopy(manifest), copy.deepcopy(manifest)
        places = list(zip(optional_fields(nulled), optional_fields(dropped), strict=True))
        for (one, key), (two, _) in (places[first], *rng.sample(places, rng.randrange(2))):
            one[key] = None
            two.pop(key, None)
        expected = planned(DECODER.read(resource, json.dumps(dropped).encode()))
        assert planned(DECODER.read(resource, json.dumps(nulled).encode())) == expected, nulled
        assert planned(Manifest(resource, nulled).decode(DECODER)) == expected, nulled


def test_an_object_that_cannot_be_decoded_keeps_its_name_and_node():
    odd = pod("p", "a", memory="4GB")
    found = DECODER.read(resource_of(odd), json.dumps(odd).encode())
    assert (str(found), found.node) == ("Pod default/p", "a")
    assert found.problem.startswith("spec.containers[0].resources.requests.memory: '4GB' is not a quantity")
