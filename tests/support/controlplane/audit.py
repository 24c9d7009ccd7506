"""What the API server was asked, by its own audit log."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.builders import Manifest
from tests.support.controlplane.waiting import wait_until

WRITES = ("create", "update", "patch", "delete", "deletecollection")


class Request(NamedTuple):
    user: str
    verb: str
    resource: str
    """Such as "jobs" or "statefulsets/scale". Empty for discovery."""
    namespace: str
    name: str
    uri: str
    status: int | None
    """None for a watch that has had no answer yet."""
    body: Any
    """Of a write."""


def policy(unlogged_users: Iterable[str]) -> Manifest:
    rules = [
        {"level": "None", "users": ["system:apiserver", *unlogged_users]},
        {"level": "Request", "verbs": WRITES},
        {"level": "Metadata"},
    ]
    return {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}


class AuditLog:
    """It leaves out the control plane and the harness. `since` is a `mark()`, by default the last reset."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start = 0
        self.lost_before = 0
        """The server was killed here, so earlier requests may never be answered."""

    def mark(self) -> int:
        return self._path.stat().st_size

    def reset(self) -> None:
        self._start = self.mark()

    def requests(self, user: str | None = None, since: int | None = None) -> list[Request]:
        start, end = self._start if since is None else since, self.mark()
        found: dict[str, Request] = {}

        def answered() -> bool:
            # A request is logged before it is served, but its outcome only after the client has had it.
            awaited = set()
            with self._path.open("rb") as log:
                log.seek(start)
                for line in iter(log.readline, b""):
                    if not (line.startswith(b'{"kind":"Event"') and line.endswith(b"\n")):
                        continue
                    event = json.loads(line)
                    key, request = event["auditID"], _request(event)
                    if event["stage"] != "RequestReceived":
                        awaited.discard(key)
                        if key in found:
                            found[key] = request
                    elif log.tell() <= end and user in (None, request.user):
                        found[key] = request
                        if request.verb != "watch" and log.tell() > self.lost_before:
                            awaited.add(key)
            return not awaited

        wait_until(answered, "the audit log to record every answer")
        return list(found.values())

    def writes(self, user: str | None = None, since: int | None = None) -> list[Request]:
        """Refused attempts count too."""
        return [request for request in self.requests(user, since) if request.verb in WRITES]


def _request(event: Manifest) -> Request:
    target = event.get("objectRef", {})
    return Request(
        event["user"].get("username", ""),
        event["verb"],
        "/".join(filter(None, (target.get("resource"), target.get("subresource")))),
        target.get("namespace", ""),
        target.get("name", ""),
        event["requestURI"],
        event.get("responseStatus", {}).get("code"),
        event.get("requestObject"),
    )
