"""The flags that say where the cluster comes from."""

import functools
import gc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from autoscaler.cli.options import (
    FILE_OR_STDIN,
    Command,
    Option,
    with_options,
)
from autoscaler.cli.output import note
from autoscaler.cli.progress import reading
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.spelling import nearest
from autoscaler.reports.text import plain
from autoscaler.sources.load import Source

if TYPE_CHECKING:
    from autoscaler.cluster import Cluster
    from autoscaler.model.settings import Settings
    from autoscaler.sources.kube.client import Api


def read_source(
    source: Source,
    settings: "Settings",
    api: "Api | None" = None,
    demo: "Callable[[Settings], Cluster] | None" = None,
) -> "Cluster":
    """Load it, and show progress and warnings on stderr."""
    with no_garbage_collection(), reading() as progress:
        cluster = source.load(settings, api, demo, progress)
        gc.freeze()  # A command keeps the cluster until it exits, so it need never be scanned.
    _check_ceilings(cluster, settings)
    return cluster


def _check_ceilings(cluster: "Cluster", settings: "Settings") -> None:
    """A misspelled device would silently have no ceiling. It is no error, for a pool may have scaled to nothing."""
    if named := settings.max_load_desired.by_resource:
        from autoscaler.fit.devices.pods import with_devices
        from autoscaler.fit.node_state import NodeState

        present = sorted(NodeState(with_devices(cluster, [])[0]).listed)
        for name in sorted(named.keys() - present):
            match = nearest(name, present)
            advice = f" Did you mean {plain(match)}?" if match else ""
            note(f"Warning: no node has {name}, so its ceiling binds nothing.{advice}")


_CLUSTER: dict[str, Option] = {
    "kubeconfig": click.option(
        "--kubeconfig", type=FILE_OR_STDIN, metavar="FILE", help="[default: KUBECONFIG, ~/.kube/config, or in-cluster]"
    ),
    "context": click.option("--context", metavar="NAME", help="The kubeconfig context to use."),
}
_FILES: dict[str, Option] = {
    "snapshots": click.option(
        "--snapshot",
        "snapshots",
        type=FILE_OR_STDIN,
        multiple=True,
        help="Read what `kubectl get -o json|yaml` printed: a file, a folder, or - for stdin. Repeatable.",
    ),
    "demo": click.option("--demo", is_flag=True, help="Read a bundled cluster."),
    "overlays": click.option(
        "--with",
        "overlays",
        type=FILE_OR_STDIN,
        multiple=True,
        help="Lay manifests over the source, as `kubectl apply` would. Repeatable.",
    ),
    "keep_sizes": click.option(
        "--keep-sizes", is_flag=True, help="With --with, a job that exists keeps its size, as GitOps can be told to."
    ),
}


def source_options(command: Command) -> Command:
    """Adds the flags of every source, and passes the command `source: Source` in their place."""
    return _with_source(command, _CLUSTER | _FILES)


def cluster_options(command: Command) -> Command:
    """The same, for a command that works only on a live cluster."""
    return _with_source(command, _CLUSTER)


def _with_source(command: Command, options: dict[str, Option]) -> Command:
    @functools.wraps(command)
    def with_source(**others: Any) -> Any:
        return command(source=Source(**{name: others.pop(name) for name in options}), **others)

    return with_options(with_source, options.values())
