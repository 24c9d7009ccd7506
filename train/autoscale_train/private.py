"""Every private name of torch, transformers and Lightning that the library needs, and checks that they are there."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.nn.modules.batchnorm import _BatchNorm

BatchNorm = _BatchNorm
_ABSENT = object()


@contextmanager
def overriding(target: Any, **values: Any) -> Iterator[None]:
    """Sets plain attributes of one object, or hides its methods, for a while."""
    former = {name: vars(target).get(name, _ABSENT) for name in values}
    vars(target).update(values)
    try:
        yield
    finally:
        for name, value in former.items():
            if value is _ABSENT:
                vars(target).pop(name, None)
            else:
                vars(target)[name] = value


def missing_in_transformers(trainer: Any) -> str | None:
    """The hook that this Trainer lacks, if any, by the least number of arguments that each must take."""
    for name, arguments in {"get_batch_samples": 3, "training_step": 3, "_save_checkpoint": 2}.items():
        try:
            inspect.signature(getattr(trainer, name)).bind(*[None] * arguments)
        except (AttributeError, TypeError):
            return f"Trainer.{name}"
    # A subclass with a loop of its own need not call those hooks.
    if not getattr(trainer, "_inner_training_loop", trainer.train).__module__.startswith("transformers."):
        return "the training loop"
    return None


def save_trainer(trainer: Any) -> None:
    """Writes `checkpoint-STEP` into the output folder, with no call to the script's callbacks."""
    trainer._save_checkpoint(trainer.model_wrapped, None)


def missing_in_lightning(trainer: Any) -> str | None:
    # Before 2.5, which brought `restarted_mid_epoch`, a resume validates twice.
    for name in (
        "_data_source.dataloader",
        "_restarting",
        "restarted_mid_epoch",
        "epoch_loop.batch_progress.current.ready",
    ):
        found = trainer.fit_loop
        for part in name.split("."):
            found = getattr(found, part, _ABSENT)
        if found is _ABSENT:
            return f"fit_loop.{name}"
    return None


def replacing_train_loader(trainer: Any, replace: Callable[[Any], Any]) -> Any:
    """A context in which Lightning trains on `replace(loader)`, wherever the script gave it that loader."""
    source = trainer.fit_loop._data_source
    original = source.dataloader
    return overriding(source, dataloader=lambda: replace(original()))


def adds_distributed_sampler(trainer: Any) -> bool:
    return bool(trainer._accelerator_connector.use_distributed_sampler)


def batch_progress(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Lightning's counts of batches in a checkpoint: `current` for the epoch, `total`, and `is_last_batch`."""
    progress: dict[str, Any] = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
    return progress


def epoch_progress(checkpoint: dict[str, Any]) -> tuple[int, bool]:
    """How many epochs are over in a checkpoint of Lightning, and whether the next has begun."""
    counts = checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]
    return counts["processed"], counts["started"] > counts["processed"]


def put_between_steps(checkpoint: dict[str, Any], epoch: int, batches: int, total: int) -> None:
    """Rewrites Lightning's counts to the moment before the next batch, this many batches into that epoch."""
    over, within = epoch_progress(checkpoint)
    begun = int(within and over == epoch)
    for counts in checkpoint["loops"]["fit_loop"]["epoch_progress"].values():
        counts.update(ready=epoch + begun, started=epoch + begun, processed=epoch, completed=epoch)
    progress = batch_progress(checkpoint)
    progress["is_last_batch"] = False
    for name, count in (("current", batches), ("total", total)):
        progress[name] = dict.fromkeys(progress[name], count)


def end_restart(trainer: Any) -> None:
    """Without this, Lightning skips ReduceLROnPlateau at the end of a resumed epoch, and may save a step twice."""
    trainer.fit_loop._restarting = False
    for callback in trainer.checkpoint_callbacks:
        callback._last_global_step_saved = trainer.global_step
