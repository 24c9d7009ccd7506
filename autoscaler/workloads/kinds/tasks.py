"""What Volcano's Job and JobSet share: a list of parts, in which nothing says which are the workers."""

from collections.abc import Mapping, Sequence

from autoscaler.workloads.fields.paths import Entry, Unreadable
from autoscaler.workloads.kind import Kind


class Tasks(Kind):
    """A kind with a list of parts, of which one is taken for the workers."""

    def workers(self, names: Mapping[Entry, str], chosen: Sequence[str] | None) -> list[Entry]:
        """Resizing a parameter server or a driver would break the job, so in doubt the user must choose."""
        found = super().workers(names, chosen)
        if chosen is None or chosen or len(found) == 1:
            return found
        named = [entry for entry in found if names[entry].lower() in ("worker", "workers")]
        if len(named) != 1:
            raise Unreadable(f"which of {', '.join(names.values())} are its workers? Name them in autoscale/parts")
        return named
