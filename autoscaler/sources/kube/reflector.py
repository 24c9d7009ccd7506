"""List one kind, then follow its changes, through every fault. It runs on a thread of its own and only reports."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from autoscaler.model.kube.meta import ApiResource, Fields, UnreadableObject
from autoscaler.model.kube.objects import Object
from autoscaler.sources.decode import Decoder
from autoscaler.sources.kube.client import Api, ApiError, describe

_FIRST_DELAY = 0.25
_LONGEST_DELAY = 30
_HEALTHY_AFTER = 60
"""Seconds without a fault after which delays start again from the first."""


class Listed(NamedTuple):
    """All that there is of a kind. Its watch is open."""

    resource: ApiResource
    objects: list[Object | UnreadableObject]
    started: float
    """On the monotonic clock. The list shows every write that was answered before then."""


class Changed(NamedTuple):
    """A batch of events from one watch."""

    resource: ApiResource
    events: list[tuple[Object | UnreadableObject, bool]]
    """Each object, and whether it is gone."""


class Lost(NamedTuple):
    """Changes may have been missed. Another list follows, unless the kind is no longer served."""

    resource: ApiResource
    error: ApiError
    verb: str


Update = Listed | Changed | Lost


class _WatchEvent(Fields, frozen=True):
    """One line of a watch: what happened, and to which object."""

    type: str
    object: msgspec.Raw


class _Status(Fields, frozen=True):
    """The error with which the server ends a watch."""

    code: int = 0
    message: str = ""


class _ResourceVersion(Fields, frozen=True):
    """The version from which a watch goes on."""

    resource_version: str = ""


class _VersionedObject(Fields, frozen=True):
    """Any object, read for its version alone."""

    metadata: _ResourceVersion = _ResourceVersion()


def delays() -> Iterator[float]:
    """Exponential and jittered, so that all clients do not come back to a restarted server at once."""
    delay = _FIRST_DELAY
    while True:
        yield random.uniform(delay / 2, delay)
        delay = min(delay * 2, _LONGEST_DELAY)


class Reflector:
    """One kind's list and watch, and the version that they have reached."""

    def __init__(
        self, api: Api, decoder: Decoder, resource: ApiResource, report: Callable[[Update], None], stop: threading.Event
    ) -> None:
        self._api, self._decoder, self._resource, self._report, self._stop = api, decoder, resource, report, stop
        self._verb, self._version = "list", ""

    def run(self) -> None:
        waits = delays()
        while not self._stop.is_set():
            started = time.monotonic()
            try:
                self._watch(self._list())
            except ApiError as error:
                # Resuming would be cheaper than listing, but nothing tells when a resumed watch has caught up.
                self._report(Lost(self._resource, error, self._verb))
                if error.status == 404:
                    return
                if time.monotonic() - started > _HEALTHY_AFTER + self._api.timeout:
                    waits = delays()
                self._stop.wait(error.retry_after + next(waits))

    def _list(self) -> Listed:
        self._verb = "list"
        listed = Listed(self._resource, [], time.monotonic())
        for page in self._api.pages(self._resource):
            if page.first:
                listed.objects.clear()
            listed.objects.extend(self._decoder.read(self._resource, item) for item in page.items)
            self._version = page.resource_version
        return listed

    def _watch(self, listed: Listed | None) -> None:
        self._verb = "watch"
        what = describe("watch", self._resource)
        while not self._stop.is_set():
            # The server ends each watch well within our timeout, so silence for that long means a dead connection.
            seconds = max(1, int(self._api.timeout * random.uniform(0.5, 0.75)))
            query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
            query["resourceVersion"] = self._version
            opened, before = time.monotonic(), self._version
            for lines in self._api.lines(what, self._resource.path(), query, self._api.timeout):
                if self._stop.is_set():
                    return
                if listed:
                    self._report(listed)
                    listed = None
                self._version = self._take(what, lines) or self._version
            if self._version == before and time.monotonic() - opened < 0.5:
                raise ApiError(f"could not {what}: {self._api.server} ended the watch at once")

    def _take(self, what: str, lines: list[bytes]) -> str:
        """Report a batch of events, and return the version to go on from."""
        events = [self._api.parse(what, line, _WatchEvent) for line in lines if line.strip()]
        changes: list[tuple[Object | UnreadableObject, bool]] = []
        for event in events:
            if event.type == "ERROR":
                status = self._api.parse(what, event.object, _Status)
                raise ApiError(f"could not {what}: {status.message} (HTTP {status.code})", status.code)
            if event.type != "BOOKMARK":
                changes.append((self._decoder.read(self._resource, event.object), event.type == "DELETED"))
        if changes:
            self._report(Changed(self._resource, changes))
        return self._api.parse(what, events[-1].object, _VersionedObject).metadata.resource_version if events else ""
