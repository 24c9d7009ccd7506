"""Finds etcd, the Kubernetes programs, helm, Prometheus and promtool, and installs those that are missing."""

import asyncio
import fcntl
import functools
import os
import subprocess
import tempfile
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
    prefix = _install(name if name in ("prometheus", "promtool") else f"kubernetes-{KUBERNETES}")
    if isinstance(prefix, Exception):
        raise Unavailable(f"could not install {name} ({prefix}); set KUBEBUILDER_ASSETS to a folder that holds it")
    return prefix / "bin" / name


@functools.cache
def _install(folder: str) -> Path | Exception:
    """A failure is returned so that it is cached: an offline machine waits for the network once."""
    prefix = CACHE / folder
    complete = prefix / ".complete"
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                if folder == "promtool":
                    _promtool_from_apt(prefix)
                else:
                    asyncio.run(_from_conda_forge(prefix, (folder,) if folder == "prometheus" else PACKAGES))
                complete.touch()
    except Exception as error:  # rattler's errors share no narrower base class
        return error
    return prefix


async def _from_conda_forge(prefix: Path, packages: tuple[str, ...]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def _promtool_from_apt(prefix: Path) -> None:
    """conda-forge has none. With lists of its own apt needs no root, and installs nothing on the system."""
    with tempfile.TemporaryDirectory() as folder:
        run = functools.partial(subprocess.run, cwd=folder, check=True, capture_output=True, timeout=120)
        apt = ["apt-get", f"--option=Dir::State::Lists={folder}", f"--option=Dir::Cache={folder}"]
        run([*apt, "update"])
        run([*apt, "download", "?name(^prometheus$)|?name(^promtool$)"])  # Later releases split the package.
        for package in Path(folder).glob("*.deb"):
            run(["dpkg-deb", "--extract", package, "files"])
        (prefix / "bin").mkdir(parents=True, exist_ok=True)
        run(["cp", "files/usr/bin/promtool", prefix / "bin"])
