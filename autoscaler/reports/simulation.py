"""What `autoscale simulate` found, for a terminal and as a web page with a timeline of each policy."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import chain

from rich.console import RenderableType

from autoscaler.model.reasons import listed
from autoscaler.model.times import format_duration
from autoscaler.reports.console import notes, sections, styled
from autoscaler.reports.page import TimeAxis, render
from autoscaler.reports.table import Cell, Table, first_rows
from autoscaler.reports.text import counted, percent, span, times
from autoscaler.simulation.recorded import RecordedSimulation
from autoscaler.simulation.results import PolicyResult, Simulation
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


def simulation_table(simulation: Simulation, everything: bool = False) -> RenderableType:
    return sections(
        [_policy_table(simulation), styled(_scope(simulation), "dim")],
        first_rows(team_table(simulation)),
        [styled(said)] if (said := _curve_sentence(simulation)) else [],
        first_rows(_curve_table(simulation)),
        notes("Warning", "yellow", _warnings(simulation), None if everything else _MOST),
        [styled(text, "bold") for text in _headlines(simulation)],
    )


def simulation_page(simulation: Simulation) -> str:
    jobs = [job for result in simulation.policies.values() for job in result.jobs]
    start, end = min((job.submit_s for job in jobs), default=0), max((job.finish_s for job in jobs), default=0)
    largest = max([2, *(size for job in jobs for _, size in job.sizes)])
    return render(
        "simulation.html",
        simulation=simulation,
        headlines=[*_headlines(simulation), _scope(simulation)],
        warnings=_warnings(simulation),
        policies=_policy_table(simulation),
        curve_sentence=_curve_sentence(simulation),
        curves=_curve_table(simulation),
        teams=team_table(simulation),
        jobs=_job_table(simulation),
        axis=TimeAxis(start, max(end - start, 1), 1000, by_the_clock=False) if jobs else None,
        shade=lambda size: 0.3 + 0.7 * math.log(size) / math.log(largest),
        gpu_steps=_gpu_steps,
    )


def _policy_table(simulation: Simulation) -> Table:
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


def _curve_sentence(simulation: Simulation) -> str:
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


def _curve_table(simulation: Simulation) -> Table:
    assumptions = simulation.curves.assumptions if isinstance(simulation, RecordedSimulation) else []
    rows = ((_gain(each.exponent), *map(_ratio, each.completion_vs_static.values())) for each in assumptions)
    return Table(
        "If twice the workers are", *simulation.policies, right=range(1, len(simulation.policies) + 1), rows=rows
    )


def _gain(exponent: float) -> str:
    return f"{2**exponent - 1:.0%} faster"


def _ratio(ratio: float | None) -> str:
    return "–" if ratio is None else times(ratio)


def _scope(simulation: Simulation) -> str:
    held = f" ({simulation.background_gpus:,} held by other pods)" if simulation.background_gpus else ""
    return (
        f"{counted(simulation.jobs, 'job')} on {counted(simulation.nodes, 'node')} "
        f"with {counted(simulation.gpus, 'GPU')}{held}; restart cost {format_duration(simulation.restart_cost_s)}, "
        f"cooldown {format_duration(simulation.cooldown_s)}.{_SIGNALS.get(simulation.signals, '')}"
    )


def _headlines(simulation: Simulation) -> list[str]:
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


def _warnings(simulation: Simulation) -> list[str]:
    policies: dict[tuple[str, str], list[str]] = {}
    for policy, result in simulation.policies.items():
        for job in result.never_fit:
            policies.setdefault((job.name, job.message), []).append(policy)
    never = (f"{name} can never fit, and is left out of {listed(of)}: {why}" for (name, why), of in policies.items())
    return [*simulation.warnings, *never]


def _job_table(simulation: Simulation) -> Table:
    """Each job's completion time under each policy, in order of arrival."""
    results = {policy: {job.name: job for job in result.jobs} for policy, result in simulation.policies.items()}
    arrivals = {job.name: job.submit_s for jobs in results.values() for job in jobs.values()}
    headings = ([f"Time, {policy}", *["Against static", "Resizes"] * (policy != "static")] for policy in results)
    table, start = Table("Job", "Arrives", *chain.from_iterable(headings)), min(arrivals.values(), default=0)
    for name in sorted(arrivals, key=arrivals.__getitem__):
        cells = [Cell(span(arrivals[name] - start), order=arrivals[name])]
        for policy, jobs in results.items():
            job = jobs.get(name)
            cells.append(Cell(span(job.completion), order=job.completion) if job else Cell("never fits", "dim", 0))
            if policy != "static":
                slowdown, resizes = (job.slowdown or 0, len(job.sizes) - 1) if job else (0, 0)
                cells.append(Cell(times(slowdown) if slowdown else "–", "red" * (slowdown > 1.005), slowdown))
                cells.append(Cell(str(resizes), order=resizes))
        table.add(name, *cells)
    return table


def _gpu_steps(result: PolicyResult, axis: TimeAxis) -> str:
    """The GPUs in use, as the steps of an SVG path."""
    changes = Counter[float]()
    for job in result.jobs:
        for start, end, size in job.spans():
            changes[start] += size * job.gpu
            changes[end] -= size * job.gpu
    return "".join(f"H{axis.x(at)}v{-change}" for at, change in sorted(changes.items()) if change)
