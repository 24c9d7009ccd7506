"""Python imports this at its start, since `autoscale-train run` puts this folder first on PYTHONPATH."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def _import(name: str, folders: list[str]) -> None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _start() -> None:
    here = Path(__file__).parent
    # The command's Python may be another than the one that the library is installed for.
    _import("autoscale_train", [str(here.parent.parent)])
    from autoscale_train import hooks

    hooks.install()
    # This file hides the image's own.
    _import("sitecustomize", [folder for folder in sys.path if Path(folder) != here])


_start()
