"""Empties the cluster behind the API server's back, which is quick and waits for no finalizer."""

import base64
import http.client
import json
from typing import Any

from tests.support.controlplane.waiting import TIMEOUT

# The API server writes these for itself, some of them after it reports ready.
SERVER_OWNED = (
    "/registry/apiregistration.k8s.io/",
    "/registry/configmaps/kube-system/extension-apiserver-",
    "/registry/configmaps/kube-system/kube-apiserver-",
    "/registry/ipaddresses/",
    "/registry/leases/kube-system/apiserver-",
    "/registry/ranges/",
    "/registry/servicecidrs/",
    "/registry/services/specs/default/kubernetes",
)


class Etcd:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)

    def keys(self) -> set[str]:
        query = {"key": _encode("/registry/"), "range_end": _encode("/registry0"), "keys_only": True}
        keys = (base64.b64decode(entry["key"]).decode() for entry in self._call("range", query).get("kvs", ()))
        return {key for key in keys if not key.startswith(SERVER_OWNED)}

    def delete(self, keys: set[str]) -> None:
        # One revision each, not a transaction: a watcher that resumes within a revision misses the rest of it.
        # Pods go last, or their controllers would replace them.
        for key in sorted(keys, key=lambda key: (key.startswith("/registry/pods/"), key)):
            self._call("deleterange", {"key": _encode(key)})

    def close(self) -> None:
        self._connection.close()

    def _call(self, method: str, body: Any) -> Any:
        self._connection.request("POST", f"/v3/kv/{method}", json.dumps(body).encode())
        response = self._connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"etcd refused a {method}: {response.read()!r}")
        return json.load(response)


def _encode(key: str) -> str:
    return base64.b64encode(key.encode()).decode()
