"""`autoscale simulate`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click

from autoscaler.cli.options import FILE_OR_STDIN, all_option, choices_option
from autoscaler.cli.output import Output, output_option, protect_inputs, write
from autoscaler.cli.progress import replaying
from autoscaler.cli.settings import replay_options
from autoscaler.cli.source import read_source, source_options
from autoscaler.planning.policies import POLICIES as PLANNING_POLICIES
from autoscaler.sources.load import Source

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings
    from autoscaler.simulation.results import Simulation
    from autoscaler.simulation.trace import TraceJob

SIGNALS = ("declared", "observed", "none")
POLICIES = ("static", *PLANNING_POLICIES)


@click.command()
@click.argument("trace", required=False, type=FILE_OR_STDIN)
@source_options
@replay_options
@choices_option(
    "--policy",
    "policies",
    noun="policy",
    choices=POLICIES,
    metavar="|".join(POLICIES),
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
@output_option("table", "json", "html")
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
    from autoscaler.reports.simulation import simulation_page, simulation_table
    from autoscaler.simulation.compare import compare, demo_cluster, demo_trace
    from autoscaler.simulation.recorded import cluster_of, compare_recorded, moved_to, read_recording
    from autoscaler.simulation.replay import LIVE, STATIC
    from autoscaler.simulation.trace import read_trace

    policies = policies or list(POLICIES)
    policies += [policy + LIVE for policy in policies if live and policy != STATIC]

    def replayed(jobs: Sequence["TraceJob"]) -> "Simulation":
        with replaying(len(jobs)) as ended:
            return compare(jobs, cluster, settings, policies, ended, signals)

    protect_inputs([trace] if trace else [], outputs)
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
    write(
        outputs,
        simulation,
        table=lambda: simulation_table(simulation, everything),
        html=lambda: simulation_page(simulation),
    )
