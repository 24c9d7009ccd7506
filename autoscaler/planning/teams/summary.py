"""Each team's use, its share of the cluster, and what it has borrowed beyond that."""

import math
from bisect import bisect_left
from collections.abc import Sequence

from autoscaler.model.plan import TeamPlan
from autoscaler.model.quantity import Resources
from autoscaler.planning.teams.accounts import Team, Teams

_STEPS = 2**40


def team_plans(teams: Teams, total: Resources, elastic: set[Team], configured: Sequence[str]) -> list[TeamPlan]:
    """Only teams that are configured or have an elastic job have a share, of what the others leave."""
    everyone = [team for _, team in sorted(teams.by_name.items())]
    sharing = [team for team in everyone if team in elastic or team.name in configured]
    shares: dict[Team, Resources] = {team: {} for team in sharing}
    for name in teams.shared:
        left = total[name] - sum(team.use[name] for team in everyone if team not in shares)
        for team, amount in zip(sharing, _divide(max(left, 0), name, sharing), strict=True):
            shares[team][name] = amount
    return [
        TeamPlan(
            name=team.name,
            weight=team.share.weight,
            before=team.before,
            after=dict(team.use),
            share=shares.get(team, {}),
            borrowed={name: max(team.use[name] - amount, 0) for name, amount in shares.get(team, {}).items()},
            guaranteed=team.share.guaranteed,
            limit=team.share.limit,
        )
        for team in everyone
        if team in shares or any(team.before.values()) or any(team.use.values())
    ]


def _divide(total: int, resource: str, teams: Sequence[Team]) -> list[int]:
    """In proportion to the weights, but no less than a guarantee and no more than a limit."""
    lightest = min((team.share.weight for team in teams), default=1)
    terms = [(t.share.weight, t.share.guaranteed.get(resource, 0), t.share.limit.get(resource, total)) for t in teams]

    def amounts(step: int) -> list[float]:
        each = total / lightest * step / _STEPS
        return [max(min(each * weight, limit), guaranteed) for weight, guaranteed, limit in terms]

    full = bisect_left(range(_STEPS), True, key=lambda step: math.fsum(amounts(step)) >= total)
    return [round(amount) for amount in amounts(full)]
