"""Where the cluster comes from: the API server, snapshot files or the demo, with manifests laid over it."""

import functools
import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from autoscaler.cli.output import Command, Option, note, with_options
from autoscaler.cli.progress import reading
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.reports.text import plain
from autoscaler.sources.config.suggest import nearest

if TYPE_CHECKING:
    from autoscaler.cluster import Cluster
    from autoscaler.model.settings import Settings
    from autoscaler.sources.kube.client import Api


@dataclass(frozen=True)
class Source:
    kubeconfig: str | None = None
    context: str | None = None
    snapshots: tuple[str, ...] = ()
    demo: bool = False
    overlays: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        given = {
            "--demo": self.demo,
            "--snapshot": self.snapshots,
            "--kubeconfig" if self.kubeconfig else "--context": self.kubeconfig or self.context,
        }
        if len(flags := [flag for flag, value in given.items() if value]) > 1:
            raise click.UsageError(f"{' and '.join(flags)} name different sources; give one.")
        if (*self.snapshots, *self.overlays).count("-") > 1:
            raise click.UsageError("Standard input (-) can be read only once.")
        # An unset shell variable must not come to mean the default cluster, or the current folder.
        if "" in (self.kubeconfig, self.context, *self.snapshots, *self.overlays):
            raise click.UsageError("--kubeconfig, --context, --snapshot and --with cannot be empty.")

    @property
    def live(self) -> bool:
        return not (self.demo or self.snapshots)

    def connect(self) -> "Api":
        from autoscaler.sources.kube.client import connect

        return connect(self.kubeconfig, self.context)

    def read(
        self, settings: "Settings", api: "Api | None" = None, demo: "Callable[[Settings], Cluster] | None" = None
    ) -> "Cluster":
        """`api` is a connection that the caller has made already, and `demo` a command's own bundled cluster."""
        with no_garbage_collection(), reading() as progress:
            if self.demo:
                from autoscaler.sources.demo import demo_cluster

                cluster = (demo or demo_cluster)(settings)
            elif self.snapshots:
                from autoscaler.sources.snapshot.read import read_snapshot

                cluster = read_snapshot(self.snapshots, settings, progress)
            else:
                from autoscaler.sources.kube.list_once import read_cluster

                cluster = read_cluster(api or self.connect(), settings, progress)
            gc.freeze()  # A command keeps the cluster until it exits, so it need never be scanned.
        if self.overlays:
            from autoscaler.sources.overlay.manifests import lay_over

            lay_over(cluster, self.overlays, settings)
        _check_ceilings(cluster, settings)
        return cluster


def _check_ceilings(cluster: "Cluster", settings: "Settings") -> None:
    """A misspelled device would silently have no ceiling. It is no error, for a pool may have scaled to nothing."""
    if named := settings.max_load_desired.by_resource:
        present = sorted({name for node in cluster.nodes.values() for name in node.allocatable})
        for name in sorted(named.keys() - present):
            match = nearest(name, present)
            advice = f" Did you mean {plain(match)}?" if match else ""
            note(f"Warning: no node has {name}, so its ceiling binds nothing.{advice}")


_PATH = click.Path(readable=False, allow_dash=True)
_CLUSTER: dict[str, Option] = {
    "kubeconfig": click.option(
        "--kubeconfig", type=_PATH, metavar="FILE", help="[default: KUBECONFIG, ~/.kube/config, or in-cluster]"
    ),
    "context": click.option("--context", metavar="NAME", help="The kubeconfig context to use."),
}
_FILES: dict[str, Option] = {
    "snapshots": click.option(
        "--snapshot",
        "snapshots",
        type=_PATH,
        multiple=True,
        help="Read what `kubectl get -o json|yaml` printed: a file, a folder, or - for stdin. Repeatable.",
    ),
    "demo": click.option("--demo", is_flag=True, help="Read a bundled cluster."),
    "overlays": click.option(
        "--with",
        "overlays",
        type=_PATH,
        multiple=True,
        help="Lay manifests over the source, as `kubectl apply` would. Repeatable.",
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
        source = Source(**{name: others.pop(name) for name in options})
        return command(source=source, **others)

    return with_options(with_source, options.values())
