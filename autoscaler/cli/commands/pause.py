"""`autoscale pause` and `autoscale resume`."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from autoscaler.cli.output import note
from autoscaler.cli.source import Source, cluster_options
from autoscaler.model.errors import InputError
from autoscaler.reports.text import plain
from autoscaler.sources.config.suggest import error_context

if TYPE_CHECKING:
    from autoscaler.sources.kube.client import Api

_namespace_option = click.option(
    "-n", "--namespace", "namespaces", multiple=True, metavar="NAME", help="Repeatable.  [default: the whole cluster]"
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
    from autoscaler.sources.config.settings import PARSERS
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
    _tell_of_others(api, scopes, "Also")


@click.command()
@_namespace_option
@cluster_options
def resume(namespaces: Sequence[str], source: Source) -> None:
    """End the pause of the cluster or of a namespace.

    Each is ended by itself: resuming the cluster leaves a paused namespace paused.
    """
    from autoscaler.sources.kube.pauses import remove_pause

    scopes, api = _scopes(namespaces), source.connect()
    for namespace in scopes:
        remove_pause(api, namespace)
        click.echo(f"Resumed: {f'namespace {namespace}' if namespace else 'the cluster'} has no pause of its own.")
    _tell_of_others(api, scopes, "Still")


def _scopes(namespaces: Sequence[str]) -> Sequence[str | None]:
    from autoscaler.sources.config.settings import PARSERS

    with error_context("--namespace", InputError):
        return PARSERS["namespaces"](namespaces) or [None]


def _tell_of_others(api: "Api", scopes: Sequence[str | None], word: str) -> None:
    from autoscaler.sources.kube.pauses import read_pauses

    pauses = read_pauses(api, time.time())
    for other in pauses.all if pauses else ():
        if other.namespace not in scopes and (None in scopes or other.namespace is None):
            note(f"{word} in force: {plain(other.message)}")
