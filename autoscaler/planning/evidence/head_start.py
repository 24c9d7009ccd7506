"""How far a job that was just created may grow before any speed of it is known."""

from autoscaler.model.job import Job
from autoscaler.model.settings import Settings

_SLOW_SETTLE = 60
"""Where settling takes fewer seconds, doubling from the start costs little."""
_LEAST, _MOST = 4, 16
_OF_MAXIMUM = 4
"""Its maximum is all that is known of its scale. The last two doublings, where most peaks lie, are still measured."""


def head_start(job: Job, settings: Settings, now: float) -> int:
    """The size, or 0 if it has none. Each doubling that it skips saves a measurement and a restart."""
    speed = settings.speed
    if not speed or speed.settle < _SLOW_SETTLE or job.observed_throughput or not job.sizes:
        return 0
    if job.created is None or now >= job.created + speed.settle or job.maximum <= 2 * _LEAST:
        return 0
    return min(max(job.maximum // _OF_MAXIMUM, _LEAST), _MOST)
