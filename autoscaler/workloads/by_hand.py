"""When somebody else resized a job, as far as the object tells."""

from contextlib import suppress

from autoscaler.model.times import parse_time
from autoscaler.workloads.other_controllers import FIELD_MANAGER
from autoscaler.workloads.part import Part


def resized_by_hand(part: Part) -> float | None:
    """A resize of ours makes us the only manager of the size, so any other has set it since."""
    times = []
    for entry in part.body["metadata"].get("managedFields", ()):
        if entry["manager"] != FIELD_MANAGER:
            with suppress(KeyError, ValueError):  # `kubectl scale` leaves no time.
                times.append(parse_time(entry["time"]))
    return max((at for at in times if part.last_resize is not None and at > part.last_resize), default=None)
