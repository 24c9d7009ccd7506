"""Makes a resized PyTorch job end with the same model as an unresized one.

A loop of your own uses `init` and `Training`. A Trainer, of transformers or Lightning, needs only `autoscale-train run`
or `attach`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autoscale_train.hooks import attach
    from autoscale_train.loop import Step, Training, init

__version__ = "0.2.0"
__all__ = ["Step", "Training", "attach", "init"]


def __getattr__(name: str) -> Any:
    # Every Python process under `autoscale-train run` imports this package, and most of them have no use for torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'hooks' if name == 'attach' else 'loop'}"), name)
