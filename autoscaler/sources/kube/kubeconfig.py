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
from urllib.parse import quote, unquote, urlsplit

import urllib3
import yaml

from autoscaler.model.errors import ClusterError, InputError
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
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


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
    return _credentials(configuration, {}, None, namespace, time.time() + TOKEN_FILE_LIFE)


def _from_kubeconfig(paths: str, context: str | None) -> Credentials:
    from kubernetes import client
    from kubernetes.config import kube_config

    library: Any = kube_config
    configuration = client.Configuration()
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
        place = merger.config["clusters"].get_with_name(chosen["cluster"])
        cluster = place["cluster"].value
        if not cluster.get("server"):
            raise ValueError(f"cluster {chosen['cluster']!r} has no server")
        entry = merger.config["users"].get_with_name(chosen.get("user"), safe=True)
        user = (entry and entry.value.get("user")) or {}
        expires = _log_in(user, Path(entry.path if entry else "").absolute().parent, cluster, Path(place.path).parent)
        library.KubeConfigLoader(merger.config, context, config_base_path=None).load_and_set(configuration)
        if cluster.get("proxy-url"):
            configuration.no_proxy = ""  # The environment counts only where the kubeconfig names no proxy.
        return _credentials(configuration, user, context, chosen.get("namespace") or "default", expires)
    except (library.ConfigException, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        # The library's messages name an entry by printing it, token and all.
        cause = str(error).partition("{")[0].rstrip("/ ")
        raise InputError(f"kubeconfig {paths} cannot be used: {cause}. Check it with `kubectl config view`.") from None
    except RecursionError:
        raise InputError(f"kubeconfig {paths} is nested too deeply to be a kubeconfig") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"kubeconfig {paths} is not YAML" + (f" (line {mark.line + 1})" if mark else "")) from None


def _log_in(user: dict[str, Any], folder: Path, cluster: dict[str, Any], cluster_folder: Path) -> float:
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


def _credentials(
    configuration: Any, user: dict[str, Any], context: str | None, namespace: str, expires: float
) -> Credentials:
    headers = urllib3.HTTPHeaderDict()
    if token := configuration.api_key.get("BearerToken"):
        headers["Authorization"] = token.strip()
    # The library ignores impersonation, which would have us act with more rights than the context is meant to give.
    for header, key in (("Impersonate-User", "as"), ("Impersonate-Uid", "as-uid")):
        if user.get(key):
            headers[header] = user[key]
    for group in user.get("as-groups") or ():
        headers.add("Impersonate-Group", group)
    for key, values in (user.get("as-user-extra") or {}).items():
        for value in values:
            headers.add(f"Impersonate-Extra-{quote(key, safe='')}", value)
    if configuration.cert_file:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(configuration.cert_file, configuration.key_file, "")
        except ssl.SSLError:
            raise ValueError("its client certificate and key cannot be read, or do not match") from None
    if not configuration.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    configuration.keep_alive = True
    configuration.connection_pool_maxsize = 64  # One for each kind that is watched, and some for writes.
    return Credentials(configuration.host, _pool(configuration), headers, context, namespace, expires)


def _pool(configuration: Any) -> urllib3.PoolManager:
    """Connections to the server, through its proxy as Go would use that."""
    from kubernetes.client import rest

    proxy = configuration.proxy or ""
    url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    name, password = unquote(url.username or ""), unquote(url.password or "")
    if proxy:
        # With socks5h the proxy resolves the server's name, which may be known only on its side.
        scheme = "socks5h" if url.scheme == "socks5" else url.scheme
        configuration.proxy = f"{scheme}://{url.netloc.rpartition('@')[2]}"
    if name:
        login = base64.b64encode(f"{name}:{password}".encode()).decode()
        configuration.proxy_headers = {} if "socks" in url.scheme else {"Proxy-Authorization": f"Basic {login}"}
    pool: urllib3.PoolManager = rest.RESTClientObject(configuration).pool_manager
    if name and (socks := pool.connection_pool_kw.get("_socks_options")):
        socks.update(username=name, password=password)  # urllib3 would not unquote those in the URL.
    return pool
