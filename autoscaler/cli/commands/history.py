"""`autoscale history`."""

from typing import TYPE_CHECKING

import click

from autoscaler.cli.output import Output, output_option, write
from autoscaler.cli.settings import lookup_options
from autoscaler.cli.source import Source, read_source, source_options

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings


@click.command()
@click.argument("job", metavar="[NAMESPACE/]JOB")
@source_options
@lookup_options
@output_option("table", "json", "yaml")
def history(job: str, source: Source, settings: "Settings", outputs: list[Output]) -> None:
    """Show a job's last resizes, and why each was made.

    It needs only the right to get that job. The namespace defaults to that of the kubeconfig's context.

    Where a name fits several jobs, write KIND/NAMESPACE/JOB.
    """
    from autoscaler.explain.own_object import job_history
    from autoscaler.reports.data import to_json, to_yaml
    from autoscaler.reports.terminal.history import history_table

    if source.live:
        from autoscaler.sources.kube.one_job import read_job

        cluster = read_job(source.connect(), settings, job)
    else:
        cluster = read_source(source, settings)
    found = job_history(cluster, settings, job)
    write(
        outputs, {"table": lambda: history_table(found), "json": lambda: to_json(found), "yaml": lambda: to_yaml(found)}
    )
