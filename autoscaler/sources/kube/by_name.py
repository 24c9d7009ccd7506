"""Reads what a user names, with no right but to get it: a job, a pod, or the ConfigMap of `--config-map`."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from autoscaler.cluster import Cluster
from autoscaler.explain.naming import is_kind, split_name
from autoscaler.model.errors import InputError
from autoscaler.model.kube.meta import ApiResource, UnreadableObject
from autoscaler.model.kube.objects import PODS
from autoscaler.model.reasons import listed
from autoscaler.model.settings import Settings
from autoscaler.sources.config.settings import settings_from
from autoscaler.sources.decode import Decoder
from autoscaler.sources.kube.client import Api, ApiError, describe
from autoscaler.sources.kube.list_once import served_resources
from autoscaler.workloads.fields.paths import items, text

CONFIG_MAPS = ApiResource("v1", "ConfigMap", "configmaps")
_CONFIG_MAP_NAME = re.compile(r"(?:([a-z0-9][-a-z0-9]*)/)?([a-z0-9][-.a-z0-9]*)")


def read_job(api: Api, settings: Settings, typed: str) -> Cluster:
    """A cluster of the workloads that the name may mean: all of each kind that the user may list in every namespace.

    The other kinds are asked for by name. With no namespace, that is in the one of `-n` or of the context.
    """
    decoder, cluster = Decoder(settings), Cluster()
    qualifiers, name = split_name(typed)
    kinds = [r for r in served_resources(api, decoder.catalog.resources) if decoder.catalog.kind(r.group, r.kind)]
    usual = settings.namespaces or (api.namespace,)
    named = [resource for resource in kinds if qualifiers and is_kind(resource, qualifiers[0])]
    if len(qualifiers) == 2:
        places = [(resource, qualifiers[1]) for resource in named]
    else:
        places = [(resource, namespace) for resource in named for namespace in usual]
        places += [(resource, namespace) for resource in kinds for namespace in qualifiers or usual]
    refused: list[ApiError] = []

    def get(resource: ApiResource, namespace: str, name: str) -> None:
        what = f"{describe('get', resource)} {namespace}/{name}"
        try:
            found = decoder.read(resource, api.request(what, "GET", _path(resource, namespace, name)))
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            refused.extend([error] * (error.status == 403))
            return
        if isinstance(found, UnreadableObject):
            raise InputError(f"{found} cannot be read: {found.problem}")
        cluster.add(found)

    whole = {resource for resource in kinds if _add_all(api, decoder, cluster, resource, name)}
    places = [place for place in places if place[0] not in whole]
    for resource, namespace in places:
        get(resource, namespace, name)
    if len(whole) < len(kinds) and not any(key.name == name for key in cluster.workloads):
        if refused and len(refused) == len(places) and not whole:
            raise refused[0]
        where = f" in namespace {listed(sorted({namespace for _, namespace in places}))}" if places else ""
        among = ", among the kinds that you may get" if refused else ""
        raise InputError(f"no job is named {typed!r}{where}{among}; write it as [KIND/][NAMESPACE/]NAME")
    refused.clear()
    for workload in list(cluster.workloads.values()):
        kind = decoder.catalog.kind(workload.resource.group, workload.resource.kind)
        if kind and workload.name == name and (child := kind.resized_object(workload)) not in cluster.workloads:
            get(next(r for r in kinds if (r.group, r.kind) == child[:2]), child.namespace, child.name)
    if refused:
        raise refused[0]
    return cluster


def _add_all(api: Api, decoder: Decoder, cluster: Cluster, resource: ApiResource, wanted: str) -> bool:
    """Returns whether the kind could be listed."""
    try:
        objects = [decoder.read(resource, item) for item in api.items(resource)]
    except ApiError as error:
        if error.status == 403 or error.status >= 500:
            return False
        raise
    for found in objects:
        if not isinstance(found, UnreadableObject):
            cluster.add(found)
        elif found.name == wanted:
            raise InputError(f"{found} cannot be read: {found.problem}")
    return True


def add_pods(api: Api, settings: Settings, cluster: Cluster, namespace: str) -> bool:
    """Returns whether those of this namespace could be listed."""
    decoder = Decoder(settings)
    with suppress(ApiError):
        for item in api.items(PODS, namespace):
            if not isinstance(pod := decoder.read(PODS, item), UnreadableObject):
                cluster.add(pod)
        return True
    return False


def scheduling_of(api: Api, namespace: str, name: str) -> tuple[str, str]:
    """A pod's node, and what its scheduler last said of it. Either may be empty."""
    what = f"{describe('get', PODS)} {namespace}/{name}"
    pod = _get(api, what, _path(PODS, namespace, name), f"no pod is named {name!r} in namespace {namespace}")
    said = (text(c, "message") for c in items(pod, "status.conditions") if text(c, "type") == "PodScheduled")
    return text(pod, "spec.nodeName"), next(said, "")


def read_config_map(api: Api, typed: str) -> Settings:
    """The settings of `--config-map [NAMESPACE/]NAME`."""
    if not (found := _CONFIG_MAP_NAME.fullmatch(typed)):
        raise InputError(f"--config-map: {typed!r} is not a ConfigMap's name (write it like ops/autoscale).")
    namespace, name = found[1] or api.namespace, found[2]
    what = f"{describe('get', CONFIG_MAPS)}/{name} in namespace {namespace}"
    missing = f"--config-map: namespace {namespace} has no ConfigMap {name}."
    config_map = _get(api, what, CONFIG_MAPS.path(namespace, name), missing)
    return settings_from(config_map, f"ConfigMap {namespace}/{name}")


def _path(resource: ApiResource, namespace: str, name: str) -> str:
    return resource.path(quote(namespace, safe=""), quote(name, safe=""))


def _get(api: Api, what: str, path: str, missing: str) -> dict[str, Any]:
    """`missing` is the message for an object that does not exist."""
    try:
        return api.get(what, path, dict[str, Any])
    except ApiError as error:
        if error.status == 404:
            raise InputError(missing) from None
        raise
