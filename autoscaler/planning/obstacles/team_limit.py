"""No growth takes a team past its limit."""

from collections.abc import Iterator

from autoscaler.model.quantity import format_amount
from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState, StepCheck


def team_limit(planned: JobState) -> StepCheck | None:
    if not (team := planned.team) or not team.share.limit:
        return None

    def check(size: int) -> Iterator[Reason]:
        for name in team.excess(planned.requests, size - planned.target):
            used, limit = format_amount(name, team.use[name]), format_amount(name, team.share.limit[name])
            yield Reason("team-limit", f"team {team.name} has {used} of its limit of {limit} {name}")

    return check
