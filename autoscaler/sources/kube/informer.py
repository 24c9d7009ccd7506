"""A `Cluster` that watches keep current.

Threads only put reports in a queue. The one thread that calls `process_events` applies them, so the cluster needs no
lock, and a kind counts as read when its list is in the cluster, not when it has arrived.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from queue import Empty, SimpleQueue

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.model.kube.meta import ApiResource, UnreadableObject, Workload, WorkloadKey
from autoscaler.model.kube.node import Node
from autoscaler.model.kube.objects import FIELDS_IN_ANY_VERSION, NODES, PODS, Object
from autoscaler.model.kube.pod import STUCK_AFTER, Pod
from autoscaler.model.settings import Settings
from autoscaler.model.times import Clock
from autoscaler.sources.decode import Decoder, identity
from autoscaler.sources.kube.client import Api, ApiError
from autoscaler.sources.kube.list_once import mark_unread, may_go_unread, note_failure, served_resources
from autoscaler.sources.kube.reflector import Changed, Listed, Lost, Reflector, Update

log = logging.getLogger(__name__)

_REFUSALS_BELIEVED = 4
"""A server that has just started refuses everybody until it has loaded its roles."""
_SKEW = 60
"""Seconds by which a deletion may seem to precede our hearing of it, before our clock is taken to be ahead."""


class Informer:
    """The cluster, the queue of reports from the reflectors, and which kinds are up to date."""

    def __init__(
        self,
        api: Api,
        settings: Settings,
        discovery_interval: float = 30,
        clock: Clock = time.time,
        backlog: int = 10_000,
    ) -> None:
        """`backlog` events may wait to be applied. Without a bound, many at once would delay planning."""
        self.cluster = Cluster()
        self.decoder = Decoder(settings)
        self.missing: dict[ApiResource, str] = {NODES: "", PODS: ""}
        """The kinds of which the cluster may be out of date, each with the fault, if there was one."""
        self.faults: Counter[str] = Counter()
        """Lists and watches that failed, by kind."""
        self._api, self._discovery_interval, self._clock = api, discovery_interval, clock
        self._max_backlog = backlog
        self._inbox: SimpleQueue[Update | list[ApiResource] | Exception | bool | None] = SimpleQueue()
        self._stop = threading.Event()
        self.backlog, self._drained = 0, threading.Condition()
        self._watched: dict[tuple[str, str], ApiResource] = {}
        self._refused: dict[ApiResource, str] = {}
        """The kinds that we go without, each with the verb that was refused."""
        self._refusals: dict[ApiResource, int] = {}
        """For each kind that has been read: how many times in a row it has been refused since."""
        self._written: dict[WorkloadKey, float] = {}
        """When we wrote each object of which the watch has yet to bring our version."""
        self._failures: Counter[ApiResource] = Counter()
        """How many times in a row each kind has failed."""

    @property
    def has_synced(self) -> bool:
        return not self.missing

    def start(self) -> None:
        self._spawn(self._discover)

    def close(self) -> None:
        self._stop.set()
        self._drain(0)

    def wake(self) -> None:
        """End the current or the next wait in `process_events`. Safe from any thread, and from a signal handler."""
        self._inbox.put(None)

    def interrupt(self) -> None:
        """The same, with nothing new in the cluster to decide on."""
        self._inbox.put(False)

    def process_events(self, timeout: float = 0) -> bool:
        """Wait for reports and apply those that have come. Returns whether there is anything new to decide on.

        Raises ClusterError if the cluster cannot be read to begin with.
        """
        try:
            reports = [self._inbox.get(timeout=timeout) if timeout > 0 else self._inbox.get_nowait()]
        except Empty:
            return False
        reports += [self._inbox.get() for _ in range(self._inbox.qsize())]
        changed = False
        for report in reports:
            match report:
                case Changed(resource, events):
                    for obj, gone in events:
                        changed |= self._apply(resource, obj, gone)
                    self._drain(len(events))
                case Listed():
                    self._replace(report)
                    changed = True
                case Lost():
                    changed |= self._lose(report)
                case list():
                    changed |= self._watch(report)
                case Exception():
                    raise report
                case None:
                    changed = True
        return changed

    def record(self, workload: Workload) -> None:
        """Count the answer to our own write at once, and keep the events from before it from undoing that."""
        self.cluster.add(workload)
        self._written[workload.key] = time.monotonic()

    def _report(self, report: Update) -> None:
        """On a watch's thread."""
        if isinstance(report, Changed):
            with self._drained:
                self._drained.wait_for(lambda: self.backlog < self._max_backlog or self._stop.is_set())
                self.backlog += len(report.events)
        self._inbox.put(report)

    def _drain(self, events: int) -> None:
        with self._drained:
            self.backlog -= events
            self._drained.notify_all()

    def _spawn(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                # Without this thread the cluster would go stale in silence.
                self._inbox.put(error)

        threading.Thread(target=run, daemon=True).start()

    def _discover(self) -> None:
        self._inbox.put(served_resources(self._api, self.decoder.resources))
        while not self._stop.wait(self._discovery_interval):
            try:
                self._inbox.put(served_resources(self._api, self.decoder.resources))
            except ApiError as error:
                log.debug("%s", error)  # The watches report an outage, and the next round tries again.

    def _watch(self, served: list[ApiResource]) -> bool:
        new = [resource for resource in served if (resource.group, resource.kind) not in self._watched]
        if new and self._watched:
            log.info("The cluster now serves %s.", ", ".join(resource.kind for resource in new))
        for resource in new:
            self.faults[resource.kind] += 0  # So that its metric starts at 0.
            self._watched[resource.group, resource.kind] = resource
            self.missing[resource] = ""
            self._spawn(Reflector(self._api, self.decoder, resource, self._report, self._stop).run)
        return bool(new)

    def _apply(self, resource: ApiResource, obj: Object | UnreadableObject, gone: bool) -> bool:
        """An object is either readable or among the unreadable ones, never both."""
        unreadable = self.cluster.unreadable
        if not isinstance(obj, UnreadableObject):
            was_unreadable = bool(unreadable and unreadable.pop((resource.group, resource.kind, *_name(obj)), None))
            return (self._remove(obj) if gone else self._add(obj)) or was_unreadable
        before = unreadable.pop(obj.key, None)
        if before is None and (old := self._readable(resource, obj)):
            self._remove(old)
        if not gone:
            unreadable[obj.key] = obj
        return gone or before != obj

    def _readable(self, resource: ApiResource, obj: UnreadableObject) -> Object | None:
        """Its last version that could be read."""
        if resource == PODS:
            return self.cluster.pod(obj.namespace, obj.name)
        return next((old for old in self.cluster.objects() if _is(old, resource) and _name(old) == obj.key[2:]), None)

    def _add(self, obj: Object) -> bool:
        if isinstance(obj, Workload) and obj.key in self._written:
            ours, theirs = self.cluster.workloads[obj.key].resource_version, obj.resource_version
            # Versions of one kind are decimal numbers that only rise.
            if (len(theirs), theirs) < (len(ours), ours):
                return False
            del self._written[obj.key]
        if isinstance(obj, Pod) and obj.terminating and (old := self.cluster.pod(*obj.key)):
            # With our clock ahead, each pod that a shrink removes would look stuck at once, and cause another shrink.
            earliest = old.stuck_at if old.terminating else self._clock() + obj.grace + STUCK_AFTER
            if obj.stuck_at < earliest - _SKEW:
                obj = replace(obj, stuck_at=earliest)
        return self.cluster.add(obj)

    def _remove(self, obj: Object) -> bool:
        if isinstance(obj, Workload):
            self._written.pop(obj.key, None)
        return self.cluster.remove(obj)

    def _replace(self, listed: Listed) -> None:
        resource = listed.resource
        kind = resource.group, resource.kind
        failed = (*kind, "", "") in self.cluster.unreadable
        self.cluster.unreadable = {key: obj for key, obj in self.cluster.unreadable.items() if key[:2] != kind}
        present = {_name(obj) for obj in listed.objects if not isinstance(obj, UnreadableObject)}
        for obj in [obj for obj in self.cluster.objects() if _is(obj, resource) and _name(obj) not in present]:
            self._remove(obj)
        for item in listed.objects:
            if isinstance(item, UnreadableObject):
                self.cluster.unreadable[item.key] = item
                continue
            # A list from after our write is the truth even with a lower version, as after a restore of etcd.
            if isinstance(item, Workload) and self._written.get(item.key, 0) < listed.started:
                self._written.pop(item.key, None)
            self._add(item)
        del self._failures[resource]
        self.missing.pop(resource, None)
        if self._refused.pop(resource, None) or failed:
            mark_unread(self.cluster, self._refused)
        self._refusals[resource] = 0

    def _lose(self, lost: Lost) -> bool:
        resource, error = lost.resource, lost.error
        essential, was_read = resource in (NODES, PODS), resource in self._refusals
        if essential and (error.status == 404 or (error.status in (401, 403) and not was_read)):
            raise error
        if error.status == 404:
            log.info("The cluster no longer serves %s.", resource.kind)
            self._replace(Listed(resource, [], time.monotonic()))
            del self._watched[resource.group, resource.kind], self._refusals[resource]
            return True
        if resource in self._refused:
            return False
        if may_go_unread(resource, error):
            if not was_read or self._refusals[resource] + 1 >= _REFUSALS_BELIEVED:
                self._replace(Listed(resource, [], time.monotonic()))
                del self._refusals[resource]
                self._refused[resource] = lost.verb
                mark_unread(self.cluster, self._refused)
                return True
            self._refusals[resource] += 1
        self.faults[resource.kind] += 1
        self._failures[resource] += 1
        if self._failures[resource] >= _REFUSALS_BELIEVED and note_failure(self.cluster, resource, error):
            self.missing.pop(resource, None)
            mark_unread(self.cluster, self._refused)
        else:
            self.missing[resource] = str(error)
        return True


def _name(obj: Object) -> tuple[str, str]:
    return identity(obj)[2:]


def _is(obj: Object, resource: ApiResource) -> bool:
    if isinstance(obj, Pod):
        return resource is PODS
    if isinstance(obj, Workload):
        return obj.resource == resource
    return resource is NODES if isinstance(obj, Node) else type(obj) is FIELDS_IN_ANY_VERSION.get(resource)
