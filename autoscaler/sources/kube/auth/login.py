"""A kubeconfig's logins that expire. Each is replaced by a plain token or certificate before the library sees it."""

import base64
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from autoscaler.model.errors import ClusterError
from autoscaler.model.times import parse_time

TOKEN_FILE_LIFE = 60
"""Seconds for which a token read from a file is trusted, as in client-go: the kubelet rotates it in place."""
_PLUGIN_TIMEOUT = 120
"""Long enough for a login in a browser."""
_CLUSTER_INFO = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


def log_in(user: dict[str, Any], folder: Path, cluster: dict[str, Any], cluster_folder: Path) -> float:
    """Changes `user`, and returns when its login expires. Each folder is that of the file which has the entry."""
    plugin = user.pop("exec", None)
    oidc = user.pop("auth-provider") if (user.get("auth-provider") or {}).get("name") == "oidc" else None
    if user.get("token") or user.get("tokenFile"):
        return time.time() + TOKEN_FILE_LIFE if user.get("tokenFile") else math.inf
    if oidc:
        return _use_id_token(user, (oidc.get("config") or {}).get("id-token"))
    # As in client-go, a login that is written out comes before the plugin.
    certificate = all(user.get(key) or user.get(f"{key}-data") for key in ("client-certificate", "client-key"))
    if not plugin or certificate or user.get("username"):
        return math.inf
    info = _cluster_info(cluster, cluster_folder) if plugin.get("provideClusterInfo") else None
    return _run_plugin(user, plugin, folder, info)


def _use_id_token(user: dict[str, Any], token: Any) -> float:
    """The library would renew it with TLS checks off, and would not save the new refresh token for kubectl."""
    try:
        expires = float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        expires = 0
    if not expires > time.time():
        raise ClusterError(
            "the kubeconfig's OIDC id-token has expired or is missing, and autoscale does not renew it. "
            "Run any kubectl command to renew it, or log in through an exec plugin such as kubelogin."
        )
    user["token"] = token
    return expires


def _cluster_info(cluster: dict[str, Any], folder: Path) -> dict[str, Any]:
    info = {key: cluster[key] for key in _CLUSTER_INFO if cluster.get(key)}
    if (path := cluster.get("certificate-authority")) and "certificate-authority-data" not in info:
        info["certificate-authority-data"] = base64.b64encode((folder / path).read_bytes()).decode()
    extensions = {entry["name"]: entry["extension"] for entry in cluster.get("extensions") or ()}
    return info | {"config": extensions.get("client.authentication.k8s.io/exec")}


def _run_plugin(user: dict[str, Any], plugin: dict[str, Any], folder: Path, cluster: dict[str, Any] | None) -> float:
    """The library would wait for ever for a plugin that hangs, and go on without credentials after one that fails."""
    command = str(folder / plugin["command"]) if os.sep in plugin["command"] else plugin["command"]
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
    spec: dict[str, Any] = {"interactive": interactive} | ({"cluster": cluster} if cluster else {})
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {variable["name"]: variable["value"] for variable in plugin.get("env") or ()}
    failure = f"the kubeconfig's login plugin `{plugin['command']}`"
    try:
        done = subprocess.run(
            [command, *(plugin.get("args") or ())],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
            text=True,
            errors="replace",
            timeout=_PLUGIN_TIMEOUT,
        )
    except OSError as error:
        hint = " ".join((plugin.get("installHint") or "Install it, or put it on PATH.").split())
        raise ClusterError(f"{failure} could not be run: {error.strerror}. {hint}") from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{failure} gave no answer in {_PLUGIN_TIMEOUT} s. Run it by hand to see why.") from None
    if done.returncode:
        said = " ".join((done.stderr or "").split())[-400:].rstrip(".")
        raise ClusterError(f"{failure} exited with status {done.returncode}{said and ': '}{said}. Log in again.")
    try:
        status = json.loads(done.stdout)["status"]
        if status.get("token"):
            user["token"] = status["token"]
        if status.get("clientCertificateData") or not status.get("token"):
            user["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode()).decode()
            user["client-key-data"] = base64.b64encode(status["clientKeyData"].encode()).decode()
        return parse_time(status["expirationTimestamp"]) if status.get("expirationTimestamp") else math.inf
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ClusterError(f"{failure} printed no credentials. Run it by hand to see why.") from None
