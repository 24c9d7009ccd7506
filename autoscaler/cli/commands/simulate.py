"""`autoscale simulate`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click

from autoscaler.cli.output import Output, all_option, note, output_option, spare, write
from autoscaler.cli.settings import replay_options
from autoscaler.cli.source import Source, read_source, source_options
from autoscaler.model.spelling import unknown
from autoscaler.planning.policies import POLICIES as PLANNING_POLICIES
from autoscaler.reports.text import counted

if TYPE_CHECKING:
    from rich.console import RenderableType

    from autoscaler.model.settings import Settings
    from autoscaler.simulation.results import Simulation
    from autoscaler.simulation.trace import TraceJob

FORMATS = ("table", "json", "html")
SIGNALS = ("declared", "observed", "none")
POLICIES = ("static", *PLANNING_POLICIES)


def _policies(_ctx: click.Context, _param: click.Parameter, values: Sequence[str]) -> list[str]:
    names = [name.strip().lower() for value in values for name in value.split(",")]
    for name in names:
        if name not in POLICIES:
            raise click.BadParameter(unknown("policy", name, POLICIES))
    return [policy for policy in POLICIES if policy in names or not names]


@click.command()
@click.argument("trace", required=False, type=click.Path(readable=False, allow_dash=True))
@source_options
@replay_options
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="|".join(POLICIES),
    callback=_policies,
    shell_complete=lambda _ctx, _param, start: [policy for policy in POLICIES if policy.startswith(start)],
    help="Report only this one. Repeatable.  [default: all]",
)
@click.option(
    "--signals",
    type=click.Choice(SIGNALS, case_sensitive=False),
    default="declared",
    show_default=True,
    help="What the planner is told of speed: the trace's curves, noisy samples of speed and progress, or nothing.",
)
@click.option(
    "--live",
    is_flag=True,
    help="Replay each policy again with jobs that resize live: a resize stalls them for a second, and loses no work.",
)
@output_option(*FORMATS)
@all_option
def simulate(
    trace: str | None,
    source: Source,
    settings: "Settings",
    policies: list[str],
    signals: str,
    live: bool,
    outputs: list[Output],
    everything: bool,
) -> None:
    """Replay a trace or a recording through the planner, and compare policies.

    TRACE is a CSV, or - for stdin, with a row for each job and the columns name, submit_s, work (in steps), replicas,
    min_replicas, max_replicas, cpu, memory, gpu and throughput (steps a second, such as 1=10 4=36). The static policy
    keeps each job at its replicas.

    TRACE may also be a recording of `watch --record`. Its jobs are replayed on its nodes, unless you name a source.

    The cluster's own pods stay, as background load. Nothing is written to it.

    \b
    Examples:
      autoscale simulate --demo
      autoscale simulate --demo --live
      autoscale simulate autoscale.db
      autoscale simulate jobs.csv --snapshot cluster.json -o html=simulation.html
    """
    if trace is None and not source.demo:
        raise click.UsageError("Name a TRACE, or try: autoscale simulate --demo")
    if trace == "-" and "-" in (*source.snapshots, *source.overlays):
        raise click.UsageError("Standard input (-) can be read only once.")
    from autoscaler.recording.file import is_sqlite
    from autoscaler.simulation.compare import compare, demo_cluster, demo_trace
    from autoscaler.simulation.recorded import cluster_of, compare_recorded, moved_to, read_recording
    from autoscaler.simulation.replay import LIVE, STATIC
    from autoscaler.simulation.trace import read_trace

    policies += [policy + LIVE for policy in policies if live and policy != STATIC]

    def replayed(jobs: Sequence["TraceJob"]) -> "Simulation":
        with _progress(len(jobs)) as ended:
            return compare(jobs, cluster, settings, policies, ended, signals)

    spare([trace] if trace else [], outputs)
    if trace and is_sqlite(trace):
        recording = read_recording(trace, settings)
        if source.live and not (source.kubeconfig or source.context):
            cluster = read_source(replace(source, demo=True), settings, demo=partial(cluster_of, recording.nodes))
        else:
            cluster = read_source(source, settings, demo=demo_cluster)
        cluster, moved = moved_to(cluster, settings, recording.jobs)
        simulation: Simulation = compare_recorded(recording._replace(jobs=moved), settings, replayed)
    else:
        jobs = demo_trace() if trace is None else read_trace(trace)
        cluster = read_source(source, settings, demo=demo_cluster)
        simulation = replayed(jobs)
    write(outputs, {name: partial(_render, simulation, name, everything) for name in FORMATS})


@contextmanager
def _progress(jobs: int) -> Iterator[Callable[[str], None]]:
    """Yields what to call as each job ends. A terminal gets a bar for each policy, and a log a line."""
    done = Counter[str]()
    if not sys.stderr.isatty():

        def log(policy: str) -> None:
            done[policy] += 1
            if done[policy] % 1000 == 0 or done[policy] == jobs:
                note(f"Replayed {done[policy]:,} of {counted(jobs, 'job')} under {policy}.")

        yield log
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        tasks: dict[str, TaskID] = {}

        def advance(policy: str) -> None:
            if policy not in tasks:
                tasks[policy] = bars.add_task(f"Replaying {policy}", total=jobs)
            bars.advance(tasks[policy])

        yield advance


def _render(simulation: "Simulation", name: str, everything: bool) -> "RenderableType":
    if name == "table":
        from autoscaler.reports.simulation import simulation_table

        return simulation_table(simulation, everything)
    if name == "html":
        from autoscaler.reports.simulation_page import simulation_page

        return simulation_page(simulation)
    from autoscaler.reports.data import to_json

    return to_json(simulation)
