"""A simulation in words and figures, and as a table for a terminal."""

from collections.abc import Callable

from rich.console import RenderableType

from autoscaler.model.reasons import listed
from autoscaler.model.times import format_duration
from autoscaler.reports.console import notes, sections, styled
from autoscaler.reports.table import Table, first_rows
from autoscaler.reports.text import counted, percent, span, times
from autoscaler.simulation.recorded import RecordedSimulation
from autoscaler.simulation.results import Simulation
from autoscaler.speed.curve import DEFAULT_EXPONENT

_MOST = 10
_SIGNALS = {
    "observed": " The planner saw only noisy samples of speed and progress.",
    "none": " The planner knew nothing of speed or progress.",
}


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


def policy_table(simulation: Simulation) -> Table:
    table = Table("Policy", *simulation.policies, right=range(1, len(simulation.policies) + 1))
    for field, (label, show) in _FIGURES.items():
        values = (getattr(result, field) for result in simulation.policies.values())
        table.add(label, *("–" if value is None else show(value) for value in values))
    return table


def team_table(simulation: Simulation) -> Table:
    table = Table(
        "Team", "Policy", "Jobs", "Mean time", "Against static", "GPU-hours", "Resizes a job", right=range(2, 7)
    )
    found = ((team, policy) for policy, result in simulation.policies.items() for team in result.teams)
    for team, policy in sorted(found, key=lambda pair: pair[0].name):
        speed = span(team.mean_completion_s), _ratio(team.completion_vs_static)
        table.add(team.name, policy, f"{team.jobs:,}", *speed, f"{team.gpu_hours:,.1f}", f"{team.resizes_per_job:,.1f}")
    return table


def curve_sentence(simulation: Simulation) -> str:
    """What the simulation of a recording assumed. A trace assumes nothing, and gets none."""
    if not isinstance(simulation, RecordedSimulation):
        return ""
    curves = simulation.curves
    known = ", ".join(f"{len(names):,} {source}" for source, names in curves.jobs.items() if names)
    said = f"Speed curves: {known.replace('fixed', 'not needed')}."
    if not (assumed := curves.jobs["assumed"]):
        return f"{said} None was assumed."
    return (
        f"{said} Twice the workers are assumed to be {_gain(DEFAULT_EXPONENT)} for {listed(assumed)}, "
        f"which had {percent(curves.assumed_share)} of the recorded use. "
        "Mean completion time against static, with that and with a worse and a better curve:"
    )


def curve_table(simulation: Simulation) -> Table:
    assumptions = simulation.curves.assumptions if isinstance(simulation, RecordedSimulation) else []
    rows = ((_gain(each.exponent), *map(_ratio, each.completion_vs_static.values())) for each in assumptions)
    return Table(
        "If twice the workers are", *simulation.policies, right=range(1, len(simulation.policies) + 1), rows=rows
    )


def _gain(exponent: float) -> str:
    return f"{2**exponent - 1:.0%} faster"


def _ratio(ratio: float | None) -> str:
    return "–" if ratio is None else times(ratio)


def scope(simulation: Simulation) -> str:
    held = f" ({simulation.background_gpus:,} held by other pods)" if simulation.background_gpus else ""
    return (
        f"{counted(simulation.jobs, 'job')} on {counted(simulation.nodes, 'node')} "
        f"with {counted(simulation.gpus, 'GPU')}{held}; restart cost {format_duration(simulation.restart_cost_s)}, "
        f"cooldown {format_duration(simulation.cooldown_s)}.{_SIGNALS.get(simulation.signals, '')}"
    )


def headlines(simulation: Simulation) -> list[str]:
    """For each policy, the gain in the mean, and beside it what that cost."""
    said, static = [], simulation.policies.get("static")
    for policy, result in simulation.policies.items():
        if policy != "static" and (ratio := result.completion_vs_static) is not None:
            against = f" (static: {static.gpu_hours:,.1f})" if static else ""
            hours = f", and use {result.gpu_hours:,.1f} GPU-hours{against}" if result.gpu_hours else ""
            said.append(
                f"Under {policy}, jobs take {abs(1 - ratio):.0%} {'less' if ratio <= 1 else 'more'} time than under "
                f"static in the mean, {_ratio(result.worst_slowdown)} as long at worst{hours}."
            )
    means = (
        f"Under {policy}, a job takes {span(result.mean_completion_s)} on average."
        for policy, result in simulation.policies.items()
        if result.mean_completion_s is not None
    )
    return said or [next(means, "No job of the trace fits this cluster.")]


def warnings(simulation: Simulation) -> list[str]:
    policies: dict[tuple[str, str], list[str]] = {}
    for policy, result in simulation.policies.items():
        for job in result.never_fit:
            policies.setdefault((job.name, job.message), []).append(policy)
    never = (f"{name} can never fit, and is left out of {listed(of)}: {why}" for (name, why), of in policies.items())
    return [*simulation.warnings, *never]


def simulation_table(simulation: Simulation, everything: bool = False) -> RenderableType:
    return sections(
        [policy_table(simulation), styled(scope(simulation), "dim")],
        first_rows(team_table(simulation)),
        [styled(said)] if (said := curve_sentence(simulation)) else [],
        first_rows(curve_table(simulation)),
        notes("Warning", "yellow", warnings(simulation), None if everything else _MOST),
        [styled(text, "bold") for text in headlines(simulation)],
    )
