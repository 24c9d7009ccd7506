"""A parsed object as its author meant it: with no nulls, and with text where Kubernetes wants text."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from msgspec import inspect

from autoscaler.model.kube.meta import ApiResource, Condition, Labels
from autoscaler.model.kube.objects import FIELDS
from autoscaler.model.kube.pod_spec import PodSpec
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.sources.files.parsed import AsTyped


class _Schema(NamedTuple):
    """Where the text is in a value."""

    is_text: bool = False
    fields: Mapping[str, "_Schema"] = {}
    each: "_Schema | None" = None
    """Of every item of a list, or value of a map."""
    null_is_empty: bool = False
    """A label with no value is there, and empty, as the API server reads it."""


def _schema_of(annotation: Any) -> _Schema:
    def convert(info: inspect.Type) -> _Schema:
        match info:
            case inspect.StructType():
                return _Schema(fields={field.encode_name: convert(field.type) for field in info.fields})
            case inspect.DictType(value_type=inner) | inspect.CollectionType(item_type=inner):
                return _Schema(each=convert(inner), null_is_empty=isinstance(inner, inspect.StrType))
            case inspect.UnionType(types=(inner, inspect.NoneType())):
                return convert(inner)
        return _Schema(is_text=isinstance(info, inspect.StrType))

    return convert(inspect.type_info(annotation))


_ANY, _TEXT = _Schema(), _Schema(is_text=True)
_POD_SPEC, _SELECTOR = _schema_of(PodSpec), _schema_of(LabelSelector)

# A workload may be of any kind, so its text is known by the names that Kubernetes' conventions give it.
_BY_NAME = {
    "labels": _schema_of(Labels),
    "annotations": _Schema(each=_TEXT),
    "conditions": _schema_of(list[Condition]),
    **dict.fromkeys(("name", "namespace", "uid", "resourceVersion", "groupName", "priorityClassName"), _TEXT),
}


def coerce(resource: ApiResource, manifest: dict[str, Any]) -> dict[str, Any]:
    """A copy. What is wrong in other ways is left for decoding to report."""
    return _coerce_fields(manifest, _schema(resource))


@cache
def _schema(resource: ApiResource) -> _Schema:
    return _schema_of(FIELDS[resource]) if resource in FIELDS else _ANY


def _coerce(value: Any, schema: _Schema) -> Any:
    if isinstance(value, dict):
        return _coerce_fields(value, schema)
    if isinstance(value, list):
        return [item if type(item) is str else _coerce(item, schema.each or _ANY) for item in value if item is not None]
    if schema.is_text:
        return str(value).lower() if isinstance(value, bool) else str(value)
    if isinstance(value, AsTyped):
        value = value.value
    # kubectl takes 2.0 for a count.
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _coerce_fields(fields: dict[str, Any], schema: _Schema) -> dict[str, Any]:
    if schema is _ANY:
        if "containers" in fields:
            schema = _POD_SPEC
        elif "matchLabels" in fields or "matchExpressions" in fields:
            schema = _SELECTOR
    coerced = {}
    for key, value in fields.items():
        if type(value) is str:
            coerced[key] = value
        elif value is not None:
            coerced[key] = _coerce(value, schema.each or schema.fields.get(key) or _BY_NAME.get(key, _ANY))
        elif schema.null_is_empty:
            coerced[key] = ""
    return coerced
