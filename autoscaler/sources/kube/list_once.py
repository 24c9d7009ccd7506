"""Which kinds the API server has, and the live cluster, read once."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from queue import SimpleQueue

from autoscaler.cluster import Cluster
from autoscaler.model.kube.meta import ApiResource, Fields, UnreadableObject
from autoscaler.model.kube.objects import FIELDS, FIELDS_IN_ANY_VERSION, NODES, PODS, Object
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import Decoder
from autoscaler.sources.kube.client import Api, ApiError, Page, describe
from autoscaler.workloads.other_controllers import CONTROLLERS

_CONTROLLER_KINDS = {resource.kind for resource in CONTROLLERS}
_PAGES_AHEAD = 4
"""Downloaded but not yet decoded. It bounds memory when the server is faster than we are."""


class _Version(Fields, frozen=True):
    """One version of an API group."""

    group_version: str


class _Group(Fields, frozen=True):
    """An API group and its versions, the preferred one first."""

    name: str
    versions: tuple[_Version, ...] = ()


class _Groups(Fields, frozen=True):
    """The API groups that the server has."""

    groups: tuple[_Group, ...]


class _Resource(Fields, frozen=True):
    """The plural name of a kind that is served."""

    name: str


class _Resources(Fields, frozen=True):
    """The kinds that one version of a group serves."""

    resources: tuple[_Resource, ...] | None = None


def served_resources(api: Api, resources: Sequence[ApiResource]) -> list[ApiResource]:
    """Those that the cluster has. A workload kind comes in the cluster's preferred version if it lacks ours.

    Listing would not tell: without permission, the answer is 403 whether or not the kind exists.
    """
    what = "discover the cluster's kinds"
    groups = {g.name: [v.group_version for v in g.versions] for g in api.get(what, "/apis", _Groups).groups}

    @cache
    def plurals(version: str) -> set[str]:
        try:
            return {entry.name for entry in api.get(what, f"/apis/{version}", _Resources).resources or ()}
        except ApiError as error:
            if error.status >= 500:
                return {resource.plural for resource in resources}  # The list of each will tell.
            if error.status != 404:
                raise
            return set()

    found = []
    for resource in resources:
        versions = sorted(groups.get(resource.group, ()), key=resource.api_version.__ne__)
        if resource in FIELDS:  # Its fields are declared for some versions only.
            versions = [v for v in versions if resource._replace(api_version=v) in FIELDS_IN_ANY_VERSION]
        if not resource.group:
            found.append(resource)
        elif version := next((version for version in versions if resource.plural in plurals(version)), None):
            found.append(resource._replace(api_version=version))
    return found


def read_cluster(api: Api, settings: Settings, progress: Callable[[str, int], None] | None = None) -> Cluster:
    """List every kind at once, and decode each page while the next is on its way. Raises ClusterError."""
    decoder, cluster = Decoder(settings), Cluster()
    refused: dict[ApiResource, str] = {}
    arrived: SimpleQueue[tuple[ApiResource, Page | Exception | None]] = SimpleQueue()
    room, abandoned = threading.Semaphore(_PAGES_AHEAD), threading.Event()

    def download(resource: ApiResource) -> None:
        try:
            for page in api.pages(resource):
                room.acquire()
                if abandoned.is_set():
                    return
                arrived.put((resource, page))
            arrived.put((resource, None))
        except Exception as error:
            arrived.put((resource, error))

    served = served_resources(api, decoder.resources)
    listing: dict[ApiResource, list[Object | UnreadableObject]] = {resource: [] for resource in served}
    for resource in listing:
        # Daemons, so that Ctrl-C does not wait for a slow server.
        threading.Thread(target=download, args=(resource,), daemon=True).start()
    try:
        while listing:
            resource, page = arrived.get()
            if page is None:
                for obj in listing.pop(resource):
                    if isinstance(obj, UnreadableObject):
                        cluster.unreadable[obj.key] = obj
                    else:
                        cluster.add(obj)
            elif isinstance(page, Exception):
                if may_go_unread(resource, page):
                    refused[resource] = "list"
                elif not note_failure(cluster, resource, page):
                    raise page
                del listing[resource]
            else:
                objects = listing[resource]
                if page.first:
                    objects.clear()
                objects += (decoder.read(resource, item) for item in page.items)
                room.release()
                if progress:
                    progress(resource.plural, len(objects))
    finally:
        abandoned.set()
        room.release(len(listing) + 1)
    mark_unread(cluster, refused)
    return cluster


def may_go_unread(resource: ApiResource, error: Exception) -> bool:
    """Whether planning can go on without a kind whose list was refused."""
    return isinstance(error, ApiError) and error.status == 403 and resource not in (NODES, PODS)


def note_failure(cluster: Cluster, resource: ApiResource, error: Exception) -> bool:
    """Takes an optional kind for unreadable if the server fails on it, as when its conversion webhook is down."""
    if resource in (NODES, PODS) or not isinstance(error, ApiError) or error.status < 500:
        return False
    kind = UnreadableObject(resource.group, resource.kind, str(error))
    cluster.unreadable[kind.key] = kind
    return True


def mark_unread(cluster: Cluster, refused: Mapping[ApiResource, str]) -> None:
    """`refused` has the verb that was refused for each kind. The planner tells of the kinds that only it reads."""
    rights = {resource: describe(refused[resource], resource) for resource in sorted(refused)}
    cluster.unread = {resource.kind: f"no permission to {right}" for resource, right in rights.items()}
    core = {(resource.group, resource.kind, "", "") for resource in FIELDS}
    cluster.unread |= {obj.kind: obj.problem for key, obj in cluster.unreadable.items() if key in core}
    writers = {resource: right for resource, right in rights.items() if resource.kind in _CONTROLLER_KINDS}
    jobs = [
        right for resource, right in rights.items() if resource not in FIELDS_IN_ANY_VERSION and resource not in writers
    ]
    cluster.warnings = [f"some jobs may be missing from the plan: no permission to {', '.join(jobs)}"] if jobs else []
    if writers:
        cluster.warnings.append(
            f"no permission to {', '.join(writers.values())}, so --apply leaves alone any job that one could control"
        )
