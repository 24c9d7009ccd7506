"""A job grows only while its new workers are sure to land on nodes that agree with those of its running ones."""

from collections.abc import Iterator

from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState, StepCheck
from autoscaler.planning.together.mixing import can_ever_mix, mixing


def mixed_nodes(planned: JobState) -> StepCheck | None:
    agreements = [agreement for agreement in planned.agreements if can_ever_mix(planned, agreement)]

    def check(size: int) -> Iterator[Reason]:
        for agreement in agreements:
            if message := mixing(planned, agreement, planned.target, size):
                yield Reason("mixed-nodes", message)

    return check if agreements else None
