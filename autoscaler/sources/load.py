"""The one way to open a source, for the command line and the Python API. Imports wait, so that `--help` is quick."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from autoscaler.model.errors import InputError

if TYPE_CHECKING:
    from autoscaler.cluster import Cluster
    from autoscaler.model.settings import Settings
    from autoscaler.sources.kube.client import Api


@dataclass(frozen=True)
class Source:
    """Where a cluster comes from (the API server, snapshot files or the demo), and the manifests to lay over it."""

    kubeconfig: str | None = None
    context: str | None = None
    snapshots: tuple[str, ...] = ()
    demo: bool = False
    overlays: tuple[str, ...] = ()
    keep_sizes: bool = False

    def __post_init__(self) -> None:
        live = "--kubeconfig" if self.kubeconfig else "--context"
        given = {"--demo": self.demo, "--snapshot": self.snapshots, live: self.kubeconfig or self.context}
        if len(flags := [flag for flag, value in given.items() if value]) > 1:
            raise InputError(f"{' and '.join(flags)} name different sources; give one.")
        if (*self.snapshots, *self.overlays).count("-") > 1:
            raise InputError("Standard input (-) can be read only once.")
        if self.keep_sizes and not self.overlays:
            raise InputError("--keep-sizes keeps live sizes in place of those in manifests, so it needs --with.")
        # An unset shell variable must not come to mean the default cluster, or the current folder.
        if "" in (self.kubeconfig, self.context, *self.snapshots, *self.overlays):
            raise InputError("--kubeconfig, --context, --snapshot and --with cannot be empty.")

    @property
    def live(self) -> bool:
        return not (self.demo or self.snapshots)

    @property
    def kubectl_flags(self) -> list[str]:
        """Those that point kubectl at the same cluster, from any folder."""
        path = self.kubeconfig and str(Path(self.kubeconfig).expanduser().absolute())
        return [f"--{flag}={value}" for flag, value in (("kubeconfig", path), ("context", self.context)) if value]

    def connect(self) -> "Api":
        from autoscaler.sources.kube.client import connect

        return connect(self.kubeconfig, self.context)

    def load(
        self,
        settings: "Settings",
        api: "Api | None" = None,
        demo: "Callable[[Settings], Cluster] | None" = None,
        progress: Callable[[str, int], None] | None = None,
    ) -> "Cluster":
        """`api` is a connection that the caller has made already, and `demo` a command's own bundled cluster."""
        from autoscaler.sources.demo import demo_cluster
        from autoscaler.sources.overlay import lay_over
        from autoscaler.sources.snapshot.read import read_snapshot

        if self.live:
            from autoscaler.sources.kube.list_once import read_cluster

            cluster = read_cluster(api or self.connect(), settings, progress)
        else:
            cluster = (
                (demo or demo_cluster)(settings) if self.demo else read_snapshot(self.snapshots, settings, progress)
            )
        if self.overlays:
            lay_over(cluster, self.overlays, settings, self.keep_sizes)
        return cluster
