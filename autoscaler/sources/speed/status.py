"""Fetches the end of a pod's log, and finds in it a job's status lines and the signs of a framework."""

import math
import re
from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec

from autoscaler.model.kube.objects import PODS
from autoscaler.model.kube.pod import Pod
from autoscaler.model.quantity import CPU, gpus, parse_list
from autoscaler.model.status import Count, Size
from autoscaler.model.times import parse_time
from autoscaler.sources.kube.client import Api
from autoscaler.sources.speed.lines import MOST_LINES, STAMP, TRAINER_EPOCH

_PREFIX = "autoscale: {"
_MOST_LINES, _LONGEST_LINE = 100, 16384
_FRAMEWORKS = {
    "Trainer": re.compile(rf"{TRAINER_EPOCH.pattern.pattern}|\*{{5}} Running training \*{{5}}"),
    "Lightning": re.compile(r"Epoch \d{1,9}: +\d{1,3}%\|[^\r\n]{0,400}?v_num=|TPU available: (?:False|True), using: "),
}


MOST_BYTES = 256 << 10
_TIMEOUT = 5
_SHORT_LINES = 1000
"""A status line must not be lost among the other output of one interval."""
_LONG_LINES = 14
"""As many as fit in MOST_BYTES, of the 16 KiB pieces in which a container runtime stores a bar."""


class StatusLine(msgspec.Struct, frozen=True):
    """What a job says of its training. Every field is optional, and others are ignored."""

    step: Count | None = None
    total_steps: Count | None = None
    samples: Annotated[float, msgspec.Meta(ge=0, lt=1e29)] | None = None
    workers: Size | None = None
    saved_step: Count | None = None
    sizes: tuple[Size, ...] | None = None
    takes_requests: bool | None = None
    live: bool | None = None
    ready: str | int | None = None


class TimedLine(NamedTuple):
    """A status line, and the seconds since it was written."""

    age: float
    line: StatusLine


class StatusReader:
    """The status lines of the last read of one pod's log, so that each counts once."""

    def __init__(self) -> None:
        self._read: set[tuple[str, StatusLine]] = set()

    def read(self, text: str, now: float) -> list[TimedLine]:
        """Those that are new, oldest first. One that is not valid is passed over, as any other output is."""
        found: dict[tuple[str, StatusLine], float] = {}
        for line in [line for line in text.split("\n") if _PREFIX in line][-_MOST_LINES:]:
            stamp, fields = STAMP.match(line), line[line.rindex(_PREFIX) + len(_PREFIX) - 1 :][:_LONGEST_LINE]
            with suppress(ValueError, RecursionError):
                status = msgspec.json.decode(fields, type=StatusLine, strict=False)
                found[stamp[1] if stamp else "", status] = max(now - parse_time(stamp[1]), 0) if stamp else 0
        before, self._read = self._read, set(found)
        return [TimedLine(age, key[1]) for key, age in found.items() if key not in before]


def framework_in(text: str) -> str:
    return next((name for name, pattern in _FRAMEWORKS.items() if pattern.search(text)), "")


def log_tail(api: Api, pod: Pod, seconds: float) -> str:
    """What its main container wrote in the last `seconds`. Raises ApiError."""
    query = {"sinceSeconds": str(max(math.ceil(seconds), 1)), "limitBytes": str(MOST_BYTES), "timestamps": "true"}
    if container := _main_container(pod):
        query["container"] = container
    path = f"{PODS.path(pod.namespace, pod.name)}/log"
    # The limit keeps the start of what is selected, and we need the end.
    for lines in (_SHORT_LINES, MOST_LINES, _LONG_LINES):
        data = api.start_of("get pods/log", path, query | {"tailLines": str(lines)}, MOST_BYTES, _TIMEOUT)
        if len(data) < MOST_BYTES:
            return data.decode(errors="replace")
    return data[: max(data.rfind(b"\n"), data.rfind(b"\r"), 0)].decode(errors="replace")


def _main_container(pod: Pod) -> str:
    """The one that asks for most GPUs, or else CPU."""
    sizes = {}
    for container in pod.shape.spec.containers:
        requests = parse_list(container.resources.limits | container.resources.requests, "requests")
        sizes[container.name] = gpus(requests), requests.get(CPU, 0)
    return max(sizes, key=sizes.__getitem__, default="")
