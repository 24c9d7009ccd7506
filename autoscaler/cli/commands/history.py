"""`autoscale history`."""

from typing import TYPE_CHECKING

import click

from autoscaler.cli.output import Output, output_option, spare, write_answer
from autoscaler.cli.settings import lookup_options
from autoscaler.cli.source import Source, read_source, source_options

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings


@click.command()
@click.argument("job", metavar="[NAMESPACE/]JOB")
@click.option(
    "--record",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Read every resize from this recording of `watch --record`, also of a job that has been deleted.",
)
@source_options
@lookup_options
@output_option("table", "json", "yaml")
def history(job: str, record: str | None, source: Source, settings: "Settings", outputs: list[Output]) -> None:
    """Show a job's last resizes, and why each was made.

    It finds the job in any namespace, as `explain` does. With only the right to get that job, name its namespace.

    Where a name fits several jobs, write KIND/NAMESPACE/JOB.
    """
    from autoscaler.explain.own_object import job_history
    from autoscaler.recording.history import recorded_history
    from autoscaler.reports.explain import history_table
    from autoscaler.sources.kube.one_job import read_job

    if record is None:
        cluster = read_job(source.connect(), settings, job) if source.live else read_source(source, settings)
        found = job_history(cluster, settings, job)
    elif source != Source():
        raise click.UsageError("--record is read in place of a cluster, so give no other source.")
    else:
        spare([record], outputs)
        found = recorded_history(record, job, settings.namespaces)
    write_answer(outputs, found, lambda: history_table(found))
