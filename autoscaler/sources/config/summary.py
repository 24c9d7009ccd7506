"""Settings in a short form that a controller can publish, and that another process can compare with its own."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from hashlib import sha256

import msgspec

from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration

_DIGEST = "sha256:"


def summarise(settings: Settings) -> dict[str, str]:
    """Those that are not at their defaults. One of several values is a digest, since it may be long or private."""
    defaults = _all(Settings())
    return {key: text for key, text in _all(settings).items() if text != defaults[key]}


def differences(theirs: Mapping[str, str], ours: Settings) -> Iterator[str]:
    """Such as `cooldown is 10s there and 2m here`. Settings that manage no job in common have none."""
    there, here = _all(Settings()) | dict(theirs), _all(ours)
    if ours.namespaces:
        managed = {*(there["namespaces"].split(",") if there["namespaces"] != "*" else ours.namespaces)}
        if managed.isdisjoint(ours.namespaces):
            return
        if managed.issuperset(ours.namespaces):  # The user has asked to see just these.
            del here["namespaces"]
    for key, text in here.items():
        if text != there[key]:
            yield f"{key} differs" if text.startswith(_DIGEST) else f"{key} is {there[key][:60]} there and {text} here"


def _all(settings: Settings) -> dict[str, str]:
    found = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        if field.name == "namespaces":
            found[field.name] = ",".join(value) or "*"
        elif field.name == "min_gain":
            found[field.name] = f"{float(value) * 100:g}%"
        elif isinstance(value, str | int | float):
            found[field.name] = value if isinstance(value, str) else format_duration(value)
        else:
            data = msgspec.json.Decoder(float_hook=_number).decode(msgspec.json.encode(value, enc_hook=str))
            found[field.name] = _DIGEST + sha256(msgspec.json.encode(data, order="sorted")).hexdigest()[:12]
    return found


def _number(text: str) -> str | int:
    """A weight is 1.0 where it was read, and 1 where it was left out."""
    return int(number) if (number := float(text)).is_integer() else text
