"""Which server to talk to, and as whom. The only module that imports `kubernetes`, and only when it is called."""

import base64
import json
import math
import os
import ssl
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import urllib3
import yaml

from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.times import parse_time

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TOKEN_FILE_LIFE = 60
"""Seconds for which a token read from a file is trusted, as in client-go: the kubelet rotates it in place."""
_PLUGIN_TIMEOUT = 120
"""Long enough for a login in a browser."""


class Credentials(NamedTuple):
    """A server, the connections and headers that log in to it, and when that login expires."""

    server: str
    pool: urllib3.PoolManager
    headers: urllib3.HTTPHeaderDict
    context: str | None
    """None inside a pod, with no kubeconfig."""
    namespace: str
    expires: float = math.inf


def load_credentials(kubeconfig: str | None, context: str | None) -> Credentials:
    """Look where kubectl does. A kubeconfig or context that was named is never replaced by another."""
    named = kubeconfig or os.environ.get("KUBECONFIG")
    paths = [Path(path).expanduser() for path in (named or "~/.kube/config").split(os.pathsep) if path]
    if found := [path for path in paths if path.exists()]:
        return _from_kubeconfig(os.pathsep.join(map(str, found)), context)
    if not named and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _from_pod()
    problem = f"no kubeconfig at {' or '.join(map(str, paths))}"
    if kubeconfig:
        raise InputError(f"{problem}: check --kubeconfig")
    raise ClusterError(f"{problem}. Name one with --kubeconfig or KUBECONFIG, or try `autoscale plan --demo`.")


def _from_pod() -> Credentials:
    from kubernetes import client, config

    configuration = client.Configuration()
    try:
        config.load_incluster_config(configuration, try_refresh_token=False)  # type: ignore[no-untyped-call]
        namespace = _POD_NAMESPACE.read_text().strip()
    except (config.ConfigException, OSError) as error:
        raise ClusterError(
            f"cannot use this pod's ServiceAccount: {error} Set automountServiceAccountToken, or pass --kubeconfig."
        ) from None
    return _credentials(configuration, {}, None, namespace, time.time() + _TOKEN_FILE_LIFE)


def _from_kubeconfig(paths: str, context: str | None) -> Credentials:
    from kubernetes import client
    from kubernetes.config import kube_config

    library: Any = kube_config
    configuration, expires = client.Configuration(), math.inf
    try:
        merger = library.KubeConfigMerger(paths)
        # kubectl takes the first file's current context and the library the last's, which may be another cluster.
        context = context or next(filter(None, (f.get("current-context") for f in merger.config_files.values())), None)
        names = [entry["name"] for entry in merger.config.value["contexts"]]
        if context not in names:
            problem = f"has no context {context!r}" if context else "has no current context"
            raise InputError(
                f"kubeconfig {paths} {problem}. Choose with --context: {', '.join(names) or 'it has none'}."
            )
        chosen = merger.config["contexts"].get_with_name(context)["context"].value
        cluster = merger.config["clusters"].get_with_name(chosen["cluster"])["cluster"].value
        if not cluster.get("server"):
            raise ValueError(f"cluster {chosen['cluster']!r} has no server")
        entry = merger.config["users"].get_with_name(chosen.get("user"), safe=True)
        user = (entry and entry.value.get("user")) or {}
        if user.get("token") or user.get("tokenFile"):
            expires = time.time() + _TOKEN_FILE_LIFE if user.get("tokenFile") else math.inf
        elif user.get("exec"):
            expires = _log_in(user, cluster, Path(entry.path).absolute().parent)
        library.KubeConfigLoader(merger.config, context, config_base_path=None).load_and_set(configuration)
        return _credentials(configuration, user, context, chosen.get("namespace") or "default", expires)
    except (library.ConfigException, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        # The library's messages name an entry by printing it, token and all.
        cause = str(error).partition("{")[0].rstrip("/ ")
        raise InputError(f"kubeconfig {paths} cannot be used: {cause}. Check it with `kubectl config view`.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"kubeconfig {paths} is not YAML" + (f" (line {mark.line + 1})" if mark else "")) from None


def _log_in(user: dict[str, Any], cluster: dict[str, Any], folder: Path) -> float:
    """Replace the user's exec plugin by what it gives, and return when that expires.

    The library would wait for ever for a plugin that hangs, and go on without credentials after one that fails.
    """
    plugin = user.pop("exec")
    command = str(folder / plugin["command"]) if os.sep in plugin["command"] else plugin["command"]
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        extensions = {entry["name"]: entry["extension"] for entry in cluster.get("extensions") or ()}
        spec["cluster"] = {**cluster, "config": extensions.get("client.authentication.k8s.io/exec")}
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
        else:
            user["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode()).decode()
            user["client-key-data"] = base64.b64encode(status["clientKeyData"].encode()).decode()
        return parse_time(status["expirationTimestamp"]) if status.get("expirationTimestamp") else math.inf
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ClusterError(f"{failure} printed no credentials. Run it by hand to see why.") from None


def _credentials(
    configuration: Any, user: dict[str, Any], context: str | None, namespace: str, expires: float
) -> Credentials:
    from kubernetes.client import rest

    headers = urllib3.HTTPHeaderDict()
    if token := configuration.api_key.get("BearerToken"):
        headers["Authorization"] = token.strip()
    # The library ignores impersonation, which would have us act with more rights than the context is meant to give.
    for header, key in (("Impersonate-User", "as"), ("Impersonate-Uid", "as-uid")):
        if user.get(key):
            headers[header] = user[key]
    for group in user.get("as-groups") or ():
        headers.add("Impersonate-Group", group)
    if configuration.cert_file:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(configuration.cert_file, configuration.key_file, "")
        except ssl.SSLError:
            raise ValueError("its client certificate and key cannot be read, or do not match") from None
    if not configuration.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    configuration.keep_alive = True
    configuration.connection_pool_maxsize = 64  # One for each kind that is watched, and some for writes.
    pool = rest.RESTClientObject(configuration).pool_manager
    return Credentials(configuration.host, pool, headers, context, namespace, expires)
