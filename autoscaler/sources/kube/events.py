"""The Events that we leave on jobs and pods."""

import time
import zlib

from autoscaler.model.kube.meta import ApiResource, Fields, Workload
from autoscaler.model.times import format_time
from autoscaler.sources.kube.client import Api, ApiError, describe
from autoscaler.workloads.fields.metadata import FIELD_MANAGER

EVENTS = ApiResource("v1", "Event", "events")


class ObjectReference(Fields, frozen=True):
    """The object that an Event is about."""

    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""


def uid_of(workload: Workload) -> str:
    return str(workload.body["metadata"].get("uid", ""))


def reference_to(workload: Workload, part: str) -> ObjectReference:
    resource = workload.resource
    return ObjectReference(
        resource.api_version, resource.kind, workload.namespace, workload.name, uid_of(workload), part
    )


def post_event(api: Api, about: ObjectReference, reason: str, message: str, at: float, *, warning: bool) -> bool:
    """Returns whether it is new. A pod's Event is named by its reason, so that no second process repeats it."""
    now = format_time(at)
    suffix = zlib.crc32(f"{about.uid} {reason}".encode()) if about.kind == "Pod" else time.time_ns()
    event = {
        # Not generateName, which would cut a long name short in a place that may leave it invalid.
        "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{suffix:x}"},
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
    try:
        api.request(describe("create", EVENTS), "POST", EVENTS.path(about.namespace), body=event)
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True
