"""How far each donor may shrink for another team, worked out for all donors at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.node_index import Mask
from autoscaler.model.quantity import Resources
from autoscaler.planning.job_state import JobState
from autoscaler.planning.teams import Team, Teams

Column = NDArray[np.float64]
_ROUNDING = 1e-9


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
        return all(team.score(requests) >= self.least_score - _ROUNDING for team, requests in others)


class TeamFloors(NamedTuple):
    """For each donor, by its number: its least size, its team's score, and whether that is another team."""

    floor: Column
    score: Column
    foreign: Mask


class DonorTeams:
    """The donors' teams and requests, as arrays."""

    def __init__(self, teams: Teams, donors: Sequence[JobState]) -> None:
        own = [teams.of_job[donor.job.key] for donor in donors]
        self._teams = {team: number for number, team in enumerate(dict.fromkeys(own))}
        self._team = np.array([self._teams[team] for team in own], dtype=np.intp)
        self._names = list(dict.fromkeys([*teams.shared, *(n for team in self._teams for n in team.share.guaranteed)]))
        self._requests = self._table([donor.requests for donor in donors])
        self._whole = self._table([team.whole for team in own])
        self._guaranteed = self._table([team.share.guaranteed for team in own]) * (self._requests > 0)
        self._has_guarantee = self._guaranteed.any(axis=0)
        self._first_score = self._scores(self._table([team.before for team in self._teams])[:, self._team])
        self._changes: list[int] | None = None

    def members(self, team: Team) -> Mask:
        members: Mask = self._team == self._teams.get(team, -1)
        return members

    def others_may_give(self, rule: TeamRule) -> bool:
        """Once the teams are level, none is far enough ahead."""
        self._refresh()
        return rule.other_teams and (rule.least_score <= 0 or self._best >= rule.least_score * (1 - 2 * _ROUNDING))

    def floors(self, rule: TeamRule | None, target: Column, peer: Mask, unsettled: Mask, margin: float) -> TeamFloors:
        """A `peer` has the receiver's priority. An `unsettled` one gives only if its team was ahead by `margin`."""
        self._refresh()
        use, score = self._use, self._score
        if rule is None:
            return TeamFloors(np.zeros(len(target)), score, np.ones(len(target), dtype=np.bool_))
        foreign = ~self.members(rule.team)
        spare = self._beyond_guarantee(1 + rule.least_score) if rule.least_score < 0 else self._lent.copy()
        if not self.others_may_give(rule):
            spare[:] = 0
        elif rule.least_score > 0:
            spare = np.minimum(spare, self._spare(use, self._whole * rule.least_score))
            ours = max((rule.team.before[name] / whole for name, whole in rule.team.whole.items()), default=0)
            spare[unsettled & (self._first_score < ours * margin)] = 0
        spare[score <= rule.above] = 0
        floor = np.where(foreign & peer, np.maximum(target - spare, 0), 0)
        floor[np.where(foreign, not rule.other_teams, not rule.own_team)] = np.inf
        return TeamFloors(floor, score, foreign)

    def _refresh(self) -> None:
        """Most searches find no donor, and so leave every team as it was."""
        if (changes := [team.changes for team in self._teams]) != self._changes:
            self._changes = changes
            self._use = self._table([team.use for team in self._teams])[:, self._team]
            self._score, self._lent = self._scores(self._use), self._beyond_guarantee(1)
            self._best = float(self._score.max())

    def _beyond_guarantee(self, share: float) -> Column:
        return np.where(self._has_guarantee, self._spare(self._use, self._guaranteed * share), np.inf)

    def _table(self, amounts: Sequence[Resources] | Sequence[dict[str, float]]) -> Column:
        return np.array([[each.get(name, 0) for each in amounts] for name in self._names], dtype=np.float64)

    def _scores(self, use: Column) -> Column:
        """`Team.score`."""
        owed = np.divide(use, self._guaranteed, out=np.zeros_like(use), where=self._guaranteed > 0).max(axis=0)
        share = np.divide(use, self._whole, out=np.zeros_like(use), where=self._whole > 0).max(axis=0)
        scores: Column = np.where(self._has_guarantee & (owed < 1), owed - 1, share)
        return scores

    def _spare(self, use: Column, kept: Column) -> Column:
        """How many replicas can go while the team has at least `kept` of some one resource."""
        over = use - kept * (1 - _ROUNDING)
        spare = np.divide(over, self._requests, out=np.full_like(use, np.inf), where=self._requests > 0)
        replicas: Column = np.floor(np.where((kept > 0) & (over >= 0), spare, 0).max(axis=0))
        return replicas
