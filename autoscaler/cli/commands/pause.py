"""`autoscale pause`, `resume` and `restore`, with which people overrule the controller."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from autoscaler.cli.logs import logging_to, progress_handler
from autoscaler.cli.options import FILE
from autoscaler.cli.output import Output, note, output_option, write
from autoscaler.cli.settings import settings_options
from autoscaler.cli.source import cluster_options, read_source
from autoscaler.model.errors import InputError
from autoscaler.model.timing import Timing
from autoscaler.reports.text import plain
from autoscaler.sources.load import Source

if TYPE_CHECKING:
    from autoscaler.cluster import Cluster
    from autoscaler.control.restore import Scope
    from autoscaler.model.settings import Settings
    from autoscaler.sources.kube.client import Api

_TRIES = 5
"""At a patch that a running `watch` may outdate."""

_namespace_option = click.option(
    "-n", "--namespace", "namespaces", multiple=True, metavar="NAME", help="Repeatable.  [default: every namespace]"
)


@click.command()
@click.option("--for", "duration", metavar="DURATION", help="Such as 2h or 45m.  [default: until `autoscale resume`]")
@click.option("--reason", default="", metavar="TEXT", help="Shown at the top of every plan.")
@click.option("--growth-only", is_flag=True, help="Jobs still shrink for pods that need their room.")
@_namespace_option
@cluster_options
def pause(duration: str | None, reason: str, growth_only: bool, namespaces: Sequence[str], source: Source) -> None:
    """Stop resizes, in the cluster or in a namespace.

    The pause is an annotation on the Namespace, or on kube-system for the cluster. It needs the right to patch that.

    \b
    Examples:
      autoscale pause --for 2h --reason INC-412
      autoscale pause --growth-only -n nlp
    """
    from autoscaler.model.pause import LONGEST_REASON, Pause
    from autoscaler.model.times import format_time
    from autoscaler.sources.config.notations import PARSERS
    from autoscaler.sources.config.reader import error_context
    from autoscaler.sources.kube.pauses import store_pause

    until = None
    if duration is not None:
        with error_context("--for", InputError):
            if not (seconds := PARSERS["duration"](duration)):
                raise ValueError("a pause must last a while (write it like 90s, 2m or 1h30m)")
        until = format_time(math.ceil(time.time() + seconds))
    if len(reason := plain(reason.strip())) > LONGEST_REASON:
        raise InputError(f"--reason: it has {len(reason):,} characters, and may have {LONGEST_REASON}.")
    scopes, api = _scopes(namespaces), source.connect()
    for namespace in scopes:
        store_pause(api, made := Pause(namespace, until, reason, growth_only))
        click.echo(f"Paused: {made.message}")
    if not growth_only:
        note("No job gives back borrowed workers now, so pods may wait for them. With --growth-only, jobs still do.")
    _tell_of_others(api, scopes, "Also")


@click.command()
@click.argument("jobs", metavar="[[NAMESPACE/]JOB]...", nargs=-1)
@_namespace_option
@cluster_options
@click.option("--config", type=FILE, metavar="FILE", help="Needed only for a job of a custom kind.")
def resume(jobs: Sequence[str], namespaces: Sequence[str], source: Source, config: str | None) -> None:
    """End a pause, or let a job grow again after a resize by hand or a restore.

    With no JOB, end the pause of the cluster, or of a namespace. Resuming the cluster leaves a paused namespace paused.

    With a JOB, -n says where it is. A size that was set by hand becomes the job's submitted size.
    """
    from autoscaler.model.settings import Settings
    from autoscaler.sources.config.settings import load_settings
    from autoscaler.sources.kube.pauses import read_pauses, remove_pause

    scopes, api = _scopes(namespaces), source.connect()
    if jobs:
        kinds = load_settings(config).kinds if config else ()
        for job in jobs:
            _resume_job(api, Settings(kinds=kinds, namespaces=tuple(filter(None, scopes))), job)
        return
    before = read_pauses(api, time.time())
    for namespace in scopes:
        remove_pause(api, namespace)
        name = f"namespace {namespace}" if namespace else "the cluster"
        if before is None or namespace in before.by_namespace:
            click.echo(f"Resumed: the pause of {name} has ended.")
        else:
            click.echo(f"Nothing to resume: {name} had no pause of its own.")
    _tell_of_others(api, scopes, "Still")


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
    scope = restoring.Scope(settings.namespaces, named) if job is None else _named_job(api, settings, job)[1]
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
    write(outputs, done, table=lambda: restoration_table(done, forget))
    if left or controller:
        click.get_current_context().exit(1)


def _named_job(api: "Api", settings: "Settings", typed: str) -> "tuple[Cluster, Scope]":
    """For a command that writes. Unlike `explain`, it never settles for a job outside the namespaces that are named."""
    from autoscaler.control.restore import Scope
    from autoscaler.explain.own_object import job_history, named_workload
    from autoscaler.sources.kube.by_name import read_job

    cluster = read_job(api, settings, typed)
    workload = named_workload(cluster, settings, typed)
    job_history(cluster, settings, typed)  # It refuses a part that the job does not have.
    if not settings.manages(workload.namespace):
        raise InputError(f"{typed!r} is in namespace {workload.namespace}, and not in {', '.join(settings.namespaces)}")
    return cluster, Scope((workload.namespace,), True, workload.key, typed.partition(":")[2])


def _resume_job(api: "Api", settings: "Settings", typed: str) -> None:
    from autoscaler.control import restore as restoring
    from autoscaler.sources.kube.client import ApiError
    from autoscaler.workloads.patch import is_outdated

    for tries_left in reversed(range(_TRIES)):
        cluster, scope = _named_job(api, settings, typed)
        try:
            resumed = restoring.resume(api, cluster, settings, scope, time.time())
            break
        except ApiError as error:
            if not (tries_left and is_outdated(error.status, error.body)):
                raise
    for key, submitted in resumed.items():
        click.echo(plain(f"Resumed: {key.kind} {key} may grow again. Its submitted size is {submitted}."))
    if not resumed:
        click.echo(plain(f"Nothing to resume: {typed} was neither resized by hand nor restored."))
    _tell_of_others(api, [], "Still", scope.namespaces[0])


def _scopes(namespaces: Sequence[str]) -> Sequence[str | None]:
    from autoscaler.sources.config.notations import PARSERS
    from autoscaler.sources.config.reader import error_context

    with error_context("--namespace", InputError):
        return PARSERS["namespaces"](namespaces) or [None]


def _tell_of_others(api: "Api", scopes: Sequence[str | None], word: str, namespace: str | None = None) -> None:
    """Of the other pauses that bear on the scopes, or on one job's namespace."""
    from autoscaler.sources.kube.pauses import read_pauses

    pauses = read_pauses(api, time.time())
    for other in pauses.all if pauses else ():
        if other.namespace not in scopes and (None in scopes or other.namespace in (None, namespace)):
            note(f"{word} in force: {plain(other.message)}")
