"""What every format says about teams."""

from collections.abc import Iterable, Iterator

from autoscaler.model.plan import TeamPlan
from autoscaler.model.quantity import CPU, Resources, format_amount, is_gpu, resource_order
from autoscaler.reports.text import change

HEADINGS = ("Team", "Weight", "Resource", "Use", "Share", "Borrowed", "Guaranteed", "Limit")


def rows(teams: Iterable[TeamPlan]) -> list[list[str]]:
    """One for each team and resource that matters to it. Teams that have a share come first."""
    ordered = sorted(teams, key=lambda team: not team.share)
    return [[team.name, f"{team.weight:g}", name, *_figures(team, name)] for team in ordered for name in _shown(team)]


def sentence(team: TeamPlan) -> str:
    """Such as `vision, weight 2: 24 nvidia.com/gpu (share 20, borrowed 4)`."""
    parts = []
    for name in _shown(team):
        use, *others = _figures(team, name)
        notes = ", ".join(f"{label.lower()} {n}" for label, n in zip(HEADINGS[4:], others, strict=True) if n != "-")
        parts.append(f"{use} {name}" + (f" ({notes})" if notes else ""))
    return f"{team.name}, weight {team.weight:g}: {'; '.join(parts)}"


def _shown(team: TeamPlan) -> list[str]:
    """Its GPUs, and whatever the settings name. A team without a share is shown only if it holds GPUs."""
    gpus = [name for name in team.after if is_gpu(name)]
    used = [name for name in gpus if team.before[name] or team.after[name]]
    names = {*used, *team.guaranteed, *team.limit}
    if team.share and not names:
        names = {CPU if team.after.get(CPU) or not gpus else gpus[0]}
    return sorted(names, key=resource_order)


def _figures(team: TeamPlan, name: str) -> Iterator[str]:
    def amount(amounts: Resources) -> str:
        return format_amount(name, amounts[name]) if name in amounts else "-"

    yield change(amount(team.before), amount(team.after))
    yield from map(amount, (team.share, team.borrowed, team.guaranteed, team.limit))
