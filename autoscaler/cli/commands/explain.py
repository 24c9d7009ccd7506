"""`autoscale explain` and `autoscale history`, which tell of one job or pod."""

from typing import TYPE_CHECKING

import click

from autoscaler.cli.options import (
    FILE,
)
from autoscaler.cli.output import Output, output_option, protect_inputs, write
from autoscaler.cli.progress import reading
from autoscaler.cli.settings import lookup_options, settings_options
from autoscaler.cli.source import read_source, source_options
from autoscaler.model.errors import ClusterError
from autoscaler.reports.text import plain
from autoscaler.sources.load import Source

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings


@click.command()
@click.argument("job", metavar="[NAMESPACE/]JOB|pod/[NAMESPACE/]NAME")
@source_options
@settings_options
@output_option("table", "json", "yaml")
def explain(job: str, source: Source, settings: "Settings", outputs: list[Output]) -> None:
    """Say why a job has its size and what would add a worker, or why a pod waits.

    Each change that is suggested has been checked by planning again. Nothing is written to the cluster.

    Without the right to list nodes and pods, say what the job's own object tells.

    For a pod, say why it waits, who holds its room, and what the plan does about it.

    Where a name fits several jobs, write KIND/NAMESPACE/JOB, or JOB:PART for one of a Ray cluster's worker groups.
    """
    from autoscaler.explain.explanation import explain as explain_job
    from autoscaler.explain.naming import names_a_pod
    from autoscaler.explain.pod import explain_pod
    from autoscaler.reports.explain import explanation_table, pod_table

    try:
        cluster = read_source(source, settings)
    except ClusterError as error:
        if getattr(error, "status", None) != 403 or source.overlays:
            raise
        _explain_partly(job, source, settings, outputs, str(error))
        return
    if names_a_pod(cluster, job):
        pod = explain_pod(cluster, settings, cluster.planning_time(), job)
        write(outputs, pod, table=lambda: pod_table(pod))
        return
    with reading("Planning each change"):
        answer = explain_job(cluster, settings, cluster.planning_time(), job)
    write(outputs, answer, table=lambda: explanation_table(answer))


def _explain_partly(typed: str, source: Source, settings: "Settings", outputs: list[Output], forbidden: str) -> None:
    from autoscaler.explain.naming import split_name
    from autoscaler.explain.own_object import explain_partly, named_workload
    from autoscaler.reports.explain import partial_table
    from autoscaler.sources.kube.by_name import add_pods, read_job, scheduling_of

    api, (qualifiers, name) = source.connect(), split_name(typed)
    if qualifiers and qualifiers[0].lower() in ("pod", "pods", "po"):
        namespace = (*qualifiers[1:], *settings.namespaces, api.namespace)[0]
        node, said = scheduling_of(api, namespace, name)
        state = f"is on node {node}" if node else f"has no node. Its scheduler says: {said or 'nothing yet'}"
        unseen = f"No plan was made, so who holds its room is not known: {forbidden}"
        lines = plain(f"Pod {namespace}/{name} {state}") + f"\nWarning: {plain(unseen)}\n"
        pod = {"schema_version": 1, "partial": True, "namespace": namespace, "name": name}
        write(outputs, pod | {"node": node, "scheduler_message": said, "warnings": [unseen]}, table=lambda: lines)
        return
    cluster = read_job(api, settings, typed)
    with_pods = add_pods(api, settings, cluster, named_workload(cluster, settings, typed).namespace)
    part = explain_partly(cluster, settings, cluster.planning_time(), typed, forbidden, with_pods=with_pods)
    write(outputs, part, table=lambda: partial_table(part))


@click.command()
@click.argument("job", metavar="[NAMESPACE/]JOB")
@click.option(
    "--record",
    metavar="FILE",
    type=FILE,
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
    from autoscaler.sources.kube.by_name import read_job

    if record is None:
        cluster = read_job(source.connect(), settings, job) if source.live else read_source(source, settings)
        found = job_history(cluster, settings, job)
    elif source != Source():
        raise click.UsageError("--record is read in place of a cluster, so give no other source.")
    else:
        protect_inputs([record], outputs)
        found = recorded_history(record, job, settings.namespaces)
    write(outputs, found, table=lambda: history_table(found))
