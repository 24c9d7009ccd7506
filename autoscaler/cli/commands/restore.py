"""`autoscale restore`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from autoscaler.cli.commands.pause import named_job
from autoscaler.cli.logs import logging_to, progress_handler
from autoscaler.cli.output import Output, output_option, write_answer
from autoscaler.cli.settings import settings_options
from autoscaler.cli.source import Source, cluster_options, read_source
from autoscaler.model.timing import Timing

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings


@click.command()
@click.argument("job", metavar="[[NAMESPACE/]JOB]", required=False)
@click.option("--apply", is_flag=True, help="Carry it out. Without it nothing is written.")
@click.option(
    "--forget", is_flag=True, help="Also remove autoscale's annotations, pauses and Lease. Stop `watch` first."
)
@cluster_options
@settings_options
@output_option("table", "json", "yaml")
def restore(
    job: str | None, apply: bool, forget: bool, source: Source, settings: "Settings", outputs: list[Output]
) -> None:
    """Shrink jobs to their submitted sizes, for an incident or an uninstall.

    It is safe beside a running `watch`: the jobs do not grow again until `autoscale resume JOB`.

    A job that cannot be shrunk safely is named, and the exit status is 1. A size that was set by hand stays unless you
    name the job, and a paused namespace unless you name it or the job. A pause of the cluster does not stop it.

    \b
    Examples:
      autoscale restore -n nlp
      autoscale restore --apply --config-map autoscale/autoscale
      autoscale restore --apply --forget
    """
    from autoscaler.control import restore as restoring
    from autoscaler.control.forget import running_controller, written
    from autoscaler.reports.restore import Restoration, restoration_table

    api, named = source.connect(), bool(click.get_current_context().params["namespaces"])
    scope = restoring.Scope(settings.namespaces, named) if job is None else named_job(api, settings, job)[1]
    settings = replace(settings, namespaces=tuple(scope.namespaces))
    # Before any write, since it needs a right that the rest does not.
    controller = running_controller(api) if forget else ""
    if apply:
        with logging_to(progress_handler()):
            jobs = restoring.restore(api, settings, Timing(), scope)
    if forget or not apply:
        cluster = read_source(source, settings, api)
    if not apply:
        jobs = restoring.plan_restore(cluster.copy(), settings, scope, cluster.planning_time())
    left = {found.key for found in jobs if found.problem}
    removed = list(written(api, cluster, settings, scope, left)) if forget and not controller else []
    for found in removed if apply else ():
        found.remove(api)
    refused = controller and f"{controller}, and would grow the jobs again. Stop it, and run this again."
    done = Restoration(applied=apply, jobs=jobs, forgotten=list(map(str, removed)), not_forgotten=refused)
    write_answer(outputs, done, lambda: restoration_table(done, forget))
    if left or controller:
        click.get_current_context().exit(1)
