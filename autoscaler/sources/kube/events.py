"""The Events that we leave on jobs and pods."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.model.kube.meta import ApiResource, Fields, Workload
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.times import format_time, parse_time
from autoscaler.sources.kube.client import Api, describe
from autoscaler.workloads.fields.metadata import FIELD_MANAGER

EVENTS = ApiResource("v1", "Event", "events")


class PastWarning(NamedTuple):
    """A warning Event that an earlier process left on a pod."""

    key: PodKey
    uid: str
    reason: str
    message: str
    at: float


class ObjectReference(Fields, frozen=True):
    """The object that an Event is about."""

    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""


class _Event(Fields, frozen=True):
    """An Event's subject and text."""

    involved_object: ObjectReference
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None


class _Events(Fields, frozen=True):
    """A list of Events."""

    items: tuple[_Event, ...] | None = None


def uid_of(workload: Workload) -> str:
    return str(workload.body["metadata"].get("uid", ""))


def reference_to(workload: Workload, part: str) -> ObjectReference:
    resource = workload.resource
    return ObjectReference(
        resource.api_version, resource.kind, workload.namespace, workload.name, uid_of(workload), part
    )


def post_event(api: Api, about: ObjectReference, reason: str, message: str, at: float, *, warning: bool) -> None:
    now = format_time(at)
    event = {
        # Not generateName, which would cut a long name short in a place that may leave it invalid.
        "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": about,
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1000],
        "source": {"component": FIELD_MANAGER},
        "reportingComponent": FIELD_MANAGER,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.request(describe("create", EVENTS), "POST", EVENTS.path(about.namespace), body=event)


def past_warnings(api: Api, namespaces: tuple[str, ...]) -> Iterator[PastWarning]:
    """Our Warning Events on pods that the server still has, which by default is those of the last hour."""
    query = {"fieldSelector": f"source={FIELD_MANAGER},type=Warning,involvedObject.kind=Pod"}
    for namespace in namespaces or ("",):
        for event in api.get(describe("list", EVENTS), EVENTS.path(namespace), _Events, query).items or ():
            pod = event.involved_object
            key = PodKey(pod.namespace, pod.name)
            if event.last_timestamp:
                yield PastWarning(key, pod.uid, event.reason, event.message, parse_time(event.last_timestamp))
