"""`--snapshot`: a cluster from saved files."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from autoscaler.cluster import NOT_SAVED, Cluster
from autoscaler.model.errors import InputError
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.kube.dra import DEVICE_KINDS
from autoscaler.model.kube.meta import Key, Workload
from autoscaler.model.kube.objects import FIELDS, PODS, Object
from autoscaler.model.kube.pod import Pod
from autoscaler.model.settings import Settings
from autoscaler.model.times import parse_time
from autoscaler.sources.decode import Decoder, identity
from autoscaler.sources.files.documents import SAVE_IT
from autoscaler.sources.files.manifests import Manifest, given_twice, identify, listed_kind, nesting_refused, read_path
from autoscaler.sources.files.parsed import Batch
from autoscaler.sources.files.read_write import StrPath, name_of
from autoscaler.sources.snapshot.write import OPTIONAL_KINDS, SnapshotRecord, read_record, workload_name
from autoscaler.workloads.fields.paths import count

NO_PODS = "The snapshot has nodes but no running or waiting pods, so the cluster looks empty. Were pods saved, with -A?"
_WHOLE_DUMP = "APIService"
"""kubectl prints nothing of a kind that has no object. Our documented command asks for this one too, which every
cluster has and no plan needs, to show that it asked for all of `_ALWAYS_SERVED`."""
_ALWAYS_SERVED = {"HorizontalPodAutoscaler"} | {
    resource.kind
    for resource in FIELDS
    if resource.group in ("", "policy", "storage.k8s.io", "scheduling.k8s.io", "node.k8s.io")
    if resource.api_version.endswith("v1")
}
_PROGRESS_EVERY = 2000
_A_WHILE = 3600  # Longer than any command takes.


def read_snapshot(
    paths: Iterable[StrPath], settings: Settings, progress: Callable[[str, int], None] | None = None
) -> Cluster:
    """One cluster from files, folders and `-`, whatever their order. Raises InputError."""
    paths, reader = list(paths), _SnapshotReader(Decoder(settings), progress)
    for path in paths:
        with no_garbage_collection(), nesting_refused(path):
            for batches in read_path(path):
                reader.read_file(batches)
    if not reader.cluster.nodes:
        raise InputError(f"{', '.join(map(name_of, paths))}: the snapshot has no nodes. {SAVE_IT}")
    return reader.finish()


def _upgraded(obj: Object, records: Iterable[SnapshotRecord]) -> Object:
    """An object of an earlier release's snapshot, as this release would have saved it.

    The first release, which read no PodDisruptionBudget, kept neither of two flags of horovodrun. It took the slots
    from the MPIJob, and had no objection to a job without a cooldown range.
    """
    if not isinstance(obj, Workload) or all("PodDisruptionBudget" in (*r.read, *r.unread) for r in records):
        return obj
    slots = f"--slots-per-host={count(obj.body, 'spec.slotsPerWorker') or 1}"

    def with_flags(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: with_flags(inner) for key, inner in value.items()}
        if isinstance(value, list) and "horovodrun" in value[:2]:
            return [*(word for word in value if "--slots" not in word), slots, "--blacklist-cooldown-range"]
        return [with_flags(inner) for inner in value] if isinstance(value, list) else value

    return replace(obj, body=with_flags(obj.body))


class _SnapshotReader:
    """The cluster read so far, and which kinds its files can tell about."""

    def __init__(self, decoder: Decoder, progress: Callable[[str, int], None] | None) -> None:
        self.cluster = Cluster()
        self._decoder, self._progress = decoder, progress
        self._count = 0
        self._finished: set[Key] = set()
        self._others: dict[tuple[str, ...], Object] = {}
        self._records: list[SnapshotRecord] = []
        self._known: set[str] = set()
        """The kinds that some file can tell about."""
        self._warnings: set[str] = set()

    def read_file(self, batches: Iterable[Batch]) -> None:
        found: set[str] = set()
        records: list[SnapshotRecord] = []
        noted = None
        for batch in batches:
            index = None
            try:
                if batch.header is not None and batch.header is not noted:
                    self._note_list(noted := batch.header, found, records)
                # Most items are pods, and follow a pod. The guess saves a scan of each for its kind.
                kind = listed_kind(batch.header)
                expect_pod = False
                for index, item in enumerate(batch.items):  # noqa: B007 (an error names its place)
                    self._count += 1
                    if self._progress and not self._count % _PROGRESS_EVERY:
                        self._progress("objects", self._count)
                    if expect_pod and (pod := self._decoder.pod(item, kind)):
                        self._add_pod(pod)
                        continue
                    expect_pod = False
                    for manifest in identify(item, batch.header, self._decoder):
                        self._take(manifest, found, records)
                        expect_pod = manifest.resource == PODS and isinstance(item, Raw)
            except InputError as error:
                raise InputError(f"{batch.place(index)}: {error}") from None
        self._records += records
        if {_WHOLE_DUMP, "Node"} <= found:
            found |= _ALWAYS_SERVED
        # What `--with` added to a saved cluster says nothing about the rest of its kind.
        self._known |= found.difference(*(record.unread for record in records))

    def finish(self) -> Cluster:
        cluster, records = self.cluster, self._records
        known = self._known.union(*(record.read for record in records))
        if "ResourceSlice" in known:  # A dump of a cluster whose devices are all free has no claim to show.
            known |= set(DEVICE_KINDS).difference(*(record.unread for record in records))
        for kind in sorted(OPTIONAL_KINDS.union(*(record.unread for record in records)) - known):
            cluster.unread[kind] = min((r.unread[kind] for r in records if kind in r.unread), default=NOT_SAVED)

        cluster.unreadable = {obj.key: obj for record in records for obj in record.unreadable}
        proposed = {name for record in records for name in record.proposed}
        replaced = {name: tuple(sizes.items()) for record in records for name, sizes in record.replaced_sizes.items()}
        for workload in list(cluster.workloads.values()):
            if (name := workload_name(workload)) in proposed:
                cluster.add(replace(workload, proposed=True, replaced_sizes=replaced.get(name, ())))
        cluster.taken_at = max((parse_time(record.taken_at) for record in records), default=None)
        cluster.undated = cluster.taken_at is None
        if cluster.undated:
            # The file may be old, so a grace period that is long over by our clock does not show a pod to be stuck.
            now = int(cluster.planning_time())
            for pod in [pod for pod in cluster.terminating.values() if pod.stuck_at < now + _A_WHILE]:
                cluster.add(replace(pod, stuck_at=now + _A_WHILE))
        warnings = [warning for saved in sorted(record.warnings for record in records) for warning in saved]
        cluster.warnings = list(dict.fromkeys(warnings + sorted(self._warnings) + ([] if cluster.pods else [NO_PODS])))
        return cluster

    def _take(self, manifest: Manifest, found: set[str], records: list[SnapshotRecord]) -> None:
        kind = manifest.resource.kind
        if manifest.is_read:
            self._add(_upgraded(manifest.decode(self._decoder), records))
        elif kind.endswith("List"):
            self._note_list(manifest.fields(), found, records)
        if manifest.is_read or kind == _WHOLE_DUMP:
            found.add(kind)

    def _note_list(self, header: dict[str, Any], found: set[str], records: list[SnapshotRecord]) -> None:
        if "autoscale" in header and (record := read_record(header["autoscale"])) not in records:
            records.append(record)
        if resource := self._decoder.resource(str(header.get("apiVersion")), listed_kind(header)):
            found.add(resource.kind)  # An empty ResourceQuotaList does say that there are none.
        if isinstance(metadata := header.get("metadata"), dict) and metadata.get("continue") and "kind" in header:
            warning = f"A {header['kind']} in the snapshot is one page of a longer list, so objects may be missing."
            self._warnings.add(warning)

    def _add(self, obj: Object) -> None:
        if isinstance(obj, Pod):
            self._add_pod(obj)
            return
        if isinstance(obj, Workload):
            obj = replace(obj, resource_version="")  # It differs between dumps, and a file is never written to.
        if self._others.setdefault(identity(obj), obj) != obj:
            raise given_twice(obj)
        self.cluster.add(obj)

    def _add_pod(self, pod: Pod) -> None:
        earlier = self.cluster.pod(pod.namespace, pod.name)
        if pod.finished:
            if earlier is not None:
                raise given_twice(pod)
            self._finished.add(pod.key)
            self.cluster.add(pod)
        elif (self._finished and pod.key in self._finished) or (self.cluster.add(pod) and earlier is not None):
            raise given_twice(pod)
