"""A `jobs` rule with `enforce: true`, which a job's annotations may narrow and never override."""

from collections.abc import Mapping
from typing import Any

from autoscaler.model.times import format_duration


def within_rule(asked: Mapping[str, Any], rule: Mapping[str, Any]) -> dict[str, Any]:
    """The value that holds for each setting that the rule bears on. Both are by the fields of `JobOptions`."""
    own, values = {**rule, **asked}, dict(rule)
    if "max_replicas" in rule:
        values["max_replicas"] = min(own["max_replicas"], rule["max_replicas"])
    if "min_replicas" in rule:
        values["min_replicas"] = max(own["min_replicas"], rule["min_replicas"])
        if "max_replicas" in own:
            values["max_replicas"] = max(values.get("max_replicas", own["max_replicas"]), rule["min_replicas"])
    if "max_replicas" in rule and "min_replicas" in own:
        values["min_replicas"] = min(values.get("min_replicas", own["min_replicas"]), rule["max_replicas"])
    if "step" in rule and own["step"] % rule["step"] == 0:
        values["step"] = own["step"]
    if "sizes" in rule:
        values["sizes"] = tuple(sorted({*own["sizes"]} & {*rule["sizes"]})) or rule["sizes"]
    return values


def written(value: Any) -> str:
    """A value as its annotation would have it."""
    if isinstance(value, tuple):
        return ",".join("{}={:g}".format(*item) if isinstance(item, tuple) else str(item) for item in value)
    return format_duration(value) if isinstance(value, float) else str(value).lower()
