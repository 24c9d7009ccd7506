"""The annotations that go with a resize, and those that are written because a measurement has changed."""

import dataclasses
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.control.observation.measurement import Measurement
from autoscaler.model.job import Job
from autoscaler.model.plan import JobPlan
from autoscaler.model.times import format_time
from autoscaler.planning.evidence.records import after_resize, due, is_new_finish
from autoscaler.planning.job_state import JobState
from autoscaler.workloads.annotations.history import history_annotations
from autoscaler.workloads.annotations.options import FINISHES_AT, OBSERVED_THROUGHPUT, RECORD
from autoscaler.workloads.annotations.recorded import curve_text, record_text


def resize_annotations(
    resizes: Sequence[tuple[JobState, JobPlan]], present: Mapping[str, str], back_off: float
) -> dict[str, str | None]:
    """For the parts of one object. `present` are its annotations as the plan saw them."""
    annotations: dict[str, str | None] = {RECORD: present.get(RECORD)}
    for planned, resize in resizes:
        record, finishes_at = after_resize(planned, resize.target, back_off)
        annotations[RECORD] = record_text({RECORD: annotations[RECORD] or ""}, record)
        if finishes_at is not None:
            annotations[FINISHES_AT] = format_time(finishes_at)
    return annotations | history_annotations(present, [resize for _, resize in resizes], resizes[0][0].capacity.now)


def measured_annotations(
    job: Job, measurement: Measurement, present: Mapping[str, str], now: float
) -> dict[str, str | None]:
    """Empty unless something has changed enough to matter."""
    estimator, record = measurement.estimator, replace(job.record, measuring=measurement.measuring)
    annotations: dict[str, str | None] = {}
    if estimator.curve != job.observed_throughput:
        annotations[OBSERVED_THROUGHPUT] = curve_text(estimator.curve) or None
        record = replace(record, restart_cost=estimator.restart_cost)
    if (finishes_at := estimator.finishes_at()) is not None and is_new_finish(job, finishes_at, now):
        annotations[FINISHES_AT] = format_time(finishes_at)
        latest = due(dataclasses.replace(job, finishes_at=finishes_at), now)
        record = replace(record, finishes_at=int(finishes_at), due=latest)
    if record != job.record:
        annotations[RECORD] = record_text(present, record)
    return annotations
