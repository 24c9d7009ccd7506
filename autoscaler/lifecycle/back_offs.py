"""After a resize fails, some sizes are not tried for a while, and for twice as long after each repeat."""

from collections.abc import Iterator

from msgspec.structs import replace

from autoscaler.model.job import Job
from autoscaler.model.reasons import ANY_SIZE, NO_LIMIT, Reason, Refusal
from autoscaler.model.status import LATEST, BackOff, BackOffCause, JobStatus
from autoscaler.model.times import format_time
from autoscaler.model.timing import Timing

_EXACT_TRIES = 2
_PROBATIONS = 3
"""A rollback is followed by at least this many, so that a job spends most of its time at a size that works."""
_DAY = 86400


def refusals(job: Job, now: float) -> Iterator[Refusal]:
    for back_off in job.status.back_offs:
        if now < back_off.until:
            reason = Reason(back_off.cause, f"backing off until {format_time(back_off.until)}: {back_off.message}")
            start, stop = back_off.refuses
            # It never makes a job shrink, and a rollback never keeps one from its minimum.
            least = max(job.size, job.minimum if job.sizes and back_off.cause == "regressed" else 0) + 1
            yield Refusal(reason, range(start and max(start, least), stop), back_off.until)


def taken_back(status: JobStatus, before: int, after: int, why: str, timing: Timing, now: float) -> JobStatus:
    message = f"growth was taken back, from {before} to {after}: {why}"
    return _add(status, "taken-back", message, before, after, range(after + 1, NO_LIMIT), timing, now)


def reverted(status: JobStatus, job: Job, timing: Timing, now: float) -> JobStatus:
    """Once may be a person. Twice is a program, and fighting it would restart the job over and over."""
    message = (
        f"{job.size_writer or 'another writer'} keeps setting its size back to {job.size}; have it leave the size alone"
    )
    return _add(status, "reverted", message, job.size, job.size, ANY_SIZE, timing, now)


def write_failed(job: Job, refused: int | None, message: str, timing: Timing, now: float) -> JobStatus:
    """`refused` is the size, if the API server refused that one. Any other failure would happen at another too.

    The next size is tried after each of the first refusals. After more, the rest of the way is halved.
    """
    sizes = ANY_SIZE
    if refused is not None:
        sizes, step = _beyond(job.size, refused - job.size), refused - job.size
        if _times(job.status, "write-failed", sizes, timing.longest_back_off, now) > _EXACT_TRIES:
            sizes = _beyond(job.size, -(-step // 2) if step > 0 else step // 2)
    # A refused write restarts nothing, so it can be tried again sooner.
    return _add(job.status, "write-failed", message, job.size, refused or job.size, sizes, timing, now, share=0.1)


def regressed(
    status: JobStatus, before: int, after: int, slower: bool, probation: float, timing: Timing, now: float
) -> JobStatus:
    """Any growth could bring a crash back. After a slower one, the sizes in between are left to the curve."""
    sizes = range(after if slower else before + 1, NO_LIMIT)
    times, first = _times(status, "regressed", sizes, 7 * _DAY, now), max(timing.back_off, _PROBATIONS * probation)
    message = f"it was {'slower' if slower else 'unhealthy'} after growing from {before} to {after}"
    until = _end(first, max(first, _DAY), times, now)
    return _with(status, BackOff("regressed", message, before, after, (sizes.start, sizes.stop), until, times))


def _add(
    status: JobStatus,
    cause: BackOffCause,
    message: str,
    before: int,
    after: int,
    sizes: range,
    timing: Timing,
    now: float,
    share: float = 1,
) -> JobStatus:
    times = _times(status, cause, sizes, timing.longest_back_off, now)
    until = _end(timing.back_off * share, timing.longest_back_off, times, now)
    return _with(status, BackOff(cause, message[:500], before, after, (sizes.start, sizes.stop), until, times))


def _beyond(size: int, step: int) -> range:
    return range(size + step, NO_LIMIT) if step > 0 else range(size + step + 1)


def _times(status: JobStatus, cause: BackOffCause, sizes: range, memory: float, now: float) -> int:
    """How many times in a row this has happened, with the present one."""
    alike = (old for old in status.back_offs if _kind(old.cause, *old.refuses) == _kind(cause, sizes.start, sizes.stop))
    return next((min(old.times + 1, 1000) for old in alike if now < old.until + memory), 1)


def _end(first: float, longest: float, times: int, now: float) -> float:
    return min(int(now) + round(min(first * 2 ** min(times - 1, 20), longest), 1), LATEST)


def _with(status: JobStatus, new: BackOff) -> JobStatus:
    others = [old for old in status.back_offs if _kind(old.cause, *old.refuses) != _kind(new.cause, *new.refuses)]
    return replace(status, back_offs=(*others[-7:], new))


def _kind(cause: str, start: int, stop: int) -> tuple[str, bool, bool]:
    """A status keeps one back-off for each cause and direction."""
    return cause, start == 0, stop == NO_LIMIT
