"""Which jobs may give way under given constraints, and how far, worked out for all of them at once."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from autoscaler.fit.node_index import Mask
from autoscaler.lifecycle.saves import JUST_SAVED, LONGEST_PAYBACK, WAITING_MARGIN
from autoscaler.model.quantity import Resources, devices
from autoscaler.planning.capacity import Capacity, PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.candidates import Candidates
from autoscaler.planning.reclaim.constraints import ROUNDING, Column, Constraints, TeamFloors, TeamRule
from autoscaler.planning.teams import Team, Teams

_FAR_AHEAD = 4
"""How many times the receiver's score a donor must have, for a move that restarts a job which was resized recently."""


class Donors:
    """The jobs that are above their floor, and what each would lose by its first step down. It follows the plan."""

    def __init__(self, capacity: Capacity, jobs: Sequence[JobState]) -> None:
        self._capacity = capacity
        # A stopped job starts before any other shrinks, so what it gave towards a larger need would be lost.
        self.jobs = [donor for donor in jobs if donor.target > donor.floor and not donor.job.stopped]
        self.numbers = {donor.job.key: number for number, donor in enumerate(self.jobs)}
        self.priority = np.array([donor.donor_priority for donor in self.jobs], dtype=np.float64)
        figures = [(donor.job.submitted, donor.job.size, *_waiting_for_save(donor)) for donor in self.jobs]
        self._submitted, self._current, self._unsaved, self._next_save = np.array(figures, np.float64).reshape(-1, 4).T
        self._protected = np.array([donor.cooldown_protects(for_guarantee=False) for donor in self.jobs], np.bool_)
        self._restart_gpus = np.array([devices(donor.requests) * donor.job.restarts for donor in self.jobs])
        # Of each donor's first step down: its size and its score before and after, and whether that restarts it.
        self._can_shrink, self._unsettled = np.zeros((2, len(self.jobs)), dtype=np.bool_)
        self._target, self._size, self._before, self._after, self._restarts = np.zeros((5, len(self.jobs)))
        self._teams = _DonorTeams(capacity.teams, self.jobs) if capacity.teams and self.jobs else None
        self._stale = np.ones(len(self.jobs), dtype=np.bool_)
        self._seen = len(capacity.resized)
        self._unscored = set(self.numbers)
        self._extremes: dict[object, tuple[float, float]] = {}
        """The lowest priority of any donor, and the best score that one of the receiver's team would keep."""

    def may_give(self, constraints: Constraints) -> bool:
        """A quick test. On a cluster that is evenly shared, it fails for nearly every job."""
        self._rescore()
        rule = constraints.team_rule
        if self._teams and (rule is None or self._teams.others_may_give(rule)):
            return True
        if (key := (constraints.restarts, rule and rule.team)) not in self._extremes:
            able = self._can_shrink if constraints.restarts else self._can_shrink & (self._restarts == 0)
            own = able & self._teams.members(rule.team) if self._teams and rule else able
            lowest, best = self.priority[able].min(initial=math.inf), self._after[own].max(initial=-math.inf)
            self._extremes[key] = float(lowest), float(best)
        lowest, best = self._extremes[key]
        fair = best >= constraints.min_donor_score and (rule is None or rule.own_team)
        return lowest < constraints.priority or (lowest == constraints.priority and fair)

    def may_give_to(self, planned: JobState) -> bool:
        """A quick test, which needs nothing of the job's pods, for a move of any size to even out shares."""
        step = planned.job.size_above(planned.target)
        if self._teams or step is None:
            return True
        constraints = Constraints.for_share(planned, step, restarts=True)
        return self.may_give(constraints) and bool(self.able(constraints).any())

    def for_pods(self, pod_sets: Sequence[PodSet], constraints: Constraints) -> Constraints:
        """With the floors for these pods. One that has asked not to preempt others gets only borrowed workers."""
        never = any(fit.pod.shape.spec.preemption_policy == "Never" for fit, _ in pod_sets)
        sizes = np.maximum(self._submitted * never, self._current * (self._protected & constraints.honours_cooldowns))
        if self._restart_gpus.any():
            larger = max((devices(fit.pod.requests) for fit, _ in pod_sets if fit.growth), default=0)
            # A restart scatters the pods that stay, so only a pod that is Pending already gets more than one's room.
            sizes = np.maximum(sizes, self._current * ((self._restart_gpus > 0) & (self._restart_gpus < larger)))
        if constraints.gain < math.inf and self._unsaved.any():
            self._rescore()
            waits = (self._unsaved > constraints.gain * self._next_save) & (self.priority >= constraints.priority)
            sizes = np.maximum(sizes, self._current * (waits & (self._target >= self._current)))
        return constraints._replace(numbers=self.numbers, floors=sizes) if sizes.any() else constraints

    def with_teams(self, constraints: Constraints) -> Constraints:
        """With the floors that the teams' use gives as it is now."""
        if self._teams is None:
            return constraints
        self._rescore()
        receiver, settings = constraints.receiver, self._capacity.settings
        unsettled = self._unsettled | bool(receiver and receiver.unsettled)
        peer = (self.priority == constraints.priority) | (constraints.priority == math.inf)
        margin = 1 + float(settings.min_gain)
        teams = self._teams.floors(constraints.team_rule, self._target, peer, unsettled, margin)
        return constraints._replace(numbers=self.numbers, teams=teams)

    def able(self, constraints: Constraints) -> Mask:
        """The donors that may come down by at least one step."""
        self._rescore()
        donors: Mask = self._can_shrink & constraints.allows(
            slice(None), self._size, self.priority, self._after, self._restarts
        )
        if (receiver := constraints.receiver) and constraints.evenly and not receiver.policy.charges_restarts:
            far_ahead = self._before >= _FAR_AHEAD * receiver.policy.score(receiver.target)
            far_ahead &= self._capacity.now >= receiver.job.established_at
            recent = self._unsettled | receiver.unsettled
            foreign = constraints.teams.foreign if constraints.teams else False
            donors &= far_ahead | ~recent | foreign | (self.priority < constraints.priority)
        if receiver and receiver.job.key in self.numbers:
            donors[self.numbers[receiver.job.key]] = False
        return donors

    def among(self, mask: Mask) -> list[JobState]:
        return [self.jobs[number] for number in mask.nonzero()[0].tolist()]

    def candidates(self, donors: Mask) -> Candidates:
        """The table of shrinks, in which only these donors' rows can be relied on. Often they are few."""
        candidates = self._candidates
        for number in (self._stale & donors).nonzero()[0].tolist():
            candidates.refresh(number)
            self._stale[number] = False
        return candidates

    def _rescore(self) -> None:
        self._unscored.update(self._capacity.resized[self._seen :])
        self._seen = len(self._capacity.resized)
        while self._unscored:
            if (number := self.numbers.get(self._unscored.pop())) is not None:
                donor = self.jobs[number]
                size = donor.size_below(0)
                self._can_shrink[number] = size is not None
                self._target[number], self._size[number] = donor.target, size or 0
                self._restarts[number] = size is not None and size < donor.job.size <= donor.target
                self._unsettled[number] = donor.unsettled
                self._before[number] = donor.policy.score(donor.target)
                self._after[number] = donor.policy.score(size) if size else -math.inf
                self._stale[number] = True
                self._extremes.clear()

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self._capacity, self.jobs)


def _waiting_for_save(donor: JobState) -> tuple[float, float]:
    """Its unsaved seconds, and those for which a receiver would go without its workers if it waited."""
    unsaved, next_in = donor.saves
    if unsaved <= JUST_SAVED:
        return 0, 0
    return unsaved, LONGEST_PAYBACK if next_in is None else next_in / WAITING_MARGIN


class _DonorTeams:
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
        return rule.other_teams and (rule.least_score <= 0 or self._best >= rule.least_score * (1 - 2 * ROUNDING))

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
        over = use - kept * (1 - ROUNDING)
        spare = np.divide(over, self._requests, out=np.full_like(use, np.inf), where=self._requests > 0)
        replicas: Column = np.floor(np.where((kept > 0) & (over >= 0), spare, 0).max(axis=0))
        return replicas
