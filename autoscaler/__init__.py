"""An autoscaler for elastic training jobs on Kubernetes.

The names in `__all__` are the whole Python API. Every module under this package is internal, and may change.
"""

import os
from collections.abc import Iterable
from typing import Any

from autoscaler.model.errors import AutoscaleError, ClusterError, InputError

__all__ = ["AutoscaleError", "ClusterError", "InputError", "plan"]

_Path = str | os.PathLike[str]


def plan(
    *,
    snapshot: _Path | Iterable[_Path] | None = None,
    kubeconfig: _Path | None = None,
    context: str | None = None,
    overlay: _Path | Iterable[_Path] = (),
    config: _Path | None = None,
) -> dict[str, Any]:
    """What `autoscale plan -o json` prints, for the flags of the same names; `overlay` is `--with`.

    It writes nothing, and reads no `AUTOSCALE_*` variable. Without `snapshot` it reads a live cluster.
    """
    # The command line imports this module too, and `--help` should not wait for these.
    import msgspec

    from autoscaler import dryrun
    from autoscaler.model.settings import Settings
    from autoscaler.sources.config.settings import load_settings
    from autoscaler.sources.overlay.manifests import lay_over
    from autoscaler.sources.snapshot.read import read_snapshot

    settings = Settings() if config is None else load_settings(config)
    if snapshot is None:
        from autoscaler.sources.kube.client import connect
        from autoscaler.sources.kube.list_once import read_cluster

        cluster = read_cluster(connect(None if kubeconfig is None else os.fspath(kubeconfig), context), settings)
    elif kubeconfig is None and context is None:
        cluster = read_snapshot(_paths(snapshot), settings)
    else:
        raise InputError("snapshot names one source, and kubeconfig or context another; give one")
    if overlays := _paths(overlay):
        lay_over(cluster, overlays, settings)
    result: dict[str, Any] = msgspec.to_builtins(dryrun.plan(cluster, settings, cluster.planning_time()))
    return result


def _paths(paths: _Path | Iterable[_Path]) -> list[_Path]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
