"""The controllers that run in a live cluster: their settings, and whether those differ from ours."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.model.errors import InputError
from autoscaler.model.kube.meta import ApiResource, Key
from autoscaler.model.settings import Settings
from autoscaler.model.times import parse_time
from autoscaler.sources.config.settings import settings_from
from autoscaler.sources.config.summary import differences, summarise
from autoscaler.sources.kube.client import Api, describe
from autoscaler.sources.kube.errors import ApiError
from autoscaler.sources.kube.lease import APP_LABEL, LEASES, SETTINGS
from autoscaler.workloads.fields.paths import get, items, text

CONFIG_MAPS = ApiResource("v1", "ConfigMap", "configmaps")
_NAME = re.compile(r"(?:([a-z0-9][-a-z0-9]*)/)?([a-z0-9][-.a-z0-9]*)")
_MOST = 5
"""Anybody who may make a Deployment or a Lease can have it look like a controller's."""
_CLOCK_SKEW = 120


def read_config_map(api: Api, typed: str) -> Settings:
    """`typed` is [NAMESPACE/]NAME."""
    if not (found := _NAME.fullmatch(typed)):
        raise InputError(f"--config-map: {typed!r} is not a ConfigMap's name (write it like ops/autoscale).")
    namespace, name = found[1] or api.namespace, found[2]
    what = f"{describe('get', CONFIG_MAPS)}/{name} in namespace {namespace}"
    try:
        config_map = api.get(what, CONFIG_MAPS.path(namespace, name), dict[str, Any])
    except ApiError as error:
        if error.status == 404:
            raise InputError(f"--config-map: namespace {namespace} has no ConfigMap {name}.") from None
        raise
    return settings_from(config_map, f"ConfigMap {namespace}/{name}")


def other_settings(api: Api, cluster: Cluster, settings: Settings) -> Iterator[str]:
    """A warning for each controller whose settings are not ours. What we may not read is passed over."""
    leases, installed = dict(_published(api)), _installed(cluster)
    for key in sorted({*leases, *installed})[:_MOST]:
        name, config = "/".join(key), None
        if key in installed:
            with suppress(ApiError, InputError):
                config = summarise(read_config_map(api, name))
        # Its Lease tells of its flags too. Only a controller that applies has one.
        theirs = leases.get(key, config)
        if theirs is not None and (found := list(differences(theirs, settings))):
            advice = "the same config and flags" if config is None else f"--config-map {name}"
            if config is not None and config != theirs:
                advice += ", and its flags"
            said = "; ".join(found)
            yield f"the controller {name} runs with other settings: {said}. To plan as it does, pass {advice}"


def _installed(cluster: Cluster) -> set[Key]:
    """The chart gives one name to its Deployment, its ConfigMap and its Lease."""
    return {
        (key.namespace, key.name)
        for key, workload in cluster.workloads.items()
        if key.kind == "Deployment"
        and APP_LABEL.items() <= workload.body["metadata"].get("labels", {}).items()
        and get(workload.body, "spec.replicas") != 0
    }


def _published(api: Api) -> Iterator[tuple[Key, dict[str, str]]]:
    query = {"labelSelector": ",".join(map("=".join, APP_LABEL.items())), "limit": "100"}
    try:
        leases = api.get(describe("list", LEASES), LEASES.path(), dict[str, Any], query)
    except ApiError:
        return
    for lease in items(leases, "items"):
        meta, spec = lease["metadata"], lease.get("spec", {})
        with suppress(ValueError):
            ends = parse_time(text(spec, "renewTime")) + spec.get("leaseDurationSeconds", 0)
            said = msgspec.json.decode(meta.get("annotations", {}).get(SETTINGS, ""), type=dict[str, dict[str, str]])
            # A holder of an earlier release leaves the annotation of the one before it.
            if (holder := text(spec, "holderIdentity")) in said and time.time() < ends + _CLOCK_SKEW:
                yield (meta["namespace"], meta["name"]), said[holder]
