"""What the plan tells of a job's speed and of its last growth."""

from autoscaler.model.plan import LastGrowth, SpeedPoint
from autoscaler.model.times import format_time
from autoscaler.planning.evidence.scaling import change, estimate, thinned
from autoscaler.planning.job_state import JobState


def speed_points(planned: JobState) -> list[SpeedPoint]:
    """Estimates go only as far as it may grow next."""
    job, declared, measured = planned.job, dict(planned.declared_throughput), dict(planned.job.observed_throughput)
    if not measured:
        return [SpeedPoint(size, speed, "declared") for size, speed in thinned(planned.declared_throughput)]
    most = max(job.size, max(measured), min(2 * max(measured), job.maximum) if job.sizes else 0)
    return [
        SpeedPoint(size, speed, "measured")
        if size in measured
        else SpeedPoint(size, float(f"{speed:.4g}"), "declared" if size in declared else "estimated")
        for size, speed in estimate(job.observed_throughput, planned.declared_throughput, most)
    ]


def last_growth_of(planned: JobState) -> LastGrowth | None:
    record, capacity = planned.job.record, planned.capacity
    if not (growth := record.growth or record.regressed):
        return None
    gain = change(planned.job.observed_throughput, growth.before, growth.after)
    end = record.growth.at + capacity.settings.probation if record.growth else 0
    ends = format_time(end) if capacity.now < end and growth.after == planned.job.size else None
    return LastGrowth(growth.before, growth.after, None if gain is None else round(gain, 4), not record.growth, ends)
