"""A small JSON client, independent of the product's own."""

from __future__ import annotations

import http.client
import json
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tests.support.builders import Manifest
from tests.support.controlplane.waiting import TIMEOUT

DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
DISCONNECTED = (OSError, http.client.HTTPException)


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Client:
    """Safe to share between threads.

    A kind is named as in a manifest ("Pod"), or with its group where that is ambiguous ("Job.batch.volcano.sh").
    """

    def __init__(self, port: int, ca_file: Path, token: str) -> None:
        self.port, self.ca_file, self._token = port, ca_file, token
        self._idle: list[http.client.HTTPSConnection] = []
        self._lock = threading.Lock()
        self._kinds: dict[str, tuple[str, str, bool]] = {}

    def get(self, kind: str, name: str, namespace: str = "default") -> Manifest:
        return self.request("GET", self.path(kind, namespace, name))

    def list(self, kind: str, namespace: str = "", labels: str = "") -> list[Manifest]:
        """In all namespaces unless one is given. `labels` is a selector such as "job-name=bert"."""
        found = self.request("GET", f"{self.path(kind, namespace)}?{urlencode({'labelSelector': labels})}")
        header = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
        return [header | item for item in found["items"]]

    def patch(
        self, kind: str, name: str, body: Any, namespace: str = "default", *, subresource: str = "", type: str = "merge"
    ) -> Manifest:
        """`type` is "merge", "strategic-merge" or "json"."""
        path = self.path(kind, namespace, name) + (f"/{subresource}" if subresource else "")
        return self.request("PATCH", path, body, {"Content-Type": f"application/{type}-patch+json"})

    def delete(self, kind: str, name: str, namespace: str = "default", *, grace: int | None = None) -> Manifest:
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        return self.request("DELETE", self.path(kind, namespace, name), options)

    def path(self, kind: str, namespace: str = "", name: str = "") -> str:
        if kind not in self._kinds and kind not in self.discover():
            raise ApiError(404, f"the server has no kind {kind}")
        root, plural, namespaced = self._kinds[kind]
        scope = f"/namespaces/{namespace}" if namespaced and namespace else ""
        return f"{root}{scope}/{plural}" + (f"/{name}" if name else "")

    def discover(self) -> set[str]:
        """The kinds that are served now."""
        kinds: dict[str, tuple[str, str, bool]] = {}
        for base in ("/api", "/apis"):
            for group in self.request("GET", base, headers={"Accept": DISCOVERY})["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    root = "/".join(filter(None, (base, name, version["version"])))
                    for resource in version.get("resources", ()):
                        kind = resource["responseKind"]["kind"]
                        for key in (kind, f"{kind}.{name}"):
                            kinds.setdefault(key, (root, resource["resource"], resource["scope"] == "Namespaced"))
        self._kinds = kinds
        return set(kinds)

    def request(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Any:
        with self._lock:
            connection = self._idle.pop() if self._idle else self._connect()
        try:
            response = self._send(connection, method, path, body, headers or {})
            data = response.read()
        except BaseException:
            connection.close()
            raise
        with self._lock:
            self._idle.append(connection)
        result = json.loads(data) if "json" in response.headers.get("Content-Type", "") else data.decode()
        if response.status >= 400:
            message = result.get("message") if isinstance(result, dict) else result
            raise ApiError(response.status, f"{method} {path}: {message}")
        return result

    def watch(self, path: str, version: str) -> Iterator[Manifest]:
        connection = self._connect()
        try:
            for line in self._send(connection, "GET", f"{path}?watch=1&resourceVersion={version}", None, {}):
                yield json.loads(line)
        finally:
            connection.close()

    def disconnect(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _connect(self) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self.ca_file)
        return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=TIMEOUT, context=context)

    def _send(
        self, connection: http.client.HTTPSConnection, method: str, path: str, body: Any, headers: dict[str, str]
    ) -> http.client.HTTPResponse:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"} | headers
        data = None if body is None else json.dumps(body).encode()
        try:
            connection.request(method, path, data, headers)
            return connection.getresponse()
        except (ConnectionError, ssl.SSLEOFError):
            # The server closes connections that have been idle, and loses them all when it restarts.
            connection.close()
            connection.request(method, path, data, headers)
            return connection.getresponse()
