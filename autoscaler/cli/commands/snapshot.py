"""`autoscale snapshot`."""

from typing import TYPE_CHECKING

import click

from autoscaler.cli.output import note, printing, writable
from autoscaler.cli.settings import config_option
from autoscaler.cli.source import Source, read_source, source_options
from autoscaler.reports.text import counted

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings


@click.command()
@click.argument("file", type=click.Path(readable=False), callback=lambda _ctx, _param, path: writable(path))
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
