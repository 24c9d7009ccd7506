"""Reads any kind from its `KindSpec`. A built-in kind subclasses `Kind` only for what that cannot describe."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import ClassVar

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.meta import Owner, Workload, WorkloadKey
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.reasons import Reason
from autoscaler.workloads import removal
from autoscaler.workloads.fields.kept import kept_fields, says
from autoscaler.workloads.fields.metadata import trim_metadata
from autoscaler.workloads.fields.paths import (
    Body,
    Entry,
    Steps,
    Unreadable,
    Writes,
    count,
    entries,
    follow,
    get,
    shown,
    steps,
    text,
    trim,
)
from autoscaler.workloads.fields.templates import WORKERS, check_template, like_newest, read_template
from autoscaler.workloads.findings import Finding
from autoscaler.workloads.launchers.command import has_own_store, launch_of
from autoscaler.workloads.launchers.known import USE_TORCHRUN
from autoscaler.workloads.launchers.shell import UNKNOWN
from autoscaler.workloads.launchers.signs import LIBRARY, signs_of
from autoscaler.workloads.part import Fixed, Limit, Part

# Kubernetes supports no more pods in a cluster, and each replica is held in memory.
MOST_PODS = 150_000
MOST_PARTS = 200
# What a CRD puts in place of a maximum that was left out.
_NO_MAXIMUM = 2**31 - 1


class Kind:
    """How to read and resize the objects of one kind: its `KindSpec`, and the fields that are kept of each object."""

    reads: ClassVar[tuple[str, ...]] = ()
    """The paths that it reads beyond those of its `KindSpec`."""
    conditions: ClassVar[tuple[str, ...]] = ()
    """The further types of `status.conditions` that it reads. One is kept only while it is True."""
    other_templates: ClassVar[tuple[str, ...]] = ()
    """The paths of further pod templates."""
    claim_templates: ClassVar[str] = ""
    """The path of its `volumeClaimTemplates`."""
    validated: ClassVar[bool] = False
    """The API server refuses a bad template of this kind, so one is an error in the input and not a skip."""
    owns_pods: ClassVar[bool] = False
    """Its pods can be told by their owner alone."""
    patched: ClassVar[bool] = True
    """Whether a resize ever writes to an object of this kind."""
    picks_pods: ClassVar[bool] = False
    """A shrink names the pods that go."""
    independent_parts: ClassVar[bool] = False
    """No field depends on the sizes of two parts, so one patch may resize several."""
    may_be_empty: ClassVar[bool] = False
    """A size of 0 is an ordinary state, and not somebody's way of stopping it."""
    passive_owners: ClassVar[tuple[str, ...]] = ()
    """Kinds that create it and then leave its size alone."""
    stopped_by: ClassVar[tuple[str, bool | int] | None] = None
    """The field, and its value, that stop all its pods for a resize by restart."""
    kueue: ClassVar[str] = "requeues"
    """What Kueue does on a resize: `requeues` it, allows it if marked `elastic`, or admits each pod: `per-pod`."""
    requires: ClassVar[str] = ""
    """What its cluster needs for a resize, which no manifest shows."""
    unproven: ClassVar[Finding] = Finding(
        "unproven",
        "nothing shows that it can run at another size: a shrink could end it or drop work, and a growth could run "
        "copies of it",
        f"if its pods train one model, {USE_TORCHRUN}, all under `{LIBRARY} --`. If a script that cannot be seen has "
        "a range already, or its pods take their work from a queue, set autoscale/resize: in-place. Never set that for "
        "pods with fixed shards",
    )
    """What is said of a job that shows no way to run at another size."""

    def __init__(self, spec: KindSpec) -> None:
        self.spec = spec
        self.resource = spec.resource
        self.told_size_at: Steps = (*steps(spec.template), "metadata", "annotations", WORKERS)
        self.kept = kept_fields(spec, self.reads, self.other_templates, self.claim_templates, self.conditions)

    def trim(self, obj: Body) -> Body:
        """The fields that are kept of an object. Raises ValueError for one that the API server would refuse."""
        body: Body = trim(obj, self.kept)
        # Only the managers of one field are kept: the size, or while it is stopped, what stops it.
        stopped = self.stopped_by and get(obj, self.stopped_by[0]) == self.stopped_by[1]
        field = self.stopped_by[0] if self.stopped_by and stopped else self.spec.replicas
        body["metadata"] = trim_metadata(obj.get("metadata"), steps(field))
        if self.validated:
            check_template(body, self.spec.template)
        return body

    def children(self, workload: Workload, cluster: Cluster) -> tuple[Workload, ...]:
        """The workloads that its controller makes to run it."""
        return ()

    def resized_object(self, workload: Workload) -> WorkloadKey:
        """The object that has its size, and our annotations."""
        return workload.key

    def listed_as(self, part: Part) -> str:
        """The part's name in its `JobKey`."""
        return "" if len(self.spec.worker_parts) == 1 else part.name

    def parts(self, workload: Workload, children: tuple[Workload, ...], chosen: Sequence[str] | None) -> list[Part]:
        """The resizable parts: those `chosen`, the usual ones if that is empty, or all if it is None."""
        names, size = self.part_names(workload.body), 0
        try:
            size = self._total_size(workload.body, names)
            workers = self.workers(names, chosen)
        except Unreadable as error:
            part = Part(workload, size=size)
            self.read_state(part)
            part.stop("invalid", str(error))
            return [part]
        parts = [Part(workload, names[entry], entry, children) for entry in workers]
        others = {entry: name for entry, name in names.items() if entry not in workers}
        for part in parts:
            try:
                self.read_state(part)
                self._read(part, others)
                self.adjust(part)
                if not any(earlier.fixed for earlier in parts) and part.running:
                    part.fixed = self.fixed(workload.body, others)
            except Unreadable as error:
                part.stop("invalid", f"{error}; correct it")
        return parts

    def parts_in(self, cluster: Cluster, workload: Workload, chosen: Sequence[str] | None) -> list[Part]:
        """The same, with the children that it has in this cluster."""
        return self.parts(workload, self.children(workload, cluster), chosen)

    def _total_size(self, body: Body, names: Mapping[Entry, str]) -> int:
        """The replicas of all its parts. The caps are on the whole object, since each part costs time and memory."""
        if len(names) > MOST_PARTS:
            raise Unreadable(
                f"{self.spec.parts} has more than the {MOST_PARTS} entries that are read; split the object"
            )
        replicas = pods = 0
        for entry in names:
            with suppress(Unreadable):  # It is reported when its part is read.
                replicas += (size := self.size(body, entry))
                pods += max(size, 1) * self.width(body, entry)
        if pods > MOST_PODS:
            raise Unreadable(f"it asks for more than the {MOST_PODS} pods of a cluster; correct it")
        return replicas

    def part_names(self, body: Body) -> dict[Entry, str]:
        """The name of each part, fixed ones too, by its place in the object."""
        if not self.spec.parts:
            return {None: ""}
        return {
            entry: text(body, self.spec.part_name, entry) or str(entry)
            for entry, _ in entries(get(body, self.spec.parts))
        }

    def workers(self, names: Mapping[Entry, str], chosen: Sequence[str] | None) -> list[Entry]:
        """Where the parts are that may be resized. `chosen` is as for `parts`."""
        if not self.spec.parts:
            return [None]
        allowed = [name.lower() for name in self.spec.worker_parts]
        found = {entry: name for entry, name in names.items() if not allowed or name.lower() in allowed}
        if not found:
            wanted = " or ".join(self.spec.worker_parts) or "entry"
            raise Unreadable(f"{self.spec.parts} has no {wanted}, so there is nothing to resize")
        if len(set(found.values())) < len(found):
            raise Unreadable(f"two entries of {self.spec.parts} have one name; rename one")
        known = {name.lower() for name in found.values()}
        if absent := [name for name in chosen or () if name.lower() not in known]:
            raise Unreadable(f"autoscale/parts names {absent[0][:63]}; choose among {', '.join(found.values())}")
        picked = {name.lower() for name in chosen or known}
        return [entry for entry, name in found.items() if name.lower() in picked]

    def read_state(self, part: Part) -> None:
        """Stops a part whose object is finished, suspended or being deleted."""
        if said := says(part.body, part.entry, self.spec.finished):
            part.stop("finished", f"it has finished ({said})")
        elif "deletionTimestamp" in part.body["metadata"]:
            part.stop("deleting", "it is being deleted")
        elif said := says(part.body, part.entry, self.spec.suspended):
            part.stop("suspended", f"it is suspended ({said}); it is managed again once resumed")

    def _read(self, part: Part, others: Mapping[Entry, str]) -> None:
        spec, body, entry = self.spec, part.body, part.entry
        part.size = self.size(body, entry)
        width = self.width(body, entry)
        if not width:
            raise Unreadable(f"{shown(spec.pods_per_replica, entry)} is 0")
        low, high = count(body, spec.min_replicas, entry), count(body, spec.max_replicas, entry)
        high = None if high == _NO_MAXIMUM else high
        if low is not None or high is not None:
            fields = [shown(path, entry) for path in (spec.min_replicas, spec.max_replicas) if path]
            source = fields[0].rpartition(".")[0] if len(fields) > 1 else fields[0]
            part.limits.append(Limit(source, low, high, states_minimum=bool(low)))  # A CRD may fill in 0.
        labels = self.labels(spec.pod_labels, body, part.name)
        part.templates = (self.template(body, spec.template, entry, labels),) * width
        part.selector = self.selector(body, entry, labels)
        part.order = spec.removal_order
        self._read_commands(part, others)
        if self.succeeded(body, part.name):
            self.on_success(part)
        if part.size == 0 and not self.may_be_empty:
            part.refuse("suspended", f"{shown(spec.replicas, entry)} is 0; raise it to have the job managed again")

    def _read_commands(self, part: Part, others: Mapping[Entry, str]) -> None:
        """Finds its launcher, which runs in the workers' own pods or in those of a fixed part, one of `others`."""
        own = get(part.body, self.spec.template, part.entry)
        fixed = {entry: get(part.body, self.spec.template, entry) for entry in others}
        runs = {entry: run for entry, template in fixed.items() if (run := launch_of(template))}
        part.launch, part.signs = launch_of(own), signs_of([own])
        if part.launch is None:
            # mpirun and its like run in a pod of their own, and start the workers from there.
            for entry, run in runs.items():
                if run.launcher.hosts:
                    part.launch, part.signs = run.from_one_pod(), signs_of([fixed[entry], own])
            return
        alike = [entry for entry, run in runs.items() if run.launcher is part.launch.launcher]
        part.other_pods = sum(self._pods(part.body, entry) for entry in alike)
        part.other_launches = tuple(runs[entry] for entry in alike)
        part.signs = signs_of([own, *(fixed[entry] for entry in alike)])
        part.own_store = all(map(has_own_store, [own, *(fixed[entry] for entry in alike)]))
        if type(self) is Kind and part.launch.launcher.reads_pet and part.launch.get("nnodes") is None:
            # The operator of a kind that is known only by its KindSpec may set the variables, as Kubeflow's does.
            unseen = dict.fromkeys(("nnodes", "max-restarts", "rdzv-backend"), UNKNOWN)
            part.launch = part.launch._replace(variables=unseen | dict(part.launch.variables))

    def fixed(self, body: Body, others: Mapping[Entry, str]) -> list[Fixed]:
        """The parts that are never resized: the `others` among its entries, and the spec's `fixed_parts`."""
        spec, fixed = self.spec, []
        for entry, name in others.items():
            labels = self.labels(spec.pod_labels, body, name)
            template = _named(self.template(body, spec.template, entry, labels), name)
            fixed.append(Fixed(self.selector(body, entry, labels), template, self.expected(body, entry, name)))
        for part in spec.fixed_parts:
            labels = self.labels(part.pod_labels, body, "")
            role = next((value for value in part.pod_labels.values() if "{" not in value), "")
            own = _named(self.template(body, part.template, None, labels), role) if get(body, part.template) else None
            size = count(body, part.replicas)
            fixed.append(Fixed(LabelSelector(labels), own, 1 if size is None else size))
        if sum(f.expected for f in fixed) > MOST_PODS:
            raise Unreadable(f"its fixed parts ask for more than the {MOST_PODS} pods of a cluster")
        return fixed

    def size(self, body: Body, entry: Entry) -> int:
        size = count(body, self.spec.replicas, entry)
        return self.spec.default_replicas if size is None else size

    def width(self, body: Body, entry: Entry) -> int:
        """The pods of one replica."""
        width = count(body, self.spec.pods_per_replica, entry)
        return 1 if width is None else width

    def _pods(self, body: Body, entry: Entry) -> int:
        return self.size(body, entry) * self.width(body, entry)

    def expected(self, body: Body, entry: Entry, name: str) -> int:
        """How many pods a fixed part should have now."""
        if says(body, entry, self.spec.suspended):
            return 0
        return max(0, self._pods(body, entry) - self.succeeded(body, name))

    def labels(self, patterns: Mapping[str, str], body: Body, part: str) -> dict[str, str]:
        """The labels that its controller gives a part's pods. An object with no uid yet lacks those that need one."""
        meta = body["metadata"]
        return {
            key: pattern.format(name=meta["name"], uid=meta.get("uid"), part=part)
            for key, pattern in patterns.items()
            if "uid" in meta or "{uid}" not in pattern
        }

    def template(self, body: Body, path: str, entry: Entry, labels: Mapping[str, str]) -> PodTemplate:
        return read_template(body, path, entry, labels)

    def selector(self, body: Body, entry: Entry, labels: dict[str, str]) -> LabelSelector:
        given = get(body, self.spec.selector, entry)
        if isinstance(given, str):
            raise Unreadable(f"{shown(self.spec.selector, entry)} is not a label selector: {given}")
        if given:
            return msgspec.convert(given, LabelSelector)
        if "uid" not in body["metadata"] and not any("{name}" in value for value in self.spec.pod_labels.values()):
            labels = {}
        # An empty selector would take in the whole namespace; no pod has a label without a name.
        return LabelSelector(labels or {"": ""})

    def succeeded_at(self, body: Body, part: str) -> Steps:
        """The field that counts a part's workers that have succeeded."""
        entry: Entry = part
        if "*" in self.spec.succeeded:
            for key, value in entries(get(body, self.spec.succeeded.partition(".*")[0])):
                if (key if isinstance(key, str) else text(value, "name")).lower() == part.lower():
                    entry = key
        return steps(self.spec.succeeded, entry) if self.spec.succeeded else ()

    def succeeded(self, body: Body, part: str) -> int:
        value = follow(body, self.succeeded_at(body, part))
        return max(0, value) if type(value) is int else 0

    def on_success(self, part: Part) -> None:
        """Called when some of its workers have succeeded."""
        part.refuse("finishing", "its workers have begun to succeed, so it is left to finish")
        part.replenished = False

    def on_succeeded_pods(self, part: Part, pods: list[Pod]) -> None:
        """Called with the workers that have succeeded, since their own status shows that before the job's does."""
        if part.order == "highest-index":
            # One beyond the size is what a shrink has left behind.
            with suppress(ValueError):
                pods = [pod for pod, index in zip(pods, self.indexes(pods), strict=True) if index < part.size]
        if pods:
            self.on_success(part)

    def adjust(self, part: Part) -> None:
        """Apply this kind's own rules, as far as the object alone shows them."""

    def check_pods(self, part: Part, pods: list[Pod]) -> Reason | None:
        """A reason to skip it that shows only in its pods."""
        return None

    def owns(self, workload: Workload, owner: Owner) -> bool:
        """Whether a pod with this owner is its own. Labels alone would take in those of an earlier namesake."""
        if owner.kind != self.spec.kind:
            return not self.owns_pods
        uid = workload.body["metadata"].get("uid")
        return owner.name == workload.name and (not uid or owner.uid in (uid, ""))

    def live(self, part: Part, pods: list[Pod]) -> list[Pod]:
        """The pods that are its own and not terminating, sorted by name."""
        live = [pod for pod in pods if not pod.terminating]
        owners = [pod.owner for pod in live]
        # Comparing costs less than hashing, and nearly always there is one owner.
        distinct = owners[:1] if not owners or owners.count(owners[0]) == len(owners) else set(owners)
        if foreign := {owner for owner in distinct if owner and not self.owns(part.workload, owner)}:
            live = [pod for pod in live if pod.owner not in foreign]
        live.sort(key=attrgetter("name"))
        return live

    def indexes(self, pods: list[Pod]) -> list[int]:
        """The number of each pod's replica. Raises ValueError if a pod has none."""
        label = self.spec.index_label
        return [int(pod.labels.get(label) or pod.name.rpartition("-")[2]) for pod in pods]

    def missing(self, part: Part, group: removal.ReplicaPods) -> tuple[int, ...]:
        """The pods that its controller has yet to add to a replica, as indexes into the part's templates."""
        return tuple(range(len(group), len(part.templates))) if part.replenished else ()

    def rank(self, part: Part, pods: list[Pod]) -> removal.Ranked:
        """Its pods, which are sorted by name, as replicas in the order in which its controller removes them."""
        width, missing = len(part.templates), partial(self.missing, part)
        if part.order == "highest-index":
            try:
                indexes = self.indexes(pods)
            except ValueError:
                pass
            else:
                if part.first_index:
                    indexes = [index - part.first_index for index in indexes]
                return removal.by_index(pods, indexes, part.size, width, missing)
        elif part.order != "unknown" and width == 1:
            return removal.by_state(pods, part.size, part.order, missing)
        return removal.unordered(removal.in_groups(pods, width, self.spec.index_label), part.size, missing)

    def next_templates(self, part: Part, pods: list[Pod]) -> tuple[PodTemplate, ...]:
        """The templates, with what its live pods tell about the next ones."""
        return (like_newest(part.templates[0], pods),) * len(part.templates)

    def writes(self, part: Part, target: int, removes: Sequence[str], cluster: Cluster) -> Writes:
        """The fields that a resize in place sets."""
        return self.size_writes(part, target)

    def size_writes(self, part: Part, target: int) -> Writes:
        """The fields that hold a part's size, with their new values."""
        return {steps(self.spec.replicas, part.entry): target}

    def restarts(self, part: Part) -> bool:
        """Whether its pods can all be stopped, and started at another size."""
        return self.stopped_by is not None

    def told_size(self, part: Part) -> str | None:
        """The template annotation from which its pods read their number, where no operator tells them."""
        told: str | None = None if self.spec.parts else follow(part.body, self.told_size_at)
        return told


class Tasks(Kind):
    """A kind with a list of parts, of which one is taken for the workers."""

    def workers(self, names: Mapping[Entry, str], chosen: Sequence[str] | None) -> list[Entry]:
        """Resizing a parameter server or a driver would break the job, so in doubt the user must choose."""
        found = super().workers(names, chosen)
        if chosen is None or chosen or len(found) == 1:
            return found
        named = [entry for entry in found if names[entry].lower() in ("worker", "workers")]
        if len(named) != 1:
            raise Unreadable(f"which of {', '.join(names.values())} are its workers? Name them in autoscale/parts")
        return named


def _named(template: PodTemplate, name: str) -> PodTemplate:
    return msgspec.structs.replace(template, metadata=msgspec.structs.replace(template.metadata, name=name))
