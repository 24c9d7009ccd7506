"""The annotations that go with a resize, and those that are written because a measurement has changed."""

from collections.abc import Mapping

from msgspec.structs import replace

from autoscaler.control.observation.measurement import Measurement
from autoscaler.model.job import Job
from autoscaler.model.plan import JobPlan
from autoscaler.model.times import format_time
from autoscaler.planning.evidence.records import after_resize, is_new_finish
from autoscaler.planning.job_state import JobState
from autoscaler.workloads.annotations import FINISHES_AT, OBSERVED_THROUGHPUT, RECORD
from autoscaler.workloads.history import history_annotations
from autoscaler.workloads.recorded import curve_text, record_text


def resize_annotations(
    planned: JobState, resize: JobPlan, present: Mapping[str, str], back_off: float
) -> dict[str, str | None]:
    """`present` are the object's annotations as the plan saw them."""
    record, finishes_at = after_resize(planned, resize.target, back_off)
    annotations = {RECORD: record_text(present, record)}
    if finishes_at is not None:
        annotations[FINISHES_AT] = format_time(finishes_at)
    return annotations | history_annotations(present, [resize], planned.capacity.now)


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
        record = replace(record, finishes_at=int(finishes_at))
    if record != job.record:
        annotations[RECORD] = record_text(present, record)
    return annotations
