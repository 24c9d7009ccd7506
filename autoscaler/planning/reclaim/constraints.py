"""Who may be asked to shrink, how far, and what a shrink costs."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.node_index import At, Mask
from autoscaler.model.job import Job, JobKey
from autoscaler.model.quantity import Resources
from autoscaler.model.settings import Settings
from autoscaler.planning.job_state import JobState
from autoscaler.planning.owners import believed_cost, raised_minimum, takes_for_minimum_from
from autoscaler.planning.replicas import PlannedReplica
from autoscaler.planning.teams import Team, Teams
from autoscaler.speed.curve import expected_speed

Column = NDArray[np.float64]
"""One figure for each donor, or for each row of a table of shrinks."""
ROUNDING = 1e-9
_LEAST_COST = 2**-10


class Shrink(NamedTuple):
    """A job, the size that it comes down to, and the order of its replicas if that changes."""

    donor: JobState
    size: int
    order: Sequence[PlannedReplica] | None = None


def apply(shrinks: Iterable[Shrink]) -> None:
    for donor, size, order in shrinks:
        donor.resize(size, order)


def restart_cost(donor: JobState, size: int) -> float:
    """The GPU-seconds that a shrink to this size loses. 0 only if the job is not restarted, or is so anyway."""
    job = donor.job
    if not size < job.size <= donor.target:
        return 0
    if job.status.phase in ("Requested", "Stopping"):  # A resize has interrupted it already.
        return _LEAST_COST
    seconds = believed_cost(donor.resize_cost, donor.capacity.settings)
    return max(round(seconds), 1) * job.size * max(donor.gpus, _LEAST_COST)


ShrinkCost = tuple[float, ...]
T = TypeVar("T")


def waits_for_saves_until(job: Job, settings: Settings) -> float:
    """From then on, it gets its share whether or not the others have just saved."""
    return (job.last_resize or job.created or math.inf) + settings.max_hold


def has_waited(planned: JobState) -> bool:
    return planned.capacity.now >= waits_for_saves_until(planned.job, planned.capacity.settings)


class TeamRule(NamedTuple):
    """What a shrink for one team's pods may do to the other teams of the same priority."""

    team: Team
    least_score: float
    """Another team is left with at least this."""
    above: float = -math.inf
    """Only teams whose score is above this give."""
    own_team: bool = True
    other_teams: bool = True
    """Whose jobs may give at all."""

    @classmethod
    def for_need(cls, team: Team, requests: Resources, count: int = 1) -> "TeamRule":
        """A pending pod or a minimum takes anything but another team's guarantee, while its own is within its limit."""
        return cls(team, min(team.score(requests, count), 0), other_teams=not team.excess(requests, count))

    @classmethod
    def for_nobody(cls, teams: Teams) -> "TeamRule":
        """Room that any pod may take leaves every team its guarantee."""
        return cls(teams.nobody, 0)

    @classmethod
    def for_share(cls, team: Team, requests: Resources, count: int) -> "TeamRule":
        """A growth leaves no team worse off than its own. Both tests are needed to rule out the move back."""
        within = not team.excess(requests, count)
        return cls(team, team.score(requests, count), above=team.score(requests), other_teams=within)

    def kept_by(self, donors: Sequence[JobState], priority: float) -> bool:
        """Several jobs of one team may each keep to their floor, and together take the team below it."""
        peers = [donor for donor in donors if priority in (donor.donor_priority, math.inf)]
        others = ((peer.team, peer.requests) for peer in peers if peer.team and peer.team is not self.team)
        return all(team.score(requests) >= self.least_score - ROUNDING for team, requests in others)


class TeamFloors(NamedTuple):
    """For each donor, by its number: its least size, its team's score, and whether that is another team."""

    floor: Column
    score: Column
    foreign: Mask


