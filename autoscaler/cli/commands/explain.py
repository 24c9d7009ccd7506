"""`autoscale explain`."""

from typing import TYPE_CHECKING

import click

from autoscaler.cli.output import Output, output_option, write
from autoscaler.cli.progress import reading
from autoscaler.cli.settings import settings_options
from autoscaler.cli.source import Source, read_source, source_options

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings


@click.command()
@click.argument("job", metavar="[NAMESPACE/]JOB|pod/[NAMESPACE/]NAME")
@source_options
@settings_options
@output_option("table", "json", "yaml")
def explain(job: str, source: Source, settings: "Settings", outputs: list[Output]) -> None:
    """Say why a job has its size, why not one more, and what would allow it.

    Each change that is suggested has been checked by planning again. Nothing is written to the cluster.

    For a pod, say why it waits, who holds its room, and what the plan does about it.

    Where a name fits several jobs, write KIND/NAMESPACE/JOB, or JOB:PART for one of a Ray cluster's worker groups.
    """
    from autoscaler.explain import explain as explain_job
    from autoscaler.explain.pod.explanation import explain_pod
    from autoscaler.explain.pod.naming import names_a_pod
    from autoscaler.reports.data import to_json, to_yaml
    from autoscaler.reports.terminal.explanation import explanation_table
    from autoscaler.reports.terminal.pod import pod_table

    cluster = read_source(source, settings)
    if names_a_pod(cluster, job):
        pod = explain_pod(cluster, settings, cluster.planning_time(), job)
        write(outputs, {"table": lambda: pod_table(pod), "json": lambda: to_json(pod), "yaml": lambda: to_yaml(pod)})
        return
    with reading("Planning each change"):
        answer = explain_job(cluster, settings, cluster.planning_time(), job)
    write(
        outputs,
        {
            "table": lambda: explanation_table(answer),
            "json": lambda: to_json(answer),
            "yaml": lambda: to_yaml(answer),
        },
    )
