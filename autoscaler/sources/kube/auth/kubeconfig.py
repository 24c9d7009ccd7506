"""Which server to talk to, and as whom. The only module that imports `kubernetes`, and only when it is called."""

import base64
import math
import os
import ssl
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import urllib3
import yaml

from autoscaler.model.errors import ClusterError, InputError
from autoscaler.sources.kube.auth.login import TOKEN_FILE_LIFE, log_in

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
        expires = log_in(user, Path(entry.path if entry else "").absolute().parent, cluster, Path(place.path).parent)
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
