"""Replays a recording, and again with the assumed curves worse and better, to show how much hangs on them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, get_args

import msgspec

from autoscaler.model.errors import InputError
from autoscaler.model.reasons import listed
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration
from autoscaler.recording.file import reading_recording
from autoscaler.recording.report import period_of
from autoscaler.recording.samples import NodeGroupSample, selected_keys
from autoscaler.simulation.recorded.jobs import CurveSource, RecordedJob, recorded_jobs
from autoscaler.simulation.recorded.nodes import recorded_nodes
from autoscaler.simulation.results import Simulation
from autoscaler.simulation.trace import TraceJob
from autoscaler.speed.curve import DEFAULT_EXPONENT

_EXPONENTS = (0.5, DEFAULT_EXPONENT, 1.0)


class Assumption(msgspec.Struct, frozen=True):
    """What each policy comes to if a job with no curve runs at its size to this power."""

    exponent: float
    mean_completion_s: dict[str, float | None]
    completion_vs_static: dict[str, float | None]


class Curves(msgspec.Struct, frozen=True):
    """Where the jobs' speeds came from."""

    jobs: dict[str, list[str]]
    """By source: `measured`, `declared`, `assumed`, or `fixed` for a job that is never resized."""
    assumed_share: float
    """Of the recorded GPU time, or of the workers' time where there are no GPUs."""
    assumptions: list[Assumption]
    """Empty if no curve was assumed."""


class RecordedSimulation(Simulation, frozen=True, kw_only=True):
    """A simulation of a recording, which also says what it assumed."""

    curves: Curves


class Recording(NamedTuple):
    """All that a replay reads of the file."""

    jobs: list[RecordedJob]
    nodes: list[NodeGroupSample]
    warnings: list[str]


def read_recording(path: str, settings: Settings) -> Recording:
    with reading_recording(path) as db:
        period = period_of(db, path)
        jobs, never_ran = recorded_jobs(db, period, settings)
        for job in jobs:
            job.trace_job(DEFAULT_EXPONENT, with_team=False)  # So that a damaged curve is reported as damage.
        cooldown, restart_cost = db.execute("SELECT cooldown, restart_cost FROM sessions ORDER BY id DESC").fetchone()
        if not jobs:
            raise InputError(f"{path}: has no job that opted in and ran, so there is nothing to replay")

        keys = {job.name: selected_keys(job.spec) for job in jobs if job.spec}
        nodes, recorded = recorded_nodes(db, set[str]().union(*keys.values()))
        jobs = [job if keys.get(job.name, recorded) <= recorded else job._replace(spec=None) for job in jobs]

        def warnings() -> Iterator[str]:
            if unknown := [job.name for job in jobs if job.spec is None]:
                yield (
                    f"The selectors and tolerations of {listed(unknown)} were not recorded, so the replay may grow "
                    "a job onto nodes that it cannot use."
                )
            if cut := sum(job.cut for job in jobs):
                yield f"Jobs that began before the recording or outlasted it have only their recorded work: {cut:,}."
            if never_ran:
                yield f"Jobs of which no worker ever had a node were left out: {never_ran:,}."
            if seconds := round(sum(until - since for since, until in period.gaps())):
                yield f"Nothing was recorded for {format_duration(seconds)}; jobs are taken to have kept their sizes."
            if (cooldown, restart_cost) != (settings.cooldown, settings.restart_cost):
                flags = f"--cooldown {format_duration(cooldown)} --restart-cost {format_duration(restart_cost)}"
                yield f"It was recorded with other settings ({flags}); give the same --config to replay with those."

        return Recording(jobs, nodes, list(warnings()))


def compare_recorded(
    recording: Recording, settings: Settings, compare: Callable[[Sequence[TraceJob]], Simulation]
) -> RecordedSimulation:
    jobs = recording.jobs
    assumed = [job for job in jobs if job.source == "assumed"]
    results = {
        exponent: compare([job.trace_job(exponent, with_team=bool(settings.teams)) for job in jobs])
        for exponent in (_EXPONENTS if assumed else [DEFAULT_EXPONENT])
    }
    any_gpus = any(job.facts.gpus for job in jobs)

    def use(some: Sequence[RecordedJob]) -> float:
        return sum(n * t * (job.facts.gpus if any_gpus else 1) for job in some for n, t in job.seconds.items())

    curves = Curves(
        {source: [job.name for job in jobs if job.source == source] for source in get_args(CurveSource)},
        use(assumed) / use(jobs),
        [_assumption(exponent, result) for exponent, result in results.items() if assumed],
    )
    fields = msgspec.structs.asdict(results[DEFAULT_EXPONENT])
    fields["warnings"] = [*fields["warnings"], *recording.warnings]
    return RecordedSimulation(**fields, curves=curves)


def _assumption(exponent: float, simulation: Simulation) -> Assumption:
    results = simulation.policies.items()
    return Assumption(
        exponent,
        {policy: result.mean_completion_s for policy, result in results},
        {policy: result.completion_vs_static for policy, result in results},
    )
