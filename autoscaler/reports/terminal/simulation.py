"""A simulation in words and figures, and as a table for a terminal."""

from collections.abc import Callable, Iterator

from rich.console import RenderableType

from autoscaler.model.reasons import listed
from autoscaler.model.times import format_duration
from autoscaler.reports.gains import curves
from autoscaler.reports.terminal.console import Rows, sections, styled
from autoscaler.reports.terminal.plan import notes
from autoscaler.reports.text import counted, percent
from autoscaler.simulation.results import Simulation

_MOST = 10
_SIGNALS = {
    "observed": " The planner saw only noisy samples of speed and progress.",
    "none": " The planner knew nothing of speed or progress.",
}


def span(seconds: float) -> str:
    """To the minute from an hour up."""
    return format_duration(seconds if seconds < 3600 else round(seconds / 60) * 60)


def times(ratio: float) -> str:
    return f"{ratio:,.2f}×"


_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "mean_completion_s": ("Mean completion time", span),
    "completion_vs_static": ("Mean against static", times),
    "p99_completion_s": ("99th-percentile completion", span),
    "mean_wait_s": ("Mean waiting time", span),
    "worst_slowdown": ("Worst slowdown against static", times),
    "gpu_load": ("GPU load", percent),
    "gpu_hours": ("GPU-hours", "{:,.1f}".format),
    "resizes_per_job": ("Resizes a job", "{:,.1f}".format),
    "resize_lost_s": ("Time lost to resizes, in all", span),
}


def figures(simulation: Simulation) -> Iterator[list[str]]:
    """A label, and its value under each policy."""
    for field, (label, show) in _FIGURES.items():
        values = (getattr(result, field) for result in simulation.policies.values())
        yield [label, *("–" if value is None else show(value) for value in values)]


TEAM_HEADINGS = ("Team", "Policy", "Jobs", "Mean time", "Against static", "GPU-hours", "Resizes a job")


def team_rows(simulation: Simulation) -> list[list[str]]:
    rows = [
        [
            *(team.name, policy, f"{team.jobs:,}", span(team.mean_completion_s)),
            "–" if team.completion_vs_static is None else times(team.completion_vs_static),
            *(f"{team.gpu_hours:,.1f}", f"{team.resizes_per_job:,.1f}"),
        ]
        for policy, result in simulation.policies.items()
        for team in result.teams
    ]
    return sorted(rows, key=lambda row: row[0])


def scope(simulation: Simulation) -> str:
    held = f" ({simulation.background_gpus:,} held by other pods)" if simulation.background_gpus else ""
    return (
        f"{counted(simulation.jobs, 'job')} on {counted(simulation.nodes, 'node')} "
        f"with {counted(simulation.gpus, 'GPU')}{held}; restart cost {format_duration(simulation.restart_cost_s)}, "
        f"cooldown {format_duration(simulation.cooldown_s)}.{_SIGNALS.get(simulation.signals, '')}"
    )


def verdict(simulation: Simulation) -> str:
    changes = [
        f"{abs(1 - ratio):.0%} {'less' if ratio <= 1 else 'more'} time under {policy}"
        for policy, result in simulation.policies.items()
        if policy != "static" and (ratio := result.completion_vs_static) is not None
    ]
    if changes:
        return f"Simulated: jobs take {listed(changes)} than under static."
    for policy, result in simulation.policies.items():
        if result.mean_completion_s is not None:
            return f"Simulated: a job takes {span(result.mean_completion_s)} on average under {policy}."
    return "No job of the trace fits this cluster."


def warnings(simulation: Simulation) -> list[str]:
    policies: dict[tuple[str, str], list[str]] = {}
    for policy, result in simulation.policies.items():
        for job in result.never_fit:
            policies.setdefault((job.name, job.message), []).append(policy)
    never = (f"{name} can never fit, and is left out of {listed(of)}: {why}" for (name, why), of in policies.items())
    return [*simulation.warnings, *never]


def simulation_table(simulation: Simulation, everything: bool = False) -> RenderableType:
    rows = Rows("POLICY", *simulation.policies, right=range(1, len(simulation.policies) + 1))
    for row in figures(simulation):
        rows.add(row)
    teams, by_team = Rows(*map(str.upper, TEAM_HEADINGS), right=range(2, 7)), team_rows(simulation)
    for row in by_team:
        teams.add(row)
    assumed = Rows(curves.HEADING.upper(), *simulation.policies, right=range(1, len(simulation.policies) + 1))
    for row in curves.rows(simulation):
        assumed.add(row)
    return sections(
        [rows, styled(scope(simulation), "dim")],
        [teams] if by_team else [],
        [styled(said, "")] if (said := curves.sentence(simulation)) else [],
        [assumed] if curves.rows(simulation) else [],
        notes("Warning", "yellow", warnings(simulation), None if everything else _MOST),
        [styled(verdict(simulation), "bold")],
    )
