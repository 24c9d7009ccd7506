"""A higher limit for a job's team."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from autoscaler.explain.next_step import NextStep
from autoscaler.explain.suggestions.bisection import Bisection, single
from autoscaler.explain.suggestions.what_if import Change
from autoscaler.model.quantity import format_amount


def higher_limit(at: NextStep) -> Iterator[Bisection[Any]]:
    team, settings, requests = at.planned.team, at.planned.capacity.settings, at.planned.requests
    if not (team and (teams := settings.teams) and team.excess(requests, at.step)):
        return

    def change(workers: int) -> Change:
        limit = team.share.limit
        raised = {name: limit[name] + over for name, over in team.excess(requests, workers).items()}
        words = (f"{n} from {format_amount(n, limit[n])} to {format_amount(n, raised[n])}" for n in raised)
        shares = teams.shares | {team.name: replace(team.share, limit=limit | raised)}
        message = f"raise {' and '.join(words)} in the limit of team {team.name}"
        return Change("team-limit", message, settings=replace(settings, teams=replace(teams, shares=shares)))

    # Other jobs of the team may take the first of what is added.
    yield Bisection(range(at.step, at.step + 64), change, likely=at.idle_room >= at.step)
    if at.idle_room > at.step:
        yield single(change(at.idle_room))
