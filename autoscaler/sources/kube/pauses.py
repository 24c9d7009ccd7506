"""Stores and removes pauses in the live cluster."""

import msgspec

from autoscaler.model.errors import InputError
from autoscaler.model.kube.admission import CLUSTER_PAUSE, PAUSE, PAUSED, Namespace
from autoscaler.model.kube.objects import NAMESPACES
from autoscaler.model.pause import CLUSTER_NAMESPACE, Pause, Pauses, StoredPause
from autoscaler.sources.kube.client import Api, ApiError, describe


def store_pause(api: Api, pause: Pause) -> None:
    """It takes the place of an earlier one with the same scope."""
    text = msgspec.json.encode(StoredPause(pause.until, pause.reason, pause.growth_only)).decode()
    _annotate(api, pause.namespace, {PAUSE if pause.namespace else CLUSTER_PAUSE: text})


def remove_pause(api: Api, namespace: str | None) -> None:
    _annotate(api, namespace, dict.fromkeys([PAUSE, PAUSED] if namespace else [CLUSTER_PAUSE]))


def read_pauses(api: Api, now: float) -> Pauses | None:
    """None for a login that may not list namespaces, as a namespace's own admin may not."""
    try:
        items = api.items(NAMESPACES)
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return Pauses.read((msgspec.json.decode(item, type=Namespace) for item in items), now)


def _annotate(api: Api, namespace: str | None, annotations: dict[str, str | None]) -> None:
    name = namespace or CLUSTER_NAMESPACE
    what, body = f"{describe('patch', NAMESPACES)}/{name}", {"metadata": {"annotations": annotations}}
    try:
        api.request(what, "PATCH", NAMESPACES.path(name=name), None, body, "application/merge-patch+json")
    except ApiError as error:
        if error.status == 404:
            raise InputError(f"--namespace: the cluster has no namespace {name}.") from None
        raise
