"""The fields that are kept of a kind's objects. All others are dropped when one is decoded."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.workloads.fields.paths import Body, Entry, Tree, entries, get, graft, items, shown, steps
from autoscaler.workloads.fields.templates import trim_template

CONDITIONS = "status.conditions"


def kept_fields(
    spec: KindSpec, reads: Sequence[str], other_templates: Sequence[str], conditions: Sequence[str]
) -> Tree:
    """Those that `spec` names, and these further paths, pod templates and types of condition."""
    kept: Tree = {}
    for path in (spec.template, *other_templates, *(fixed.template for fixed in spec.fixed_parts)):
        if path:
            graft(kept, steps(path), trim_template)
    if spec.selector:
        graft(kept, steps(spec.selector), _trim_selector)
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


def _trim_selector(selector: Any) -> Any:
    """Like a template, a bad one is kept as the complaint about it."""
    if isinstance(selector, str):
        return selector
    try:
        return msgspec.json.decode(msgspec.json.encode(msgspec.convert(selector, LabelSelector)))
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
