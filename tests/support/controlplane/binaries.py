"""Finds etcd, the Kubernetes programs, helm and Prometheus, and installs those missing from conda-forge."""

import asyncio
import fcntl
import functools
import os
from pathlib import Path

KUBERNETES = "1.34.3"
PACKAGES = (f"kubernetes-server=={KUBERNETES}", f"kubernetes-client=={KUBERNETES}", "etcd>=3.4", "kubernetes-helm")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "autoscale-tests"


class Unavailable(Exception):
    """A program is not here and could not be installed."""


def find_binary(name: str) -> Path:
    # KUBEBUILDER_ASSETS often has no scheduler or helm, so each program is looked for on its own.
    if (assets := os.environ.get("KUBEBUILDER_ASSETS")) and (path := Path(assets, name)).is_file():
        return path
    prefix = _install(name, (name,)) if name == "prometheus" else _install(f"kubernetes-{KUBERNETES}", PACKAGES)
    if isinstance(prefix, Exception):
        raise Unavailable(
            f"could not install {name} from conda-forge ({prefix}); set KUBEBUILDER_ASSETS to a folder that holds it"
        )
    return prefix / "bin" / name


@functools.cache
def _install(folder: str, packages: tuple[str, ...]) -> Path | Exception:
    """A failure is returned so that it is cached: an offline machine waits for the network once."""
    prefix = CACHE / folder
    complete = prefix / ".complete"
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                asyncio.run(_download(prefix, packages))
                complete.touch()
    except Exception as error:  # rattler's errors share no narrower base class
        return error
    return prefix


async def _download(prefix: Path, packages: tuple[str, ...]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
