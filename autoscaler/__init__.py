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
    from autoscaler.sources.load import Source

    # An empty list of files must not come to mean the live cluster.
    snapshots = () if snapshot is None else _paths(snapshot) or ("",)
    source = Source(None if kubeconfig is None else os.fspath(kubeconfig), context, snapshots, overlays=_paths(overlay))
    settings = Settings() if config is None else load_settings(config)
    cluster = source.load(settings)
    result: dict[str, Any] = msgspec.to_builtins(dryrun.plan(cluster, settings, cluster.planning_time()))
    return result


def _paths(paths: _Path | Iterable[_Path]) -> tuple[str, ...]:
    return tuple(os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths))
