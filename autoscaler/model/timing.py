"""How long the controller waits for things, in seconds."""

from typing import NamedTuple


class Timing(NamedTuple):
    """The timeouts that flags set."""

    bind_timeout: float = 120
    """Growth of which no pod has bound for this long is taken back."""
    back_off: float = 300
    """How long a job is left alone after its first failed resize. It doubles with each further one."""
    lease_duration: float = 15
    discovery_interval: float = 30

    @property
    def leave_timeout(self) -> float:
        """How long growth waits for the pods of a shrink to go. Trainers use their grace period to checkpoint."""
        return 5 * self.bind_timeout

    @property
    def longest_back_off(self) -> float:
        return 12 * self.back_off
