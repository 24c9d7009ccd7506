"""`autoscale nodes` and `autoscale snapshot`, which show or save the cluster as it is."""

from typing import TYPE_CHECKING

import click

from autoscaler.cli.options import FILE, all_option, parsed_by
from autoscaler.cli.output import Output, note, output_option, printing, protect_inputs, writable, write
from autoscaler.cli.settings import config_option, settings_options
from autoscaler.cli.source import read_source, source_options
from autoscaler.model.errors import InputError
from autoscaler.reports.text import counted
from autoscaler.sources.load import Source

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings


@click.command()
@click.option("--by", "key", metavar="LABEL", help="One line for each value of a node label: a pool, model or rack.")
@source_options
@settings_options
@output_option("table", "json", "yaml")
@all_option
def nodes(key: str | None, source: Source, settings: "Settings", outputs: list[Output], everything: bool) -> None:
    """Print the CPU, memory and GPUs that are free on each node.

    A GPU is stranded when it is free, but its node lacks the CPU or memory to use it.
    """
    from autoscaler.dryrun import plan_jobs
    from autoscaler.planning.node_labels import no_node_has, node_label
    from autoscaler.reports.nodes import groups_table, node_groups, nodes_data, nodes_table
    from autoscaler.workloads.jobs import find_jobs

    if key is not None and (not key or "=" in key or "," in key):
        raise InputError(f"--by: {key!r} is not one label's key (write it like nvidia.com/gpu.product).")
    protect_inputs((*source.snapshots, *source.overlays), outputs)
    cluster = read_source(source, settings)
    plan, _, state = plan_jobs(cluster, find_jobs(cluster, settings)[0], settings, cluster.planning_time())
    groups, data = [], nodes_data(plan)
    if key:
        label = node_label(state.capacity.node_state, key)
        groups = node_groups(plan.nodes, (label.values[number] for number in label.number_of.tolist()))
        data |= {"by": key, "groups": groups}
        if len(label.values) == 1:
            plan.warnings.append(f"--by {key}: {no_node_has(state.capacity.node_state, key)}")
    write(
        outputs,
        data,
        table=lambda: groups_table(plan, key, groups, everything) if key else nodes_table(plan, everything),
    )


@click.command()
@click.argument("file", type=FILE, callback=parsed_by(writable))
@source_options
@config_option
def snapshot(file: str, source: Source, settings: "Settings") -> None:
    """Save what planning reads, without secrets.

    FILE is a Kubernetes List: JSON, or YAML if it ends in .yaml; gzipped if it ends in .gz; stdout if it is -.
    """
    from autoscaler.sources.snapshot.write import write_snapshot

    cluster = read_source(source, settings)
    with printing():
        write_snapshot(cluster, file, cluster.planning_time())
    for kind, cause in sorted(cluster.unread.items()) if source.live else ():
        note(f"Warning: {kind} is not in the snapshot: {cause}")
    pods = counted(sum(map(len, cluster.pods.values())), "pod")
    saved = f"{counted(len(cluster.nodes), 'node')}, {pods} and {counted(len(cluster.workloads), 'workload')}"
    note(f"Saved {saved} to {'stdout' if file == '-' else file}.")
