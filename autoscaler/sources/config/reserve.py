"""The values of the config's `reserve` that have a notation of their own."""

from typing import Any

from autoscaler.model.kube.pods.spec import Toleration
from autoscaler.model.schedule import parse_schedule
from autoscaler.sources.config.reader import read, scalar
from autoscaler.sources.config.suggest import unknown

_OPERATORS = ("Equal", "Exists")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def read_schedule(value: Any) -> str:
    """Days, hours and zone, such as Mon-Fri 08:00-19:00 Europe/Berlin."""
    parse_schedule(text := "" if value is None else scalar(value))
    return text


def read_toleration(value: Any) -> Toleration:
    """As in a pod's spec: key, operator, value and effect."""
    found: Toleration = read(Toleration, value)
    if found.operator not in ("", *_OPERATORS):
        raise ValueError(unknown("operator", found.operator, _OPERATORS))
    if found.effect not in ("", *_EFFECTS):
        raise ValueError(unknown("effect", found.effect, _EFFECTS))
    if not found.key and found.operator != "Exists":
        raise ValueError("it needs a key, or `operator: Exists` for every taint")
    return found
