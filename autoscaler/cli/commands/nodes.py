"""`autoscale nodes`."""

from typing import TYPE_CHECKING

import click

from autoscaler.cli.output import Output, all_option, output_option, spare, write
from autoscaler.cli.settings import settings_options
from autoscaler.cli.source import Source, read_source, source_options

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings


@click.command()
@source_options
@settings_options
@output_option("table", "json", "yaml")
@all_option
def nodes(source: Source, settings: "Settings", outputs: list[Output], everything: bool) -> None:
    """Print the CPU, memory and GPUs that are free on each node.

    A GPU is stranded when it is free, but its node lacks the CPU or memory to use it.
    """
    from autoscaler import dryrun
    from autoscaler.reports.data import to_json, to_yaml
    from autoscaler.reports.terminal.nodes import nodes_data, nodes_table

    spare((*source.snapshots, *source.overlays), outputs)
    cluster = read_source(source, settings)
    plan = dryrun.plan(cluster, settings, cluster.planning_time())
    write(
        outputs,
        {
            "table": lambda: nodes_table(plan, everything),
            "json": lambda: to_json(nodes_data(plan)),
            "yaml": lambda: to_yaml(nodes_data(plan)),
        },
    )
