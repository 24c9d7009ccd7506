"""The fields that are kept of a kind's objects. All others are dropped when one is decoded."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.admission import PAUSED
from autoscaler.model.kube.pod import MARKS, marks_in
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.kube.storage import ClaimTemplate
from autoscaler.workloads.fields.paths import Body, Entry, Tree, entries, get, graft, items, shown, steps, text
from autoscaler.workloads.fields.templates import WORKERS
from autoscaler.workloads.launchers.command import short_command
from autoscaler.workloads.options import PREFIX, meant_for_us

CONDITIONS = "status.conditions"


def kept_fields(
    spec: KindSpec,
    reads: Sequence[str],
    other_templates: Sequence[str],
    claim_templates: str,
    conditions: Sequence[str],
) -> Tree:
    """The fields that `spec` names, and those that a built-in kind reads beyond them."""
    kept: Tree = {}
    for path in (spec.template, *other_templates, *(fixed.template for fixed in spec.fixed_parts)):
        if path:
            graft(kept, steps(path), _trim_template)
    if spec.selector:
        graft(kept, steps(spec.selector), partial(_trim_as, LabelSelector))
    if claim_templates:
        graft(kept, steps(claim_templates), partial(_trim_as, list[ClaimTemplate]))
    types = (*spec.finished.get(CONDITIONS, ()), *spec.suspended.get(CONDITIONS, ()), *conditions)
    if types:
        graft(kept, steps(CONDITIONS), partial(_true_conditions, types))
    paths = [spec.replicas, spec.min_replicas, spec.max_replicas, spec.pods_per_replica, spec.part_name]
    paths += [spec.succeeded, *spec.finished, *spec.suspended, *(fixed.replicas for fixed in spec.fixed_parts)]
    if "*" in spec.succeeded:
        paths.append(spec.succeeded.partition("*")[0] + "*.name")
    for path in (*paths, *reads):
        if path and path != CONDITIONS:
            graft(kept, steps(path))
    return kept


def _trim_template(template: Any) -> Body | str:
    """What is kept of a pod template. A bad one is kept as the complaint about it, for `read_template` to report."""
    if isinstance(template, str):
        return template
    try:
        fields = msgspec.convert(template, PodTemplate)
    except msgspec.ValidationError as error:
        return str(error)
    kept: Body = msgspec.json.decode(msgspec.json.encode(fields.noting_unknown_field(template)))
    if isinstance(given := get(template, "metadata.annotations"), dict):
        # These have no effect here, and are kept for a hint that says so.
        annotations = {
            key: "" for key in map(str, given) if (key.startswith(PREFIX) and key != PAUSED) or meant_for_us(key)
        }
        if WORKERS in given:
            annotations[WORKERS] = str(given[WORKERS])[:20]
        if annotations := annotations | {mark: MARKS[mark] for mark in marks_in(given)}:
            kept.setdefault("metadata", {}).setdefault("annotations", {}).update(annotations)
    if get(kept, "metadata.annotations") == {}:
        del kept["metadata"]["annotations"]
    for container, whole in zip(items(kept, "spec.containers"), items(template, "spec.containers"), strict=False):
        container |= short_command(whole, items(template, "spec.volumes"))
    if policy := text(template, "spec.restartPolicy"):
        kept["spec"]["restartPolicy"] = policy
    return kept


def _trim_as(fields: Any, value: Any) -> Any:
    """What the type `fields` declares of a value. A bad value is kept as the complaint about it, like a template."""
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(msgspec.json.encode(msgspec.convert(value, fields)))
    except msgspec.ValidationError as error:
        return str(error)


def _true_conditions(types: Sequence[str | bool], conditions: Any) -> list[Body] | None:
    return [
        {"type": condition["type"], "status": "True"}
        for _, condition in entries(conditions)
        if get(condition, "type") in types and get(condition, "status") in ("True", True)
    ] or None


def says(body: Body, entry: Entry, signs: Mapping[str, tuple[str | bool, ...]]) -> str:
    """The first sign that the object shows of being finished or suspended, in words."""
    for path, values in signs.items():
        if path == CONDITIONS:
            for condition in items(body, path):
                if condition["type"] in values:
                    return f"condition {condition['type']}"
        elif (value := get(body, path, entry)) is not None and value in values:
            return f"{shown(path, entry)} is {str(value).lower() if isinstance(value, bool) else value}"
    return ""
