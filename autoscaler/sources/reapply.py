"""What becomes of a workload, and of its pods, when a manifest is applied to it."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.model.kube.meta import Workload
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.quantity import parse_list
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.fields.paths import Body, Entry, Steps, Unreadable, count, follow, get, steps
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.options import FINISHES_AT, PREFIX, RECORDED
from autoscaler.workloads.other_controllers import has_kueue_gate
from autoscaler.workloads.part import Part

_SET_BY_THE_SERVER = ("uid", "creationTimestamp", "deletionTimestamp", "generation", "managedFields")


class Reapplied(NamedTuple):
    """A workload after a manifest was applied to it, and what follows for its pods."""

    workload: Workload
    gone: list[Pod]
    """Its controller would delete them, and then be due any replacements."""
    relabelled: list[Pod]


def merged(under: Any, over: Any) -> Any:
    """A JSON merge patch, in which null removes a field."""
    if not isinstance(over, dict):
        return over
    fields = dict(under) if isinstance(under, dict) else {}
    for key, value in over.items():
        if value is None:
            fields.pop(key, None)
        else:
            fields[key] = merged(fields.get(key), value)
    return fields


def reapply(
    cluster: Cluster, catalog: Catalog, old: Workload | None, new: Workload, manifest: Body, keep_sizes: bool = False
) -> Reapplied:
    """`new` is `manifest`, decoded."""
    body = deepcopy(new.body)
    body.pop("status", None)
    for key in _SET_BY_THE_SERVER:
        body["metadata"].pop(key, None)
    kind = catalog.kind(new.resource.group, new.resource.kind)
    if old is None or kind is None:
        return Reapplied(replace(new, body=body, resource_version="", proposed=True), [], [])

    if _has_template(kind, old.body) and not _has_template(kind, body):
        body = merged(merged(old.body, body), {"metadata": _removals(manifest)})
    else:
        _keep_from(old.body, body, kind)
    if keep_sizes:
        _keep_sizes(old.body, body, kind)
    applied = catalog.decode(new.resource, body)
    before, after = (kind.parts_in(cluster, w, None) for w in (old, applied))
    changed = _options(old) != _options(applied) or list(map(_as_planned, before)) != list(map(_as_planned, after))

    gone: list[Pod] = []
    relabelled: list[Pod] = []
    upcoming = _groups(after)
    for name, (selector, templates) in _groups(before).items():
        next_selector, next_templates = upcoming.get(name, (None, []))
        if (selector, templates) == (next_selector, next_templates):
            continue
        pods = _pods(cluster, kind, old, selector)
        if selector != next_selector or list(map(_spec, templates)) != list(map(_spec, next_templates)):
            gone += pods
        elif templates:
            # A chart stamps its version on every template. The replacements would fit where these pods are.
            labels = dict.fromkeys(templates[0].metadata.labels) | next_templates[0].metadata.labels
            if templates[0].metadata.labels != next_templates[0].metadata.labels:
                relabelled += (replace(pod, labels=merged(pod.labels, labels)) for pod in pods)
    live = {part.name: part.size for part in before if part.running} | dict(old.replaced_sizes)
    replaced = tuple(
        (part.name, live[part.name]) for part in after if part.running and live.get(part.name, part.size) != part.size
    )
    return Reapplied(replace(applied, proposed=changed or old.proposed, replaced_sizes=replaced), gone, relabelled)


def _keep_sizes(live: Body, body: Body, kind: Kind) -> None:
    """As a GitOps tool does that is told to ignore the size."""
    path, live_entries = kind.spec.replicas, {name: entry for entry, name in kind.part_names(live).items()}
    completions = path.removesuffix("parallelism") + "completions"
    for entry, name in kind.part_names(body).items():
        if not _are_counts(body, (path, completions), entry):
            continue  # The API server would refuse the manifest, and the live size must not hide that.
        if name in live_entries and (size := get(live, path, live_entries[name])) is not None:
            # An Indexed Job's completions move with its size. Those of a queue of work do not.
            together = get(live, completions, live_entries[name]) == size
            for field in (steps(kept, entry) for kept in (path, *[completions] * together)):
                if isinstance(parent := follow(body, field[:-1]), dict):
                    parent[field[-1]] = size


def _are_counts(body: Body, paths: Iterable[str], entry: Entry) -> bool:
    try:
        for path in paths:
            count(body, path, entry)
    except Unreadable:
        return False
    return True


def _has_template(kind: Kind, body: Body) -> bool:
    """A manifest with none could not stand alone, so it is a patch."""
    return any(get(body, kind.spec.template, entry) for entry in kind.part_names(body))


def _removals(manifest: Body) -> Body:
    return {
        name: nulls
        for name in ("labels", "annotations")
        if isinstance(given := get(manifest, f"metadata.{name}"), dict)
        and (nulls := {key: None for key, value in given.items() if value is None})
    }


def _keep_from(live: Body, body: Body, kind: Kind) -> None:
    """The manifest speaks for the spec and for our annotations. What others wrote stays."""
    metadata = dict(live["metadata"])
    if "annotations" in metadata:
        metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if not k.startswith(PREFIX)}
    body["metadata"] = merged(metadata, body["metadata"])
    for name in RECORDED:
        # The owner may give a finish time in the manifest.
        if (value := live["metadata"].get("annotations", {}).get(name)) and (
            name != FINISHES_AT or name not in body["metadata"]["annotations"]
        ):
            body["metadata"]["annotations"][name] = value
    if "status" in live:
        body["status"] = live["status"]

    spec, live_entries = kind.spec, {name: entry for entry, name in kind.part_names(live).items()}
    for entry, name in kind.part_names(body).items():
        if name not in live_entries:
            continue
        omitted = [spec.selector] if spec.selector else []
        if get(body, spec.replicas, entry) is None:
            # An Indexed Job's completions move with its size.
            omitted += [spec.replicas, spec.replicas.removesuffix("parallelism") + "completions"]
        if has_kueue_gate(kind, live):
            omitted.append(f"{spec.template}.spec.schedulingGates")
        for path in omitted:
            _fill(body, steps(path, entry), get(live, path, live_entries[name]))


def _fill(body: Body, path: Steps, value: Any) -> None:
    if value is not None and isinstance(parent := follow(body, path[:-1]), dict):
        parent.setdefault(path[-1], value)


def _options(workload: Workload) -> list[dict[str, str]]:
    return [workload.body["metadata"].get(name, {}) for name in ("labels", "annotations")]


def _as_planned(part: Part) -> object:
    """What a part comes to. The bodies themselves differ by every default that the API server has filled in."""
    templates = (*part.templates, *(fixed.template for fixed in part.fixed if fixed.template))
    pods = [(template.metadata.labels, _spec(template)) for template in templates]
    return part.name, part.size, part.limits, part.skip, part.no_growth, [f.expected for f in part.fixed], pods


def _spec(template: PodTemplate) -> Any:
    """Comparable, though the API server writes 0.5 as 500m, and 1024Mi as 1Gi."""

    def exact(value: Any, name: str = "") -> Any:
        if isinstance(value, msgspec.Struct):
            return [exact(getattr(value, field), field) for field in value.__struct_fields__]
        if name in ("requests", "limits", "overhead"):
            return parse_list(value, name)
        return [exact(inner) for inner in value] if isinstance(value, tuple) else value

    return exact(shape_of(template.spec).spec), template.spec.node_name


def _groups(parts: list[Part]) -> dict[str, tuple[LabelSelector, list[PodTemplate]]]:
    """Each set of pods that should be running, by a name that a change leaves alone."""
    groups = {}
    for part in parts:
        if part.running and part.selector is not None:
            groups[part.name] = part.selector, list(part.templates)
            for fixed in part.fixed:
                groups[repr(fixed.selector)] = fixed.selector, [fixed.template] if fixed.template else []
    return groups


def _pods(cluster: Cluster, kind: Kind, workload: Workload, selector: LabelSelector) -> list[Pod]:
    pods = cluster.select(workload.namespace, selector)
    if not pods and kind.owns_pods:
        pods = [pod for pod in cluster.pods.get(workload.namespace, {}).values() if pod.owner]
    return [pod for pod in pods if pod.owner is None or kind.owns(workload, pod.owner)]
