"""When a controller will stop a job, by its `activeDeadlineSeconds`."""

from collections.abc import Iterator
from contextlib import suppress

from autoscaler.model.times import parse_time
from autoscaler.workloads.fields.paths import get, text
from autoscaler.workloads.part import Part

START_TIME = "status.startTime"
JOB_DEADLINE, RUN_POLICY_DEADLINE = "spec.activeDeadlineSeconds", "spec.runPolicy.activeDeadlineSeconds"


def deadline_of(part: Part) -> float | None:
    """A JobSet has none of its own, and fails or restarts with the first of its Jobs."""
    return min(_deadlines(part), default=None)


def _deadlines(part: Part) -> Iterator[float]:
    for workload in (part.workload, *part.children):
        for path in (JOB_DEADLINE, RUN_POLICY_DEADLINE):
            if type(seconds := get(workload.body, path)) is int and 0 <= seconds < 2**63:
                with suppress(ValueError):  # It has not started.
                    yield parse_time(text(workload.body, START_TIME)) + seconds
