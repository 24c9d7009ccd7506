"""Writes the JSON schemas in this folder from the types that the code declares: `make schemas`.

A class's docstring describes it, and the string under a field describes that field.
"""

import ast
import inspect
import json
import re
from itertools import pairwise
from pathlib import Path

import msgspec

from autoscaler.cli.commands.plan import GATES
from autoscaler.explain.opting_in import OptIn
from autoscaler.model.plan import Plan
from autoscaler.model.settings import Settings
from autoscaler.planning.policies import POLICIES
from autoscaler.reports.plan.baseline import Difference
from autoscaler.reports.plan.gates import Gate
from autoscaler.sources.config.notations import PARSERS
from autoscaler.sources.config.rules import OPERATORS, RULE_SETTINGS, SELECTORS

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
TEXT = {"type": "string"}
SCALAR = {"type": ["string", "number", "boolean"]}
SWITCH = {"enum": [True, False, "true", "false"]}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def any_of(*choices):
    return {"anyOf": list(choices)}


def list_of(item):
    return {"type": "array", "items": item}


def map_of(value):
    return {"type": "object", "additionalProperties": value}


def matching(pattern):
    return TEXT | {"pattern": f"^({pattern})$"}


def record(properties, **more):
    return {"type": "object", "properties": properties, **more}


def described(text, schema):
    return {"description": text} | schema


COUNT = any_of({"type": "integer", "minimum": 1}, matching("[1-9][0-9]*"))
PATTERN = described("A shell-style pattern.", TEXT | {"minLength": 1})
EXPRESSION = {"key": TEXT, "operator": {"enum": list(OPERATORS)}, "values": list_of(SCALAR)}
SELECTOR = {
    "matchLabels": ref("labels"),
    "matchExpressions": list_of(record(EXPRESSION, required=["key", "operator"], additionalProperties=False)),
}
RULE = dict.fromkeys(RULE_SETTINGS, SCALAR) | {
    **dict.fromkeys(("kind", "namespace", "name"), PATTERN),
    "labels": ref("label-selector"),
    "enabled": described("False keeps the jobs that match out.", SWITCH),
    "min_replicas": any_of(COUNT, {"enum": [0, "0"]}),
    "max_replicas": COUNT,
    "step": described("Only multiples of this.", COUNT),
    "sizes": described("Only these sizes.", any_of(list_of(COUNT), COUNT, TEXT)),
    "parts": described("Which parts of an object are resized.", any_of(list_of(TEXT), TEXT)),
    "paused": SWITCH,
    "cooldown": ref("duration"),
    "throughput": described(
        "Its speed at some sizes.", any_of(map_of({"type": "number", "exclusiveMinimum": 0}), TEXT)
    ),
    "restart_cost": ref("duration"),
    "enforce": described("A job's annotations may narrow this rule, and never override it.", SWITCH),
}
# What each parser accepts. A form that is not listed here accepts anything, and leaves the check to its parser.
FORMS = {
    "share": any_of(
        {"type": "number", "minimum": 0, "maximum": 1},
        matching(r"0?\.[0-9]+|0|1(\.0*)?|(100(\.0*)?|[0-9]{1,2}(\.[0-9]+)?) ?%"),
    ),
    "ceiling": ref("share") | {"not": any_of({"const": 0}, matching("[0.]+ ?%?"))},
    "max-load": any_of(
        ref("ceiling"),
        map_of(ref("ceiling")) | {"propertyNames": matching("cpu|memory|ephemeral-storage|pods|hugepages-.+|.+/.+")},
    ),
    "duration": any_of(matching(r"0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+"), {"const": 0}),
    "policy": {"enum": list(POLICIES)},
    "namespaces": any_of(list_of(matching("[a-z0-9]([-a-z0-9]*[a-z0-9])?")), TEXT),
    "labels": map_of(SCALAR),
    "label-selector": any_of(ref("labels"), record(SELECTOR, additionalProperties=False)) | {"minProperties": 1},
    "headers": map_of(SCALAR),
    "amounts": map_of({"type": ["string", "number"]}),
    "label-keys": any_of(list_of(TEXT), TEXT),
    "schedule": TEXT | {"minLength": 1},
    "toleration": record(dict.fromkeys(("key", "operator", "value", "effect"), SCALAR), additionalProperties=False),
    "weight": any_of({"type": "number", "exclusiveMinimum": 0}, TEXT),
    "team-key": any_of({"const": "namespace"}, record({"label": TEXT}, required=["label"])),
    "namespace-patterns": any_of(list_of(PATTERN), TEXT),
    "rule": record(RULE, **any_of(*({"required": [key]} for key in SELECTORS))),
}


