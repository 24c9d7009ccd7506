"""`autoscale check`."""

import sys
from typing import TYPE_CHECKING

import click

from autoscaler.cli.options import (
    FILE_OR_STDIN,
)
from autoscaler.cli.output import Output, output_option, protect_inputs, show, write
from autoscaler.cli.settings import config_option

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE_OR_STDIN)
@click.option("--fix", is_flag=True, help="Print the manifests with the changes made. The files stay as they are.")
@config_option
@output_option("table", "json", "yaml")
def check(files: tuple[str, ...], fix: bool, settings: "Settings", outputs: list[Output]) -> None:
    """Say whether the jobs in these manifests can be resized, and all that they need.

    It needs no cluster. It exits 1 if a job needs a change; with --fix, only if one still does.

    \b
    Examples:
      autoscale check job.yaml
      autoscale check --fix job.yaml > resizable.yaml
      helm template ./chart | autoscale check -
    """
    if fix and any(output.path is None and output.format != "table" for output in outputs):
        raise click.UsageError("--fix prints the manifests, so give the report a file, as in -o json=FILE.")
    protect_inputs(files, outputs)
    from autoscaler.check.files import check_files
    from autoscaler.reports.check import check_table
    from autoscaler.reports.console import for_stream

    found, manifests = check_files(files, settings, fix=fix)
    table = check_table(found, fixed=fix)
    write([output for output in outputs if output.path or not fix], found, table=lambda: table)
    if fix:
        show(manifests)
        click.echo(for_stream(table, sys.stderr), err=True, nl=False)
    if not all(job.fixable and (fix or not job.changes) for job in found.jobs):
        click.get_current_context().exit(1)