class Constraints(NamedTuple):
    """The limits on one search for a shrink."""

    priority: float
    """The receiver's. No job of a higher one shrinks. With infinity any may, and a `team_rule` binds them all."""
    min_donor_score: float = -math.inf
    """The score that a donor of the same priority keeps."""
    restarts: bool = True
    """If false, only what restarts no further job: planned growth, and workers of jobs that shrink already."""
    receiver: JobState | None = None
    evenly: bool = False
    """Take from the best off even if that restarts more jobs, or the next plan would have to even it out."""
    team_rule: TeamRule | None = None
    gain: float = math.inf
    """The share by which the receiver would be faster. A donor waits for its next save unless that is worth more."""
    honours_cooldowns: bool = False

    # The reclaimer fills these in.
    numbers: Mapping[JobKey, int] = {}
    """Each donor's place in the columns."""
    floors: Column | None = None
    """The least size of each, where some may give less to this receiver than to others."""
    teams: TeamFloors | None = None
    """Where there are teams. Scores of jobs are compared only within a team."""

    @classmethod
    def for_need(cls, priority: int, team: Team | None, requests: Resources, count: int = 1) -> "Constraints":
        """For pods that cannot do without the room, such as those that are Pending."""
        return cls(priority, team_rule=TeamRule.for_need(team, requests, count) if team else None)

    @classmethod
    def for_minimum(cls, planned: JobState) -> "Constraints":
        job, capacity = planned.job, planned.capacity
        restarts = planned.may_take and capacity.now >= takes_for_minimum_from(job, capacity.settings)
        if raised_minimum(job):
            return cls.for_share(planned, job.minimum, restarts)
        need = cls.for_need(planned.priority, planned.team, planned.requests, job.minimum - planned.target)
        return need._replace(restarts=restarts, receiver=planned)

    @classmethod
    def for_share(cls, planned: JobState, size: int, restarts: bool) -> "Constraints":
        """For a growth to `size` at the expense of jobs that are better off."""
        rule = TeamRule.for_share(planned.team, planned.requests, size - planned.target) if planned.team else None
        job = planned.job
        gain = expected_speed(job.throughput, size) / max(expected_speed(job.throughput, planned.target), 1e-300) - 1
        gain = min(gain, size / max(planned.target, 1) - 1)
        # A team's guarantee does not wait for a save, and no job waits for long.
        if (guaranteed := planned.team_score < 0) or has_waited(planned):
            gain = math.inf
        least, restarts = planned.policy.min_donor_score(size), restarts and planned.may_take
        return cls(planned.priority, least, restarts, planned, True, rule, gain, not guaranteed)

    def floor(self, donor: JobState) -> int:
        """The least size that a job may be left with."""
        job = donor.job
        if donor.donor_priority > self.priority or donor is self.receiver:
            return donor.target
        floor, foreign = donor.floor, False
        if self.floors is not None:
            floor = max(floor, int(self.floors[self.numbers[job.key]]))
        if self.teams:
            number = self.numbers[job.key]
            floor, foreign = max(floor, int(min(self.teams.floor[number], donor.target))), self.teams.foreign[number]
        if donor.donor_priority == self.priority and self.min_donor_score > -math.inf and not foreign:
            i = bisect_left(job.sizes, self.min_donor_score, key=donor.policy.score)
            floor = max(floor, job.sizes[i]) if i < len(job.sizes) else donor.target
        return floor if self.restarts or donor.shrunk else max(floor, job.size)

    def allows(self, donor: At, size: Column, priority: Column, score_after: Column, restarts: Column) -> Mask:
        """`floor`, for many shrinks at once. `donor` has the number of each one's job."""
        fair = score_after >= self.min_donor_score
        mask: Mask = np.ones(len(size), dtype=np.bool_) if self.restarts else restarts == 0
        if self.floors is not None:
            mask &= size >= self.floors[donor]
        if self.teams:
            fair |= self.teams.foreign[donor]
            mask &= size >= self.teams.floor[donor]
        mask &= (priority < self.priority) | ((priority == self.priority) & fair)
        return mask

    def cost(self, shrinks: Sequence[Shrink]) -> ShrinkCost:
        """Lower is cheaper, and one more donor never makes it cheaper. Asked before the shrinks are made."""
        priority = max(donor.donor_priority for donor, _, _ in shrinks)
        team = min(float(self.teams.score[self.numbers[s.donor.job.key]]) for s in shrinks) if self.teams else 0
        restarts = sum(restart_cost(donor, size) for donor, size, _ in shrinks)
        lost = sum(donor.target - size for donor, size, _ in shrinks)
        score = min(
            donor.policy.score(size) if self.evenly else donor.policy.donor_score(donor.target, size)
            for donor, size, _ in shrinks
        )
        return tuple(sign * term for term, sign in self.cost_terms(priority, team, restarts, lost, score, score))

    def cost_terms(self, priority: T, team: T, restarts: T, lost: T, score: T, score_after: T) -> list[tuple[T, int]]:
        """The terms of a cost, numbers or columns of them, the weightiest first and each with its sign."""
        first = [(priority, 1), (team, -1)] if self.teams else [(priority, 1)]
        if self.evenly:
            return [*first, (score_after, -1), (restarts, 1), (lost, 1)]
        return [*first, (restarts, 1), (lost, 1), (score, -1)]