def definitions(*roots):
    """msgspec's schema of each class, with the descriptions of its fields."""
    _, found = msgspec.json.schema_components(roots, schema_hook=lambda _: {"type": "number"})
    for cls in classes(msgspec.inspect.multi_type_info(roots)):
        for field, below in pairwise(ast.parse(inspect.getsource(cls)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                found[cls.__name__]["properties"][field.target.id]["description"] = " ".join(below.value.value.split())
    return found


def classes(info):
    if isinstance(info, tuple):
        return set().union(*map(classes, info))
    if not isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field):
        return set()
    return classes(msgspec.structs.astuple(info)) | ({info.cls} if hasattr(info, "fields") else set())


def plan_schema():
    found = definitions(Plan, Difference, Gate, OptIn)
    for definition in found.values():
        if "properties" in definition:
            definition["required"] = list(definition["properties"])  # Defaults are printed too.
    found["Gate"]["properties"]["name"]["enum"] = [*GATES, "max-age"]
    for name in ("before", "after"):
        found["Load"]["properties"][name]["minimum"] = 0
    found["Load"]["properties"]["max"] |= {"exclusiveMinimum": 0, "maximum": 1}
    for name in ("JobPlan", "Waiting"):
        found[name]["properties"]["placements"]["additionalProperties"]["minimum"] = 1
        # Codes may be added, so a published schema must not list them.
        found[name]["properties"]["reason"] = described("A stable code.", matching("[a-z]+(-[a-z]+)*"))
    plan = found.pop("Plan")
    plan["properties"]["taken_at"]["format"] = "date-time"
    plan["properties"] |= {
        "schema_version": {"const": 1},
        "differences": described("Only with --baseline.", list_of(ref("Difference"))),
        "gates": described("Only with --fail-on or --max-age.", list_of(ref("Gate"))),
        "opt_in": described("Only with --assume-opted-in.", ref("OptIn")),
    }
    about = (
        "What `autoscale plan -o json` prints. "
        "Within one schema_version, fields and reason codes may be added, and none is renamed or removed."
    )
    return DIALECT | plan | {"title": "autoscale plan", "description": about, "$defs": found}


def config_schema():
    found = with_forms(definitions(Settings))
    for form in sorted(PARSERS.keys() | FORMS.keys()):
        about = inspect.getdoc(PARSERS[form]) if form in PARSERS else None
        found[form] = ({"description": about} if about else {}) | FORMS.get(form, {})
    about = "The file that --config names. A key may be written with _ or -, or in camelCase."
    root = with_spellings(found.pop("Settings"), "#") | {"title": "autoscale config", "description": about}
    found = {name: with_spellings(definition, f"#/$defs/{name}") for name, definition in found.items()}
    return DIALECT | root | {"$defs": used(root, found)}


def with_forms(schema):
    """A value that has a parser is written in that parser's form, whatever type it has afterwards."""
    if isinstance(schema, list):
        return [with_forms(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if isinstance(schema.get("format"), str) and schema["format"] in PARSERS:
        form, null = ref(schema["format"]), {"type": "null"}
        about = {key: schema[key] for key in schema if key == "description"}
        return about | (any_of(form, null) if null in schema.get("anyOf", ()) else form)
    return {key: with_forms(value) for key, value in schema.items()}


def with_spellings(schema, place):
    if "properties" not in schema:
        return schema
    spellings = {key: [key, key.replace("_", "-"), camel(key)] for key in schema["properties"] if "_" in key}
    schema = schema | {"additionalProperties": False}
    schema["patternProperties"] = {
        f"^({'|'.join(names[1:])})$": {"$ref": f"{place}/properties/{key}"} for key, names in spellings.items()
    }
    if required := schema.pop("required", None):
        schema["allOf"] = [any_of(*({"required": [name]} for name in spellings.get(key, [key]))) for key in required]
    return schema


def camel(key):
    return re.sub("_(.)", lambda found: found[1].upper(), key)


def used(root, found):
    kept = {}
    while new := set(re.findall(r"#/\$defs/([\w-]+)", json.dumps([root, kept]))) - kept.keys():
        kept |= {name: found[name] for name in sorted(new)}
    return kept


def files():
    schemas = {"config.schema.json": config_schema(), "plan.schema.json": plan_schema()}
    return {Path(__file__).with_name(name): json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
