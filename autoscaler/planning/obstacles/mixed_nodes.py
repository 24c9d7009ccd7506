"""A job grows only while its new workers are sure to land on nodes that agree with those of its running ones."""

from collections.abc import Iterator

from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState, StepCheck
from autoscaler.planning.together.mixing import can_ever_mix, disagreeing, mixed_nodes_reason


def mixed_nodes(planned: JobState) -> StepCheck | None:
    agreements = [agreement for agreement in planned.agreements if can_ever_mix(planned, agreement)]

    def check(size: int) -> Iterator[Reason]:
        for agreement in agreements:
            if len(nodes := disagreeing(planned, agreement, planned.target, size)):
                yield mixed_nodes_reason(planned, agreement, nodes)

    return check if agreements else None
