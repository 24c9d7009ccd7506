"""Settings as people write them. Flags, variables and the config file all go through `with_setting`."""

from dataclasses import replace
from typing import Any, get_type_hints

from autoscaler.model.errors import InputError
from autoscaler.model.quantity import CPU, MEMORY, is_extended
from autoscaler.model.settings import MaxLoad, Settings
from autoscaler.sources.config.notations import PARSERS
from autoscaler.sources.config.reader import error_context, known_keys, read
from autoscaler.sources.config.rules import check_rule_kinds
from autoscaler.sources.files.documents import load_document, parse_document
from autoscaler.sources.files.read_write import StrPath, name_of

_DECLARED = get_type_hints(Settings, include_extras=True)
_CHART_FILE = "config.yaml"


def load_settings(path: StrPath) -> Settings:
    """The defaults, changed by a YAML or JSON config file. Raises InputError, which names the key."""
    return settings_from(load_document(path), name_of(path))


def settings_from(document: Any, name: str) -> Settings:
    """`document` is a config, or a ConfigMap that holds one."""
    if isinstance(document, dict) and document.get("kind") == "ConfigMap":
        files = document["data"] if isinstance(document.get("data"), dict) else {}
        file = next(iter(files)) if len(files) == 1 else _CHART_FILE
        if not isinstance(files.get(file), str):
            raise InputError(f"{name}: its data has no {file}")
        name = f"{name}: {file}"
        document = parse_document(files[file].removeprefix("\ufeff").encode(errors="replace"), name)
    settings = Settings()
    with error_context(name, InputError):
        values = known_keys({} if document is None else document, _DECLARED)
    for key, value in values.items():
        settings = with_setting(settings, key, value, f"{name}: {key}")
    with error_context(f"{name}: jobs", InputError):
        check_rule_kinds(settings)
    return settings


def with_setting(settings: Settings, key: str, value: Any, place: str) -> Settings:
    with error_context(place, InputError):
        parsed = read(_DECLARED[key], value, PARSERS)
        if isinstance(parsed, MaxLoad):
            parsed = _laid_over(settings.max_load_desired, parsed)
        return replace(settings, **{key: parsed})


def _laid_over(base: MaxLoad, over: MaxLoad) -> MaxLoad:
    """One number replaces every ceiling that it binds; a mapping changes just the resources that it names."""
    if over.overall is None:
        return MaxLoad(base.overall, {**base.by_resource, **over.by_resource})
    kept = {name: share for name, share in base.by_resource.items() if name not in (CPU, MEMORY)}
    return MaxLoad(over.overall, {n: share for n, share in kept.items() if not is_extended(n)} | {**over.by_resource})
