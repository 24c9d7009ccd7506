"""Makes a Lightning `Trainer` resizable, for the length of one `fit()`. It serves both of Lightning's packages."""

import inspect
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DistributedSampler, IterableDataset, RandomSampler, SequentialSampler

from autoscale_train import private
from autoscale_train.batches import Sharding
from autoscale_train.checkpoints import Checkpoint, Folder, Record
from autoscale_train.data import Data, Loaded, Order, drawn, shuffled
from autoscale_train.draws import seed_all, seed_for
from autoscale_train.feed import Feed, keep_layout, why_not_plain
from autoscale_train.hooks import REHEARSAL_FOLDER
from autoscale_train.private import overriding
from autoscale_train.protocol import CannotTrain
from autoscale_train.run import Run, job_folder, model_settings, optimizer_settings
from autoscale_train.trainers import choose, leave_alone, why_folder_is_taken

STATE_KEY = "autoscale"
FILE = "lightning.ckpt"


def fit(trainer: Any, original: Callable[..., Any], global_batch: int | None, *args: Any, **kwargs: Any) -> Any:
    """Takes the place of `trainer.fit`, which is `original`."""
    lightning = _package(trainer)
    tuners = lightning.callbacks.LearningRateFinder, lightning.callbacks.BatchSizeFinder
    location = _location(trainer)
    cause = _why_not_resumable(trainer, location, tuners)
    if cause := cause or why_folder_is_taken(folder := job_folder(location)):
        leave_alone(cause, global_batch)
        return original(*args, **kwargs)
    if REHEARSAL_FOLDER in os.environ:
        for checkpointing in trainer.checkpoint_callbacks:
            checkpointing.dirpath = str(folder)
    for holder in (trainer.strategy, trainer.strategy.launcher):
        if (nodes := launched_nodes()) and hasattr(holder, "num_nodes"):
            holder.num_nodes = nodes

    call = inspect.signature(original).bind(*args, **kwargs)
    asked = call.arguments.get("ckpt_path")
    own = [replace(saved, path=saved.path / FILE) for saved in Folder(folder).checkpoints()]
    named = None
    if asked and not (own and _means_the_latest(asked, folder)):
        named = Checkpoint(Path(asked), 0, None)
    origin = asked and str(Path(asked).resolve())
    resumed = choose(own, origin, named)
    if resumed in own:
        call.arguments["ckpt_path"] = str(resumed.path)
        if "weights_only" in call.signature.parameters:  # The script's hyperparameters may be of any type.
            call.arguments["weights_only"] = False

    callback = type("Resizing", (Resizing, lightning.Callback), {})(
        trainer, Start(folder, own, resumed, origin, global_batch)
    )
    with callback.stack as stack:
        stack.enter_context(private.replacing_train_loader(trainer, callback.train_loader))
        trainer.callbacks.insert(0, callback)
        stack.callback(lambda: trainer.callbacks.remove(callback))
        return original(*call.args, **call.kwargs)


def launched_nodes() -> int | None:
    """The number of pods that torchrun started, which takes the place of a script's `num_nodes`."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    return int(os.environ["WORLD_SIZE"]) // int(os.environ["LOCAL_WORLD_SIZE"])


@dataclass(frozen=True)
class Start:
    """What is known of a start before Lightning has a process group."""

    folder: Path
    # The library's own checkpoints, oldest first.
    own: list[Checkpoint]
    resumed: Checkpoint | None
    origin: str | None
    global_batch: int | None


class Resizing:
    """The callback. With no `feed`, Lightning keeps the script's loader, and the run has one size."""

    def __init__(self, trainer: Any, given: Start) -> None:
        self.trainer, self.stack = trainer, ExitStack()
        self.feed: Feed | None = None
        # The steps that have been read and not yet begun, by the index of their first batch.
        self.read: dict[int, Loaded] = {}
        self._given, self._resumed = given, given.resumed
        self._run: Run | None = None
        self._loaded: dict[str, Any] | None = None
        self._loader: Any = None
        self._weights: list[float] = []
        self._weight = 1.0
        self._started = self._saving = self._script_saved = False

    @property
    def run(self) -> Run:
        """Made on first use, when Lightning has its process group and has read the checkpoint."""
        if self._run is None:
            folder, own = self._given.folder, self._given.own
            resumed = self._resumed if self._loaded or self._resumed in own else None
            self._run = Run(folder, self.trainer.local_rank, own[-1] if own else None, resumed)
            self._run.record.origin = self._given.origin
            self.stack.callback(self._run.job.close)
        return self._run

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self._loaded = checkpoint
        if self._resumed not in self._given.own:
            stored = checkpoint.get(STATE_KEY)
            record = Record.from_dict(stored["record"]) if stored else None
            self._resumed = Checkpoint(Path(trainer.ckpt_path), checkpoint["global_step"], record)

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        names = ("max_epochs", "max_steps", "gradient_clip_val", "precision")
        self.run.expect({name: getattr(trainer, name) for name in names} | optimizer_settings(trainer.optimizers))
        self.run.expect(model_settings(module))
        trainer.fit_loop.setup_data()
        if self.feed and self._loaded:
            self._recount(self._loaded)
        self._loaded = None
        # A script that stopped itself and asks to resume, as at a time limit, is not at its end.
        self.run.record.finished &= not self._given.origin
        if self.run.record.finished:
            trainer.should_stop = True
            self._start()

    def train_loader(self, loader: Any) -> Any:
        trainer, run = self.trainer, self.run
        if self._loader is not None:
            return self._loader if self.feed else loader
        self._loader = loader
        cause = _why_not_data_parallel(trainer) or why_not_plain(loader) or self._make_feed(loader)
        if cause:
            run.fix(cause)
            if self._given.global_batch:
                raise CannotTrain(f"the global batch cannot be set to {self._given.global_batch}, since {cause}.")
            return loader
        assert self.feed
        interval = trainer.val_check_interval
        if isinstance(interval, int):
            interval = max(1, round(interval * self.feed.passes / run.record.script_batch[1]))
            if trainer.check_val_every_n_epoch:
                interval = min(interval, self.feed.passes_per_epoch or interval)
        counts = {
            "accumulate_grad_batches": self.feed.passes,
            "limit_train_batches": 1.0,
            "val_check_interval": interval,
        }
        self.stack.enter_context(overriding(trainer, **counts))
        self._place(self._loaded)
        self._loader = (Batches if self.feed.passes_per_epoch is None else SizedBatches)(self, loader)
        return self._loader

    def _make_feed(self, loader: Any) -> str | None:
        """Returns why it cannot, if so."""
        trainer, run, record = self.trainer, self.run, self.run.record
        sampler, stream = loader.batch_sampler.sampler, isinstance(loader.dataset, IterableDataset)
        sharded = isinstance(sampler, DistributedSampler) or not private.adds_distributed_sampler(trainer)
        if sharded and not stream and type(sampler) is not DistributedSampler:
            return "the script shards its data by itself"
        layout = keep_layout(
            run, loader.batch_sampler.batch_size, trainer.accumulate_grad_batches, self._given.global_batch
        )
        if record.seed is None:
            record.seed = run.ranks.gather(int(os.environ.get("PL_GLOBAL_SEED", "0")))[0]
            record.distributed_sampler = hasattr(trainer.strategy, "num_nodes")
        order, length = (None, None) if stream else _order(sampler, record, layout.processes)
        data = Data(loader, order, record.seed, layout.batch_size)
        data.length = data.length if stream else length
        run.expect({"limit_train_batches": (limit := trainer.limit_train_batches)})
        if cause := run.why_data_differs(data):
            return cause
        sharding = Sharding(layout, loader.batch_sampler.drop_last, strided=not stream)
        if isinstance(limit, int):
            sharding = replace(sharding, limit=math.ceil(limit * layout.accumulation / record.script_batch[1]))
        elif batches := sharding.length(data.length):
            sharding = replace(sharding, limit=int(batches * limit))
        self.feed = Feed(run, data, sharding, trainer.lightning_module)
        return None

    def _place(self, checkpoint: dict[str, Any] | None) -> None:
        """Sets the record to the step that the data resumes at."""
        record = self.run.record
        record.epoch = record.steps_in_epoch = 0
        if checkpoint:
            progress, (record.epoch, within) = private.batch_progress(checkpoint), private.epoch_progress(checkpoint)
            if within and progress["is_last_batch"]:
                record.epoch += 1
            elif within:
                passes = checkpoint.get(STATE_KEY, {}).get("passes", record.script_batch[1])
                record.steps_in_epoch = progress["current"]["processed"] // passes

    def _recount(self, checkpoint: dict[str, Any]) -> None:
        """Lightning steps, validates and ends an epoch by its counts of batches, which change with the size."""
        assert self.feed
        feed, record = self.feed, self.run.record
        done, per_epoch = record.steps_in_epoch * feed.passes, feed.passes_per_epoch
        total = record.epoch * per_epoch + done if per_epoch else checkpoint["global_step"] * feed.passes
        private.put_between_steps(checkpoint, record.epoch, done, total)

    def on_sanity_check_start(self, *_: Any) -> None:
        self.run.job.listen()

    def on_train_start(self, *_: Any) -> None:
        self.run.job.listen()

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if not self._started:
            self._start()
        # The last step is wholly over here, with its validation and the end of its epoch, so this is where to stop.
        if index % trainer.accumulate_grad_batches == 0:
            if self._script_saved:
                self._save()
            self.run.job.between_steps(trainer.global_step, self._save)
        if feed := self.feed:
            if step := self.read.pop(index, None):
                # Lightning divides by the accumulation, and DDP by the processes.
                scale = self.run.ranks.count * feed.passes / feed.layout.micro_batches
                self._weights = [share * scale for share in feed.shares(step)]
            self._weight = self._weights[index % feed.passes]

    def _start(self) -> None:
        trainer, run, feed = self.trainer, self.run, self.feed
        self._started = True
        if any(config.interval == "step" and config.frequency != 1 for config in trainer.lr_scheduler_configs):
            run.fix("a scheduler's frequency counts batches")
        if self._loader is None:
            run.fix("Lightning had made its loader before fit was called")
        if feed:
            feed.check_loss(trainer.lightning_module, self._loss, not str(trainer.precision).startswith(("32", "64")))
        if run.resumed:
            private.end_restart(trainer)
            # Lightning saves no generator, so every start would repeat the first one's draws.
            seed_all(seed_for(run.record.seed, trainer.global_step, run.ranks.rank))
        total = trainer.estimated_stepping_batches
        total = int(total) if 0 < total < math.inf else None
        run.start(trainer.global_step, total, feed.layout.global_batch if feed else 0, feed.sizes() if feed else [])

    def _loss(self, batch: Any) -> float:
        trainer, module = self.trainer, self.trainer.lightning_module
        batch = trainer.precision_plugin.convert_input(batch)
        hooks = trainer.datamodule if _overrides(trainer.datamodule, "on_before_batch_transfer") else module
        batch = trainer.strategy.batch_to_device(hooks.on_before_batch_transfer(batch, 0))
        index = [0] if len(inspect.signature(module.training_step).parameters) > 1 else []
        with overriding(module, log=lambda *_, **__: None), trainer.precision_plugin.train_step_context():
            output = module.training_step(batch, *index)
        return float(output["loss"] if isinstance(output, dict) else output)

    def on_before_backward(self, trainer: Any, module: Any, loss: torch.Tensor) -> None:
        if (weight := self._weight) != 1:
            loss.register_hook(lambda gradient: gradient * weight)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[STATE_KEY] = {"record": asdict(self.run.record), "passes": trainer.accumulate_grad_batches}
        if not self._saving:
            # The script's files may be overwritten in place, or made within a step, so the library saves its own.
            self._script_saved = True
        elif not self.run.record.finished:
            progress = private.batch_progress(checkpoint)
            progress["is_last_batch"] = False
            for counts in (progress["current"], progress["total"]):
                counts["ready"] = counts["completed"]  # The batch in hand has not been trained on.

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.run.record.finished = True
        if self._script_saved or self.run.saved_step is not None:
            self._save()
        self.run.finish(trainer.global_step)

    def _save(self) -> None:
        self._script_saved = False
        for logger in self.trainer.loggers:
            logger.save()  # The process may end without another chance to.
        with overriding(self, _saving=True):
            self.run.save(self.trainer.global_step, self._write)

    def _write(self, folder: Path) -> None:
        self.trainer.save_checkpoint(folder / FILE, weights_only=False)


class Batches:
    """What Lightning iterates over in place of the script's loader."""

    def __init__(self, callback: Resizing, loader: Any) -> None:
        self._callback = callback
        self.dataset, self.batch_size = loader.dataset, loader.batch_size

    def __iter__(self) -> Iterator[Any]:
        callback, feed, record = self._callback, self._callback.feed, self._callback.run.record
        assert feed
        # Lightning may begin to read before it has restored its own count of epochs.
        epoch = max(callback.trainer.current_epoch, record.epoch)
        skip = record.steps_in_epoch if epoch == record.epoch else 0
        for number, step in enumerate(feed.steps(epoch, skip), skip):
            callback.read[number * feed.passes] = step
            yield from (batch for _, batch in step)


class SizedBatches(Batches):
    def __len__(self) -> int:
        assert self._callback.feed
        return self._callback.feed.passes_per_epoch or 0


def _order(sampler: Any, record: Record, processes: int) -> tuple[Order, int]:
    """The order that Lightning gave all ranks together at the first size, and its length."""
    seed = record.seed or 0
    if isinstance(sampler, DistributedSampler):
        length = len(items := range(len(sampler.dataset)))  # type: ignore[arg-type]
        length -= length % processes if sampler.drop_last else 0
        return lambda epoch: (shuffled(items, sampler.seed, epoch) if sampler.shuffle else list(items))[:length], length
    if not record.distributed_sampler:
        return partial(drawn, sampler, seed), len(sampler)
    if isinstance(sampler, RandomSampler | SequentialSampler):
        return partial(shuffled, sampler.data_source, seed), len(sampler.data_source)

    def wrapped(epoch: int) -> list[Any]:
        indices = drawn(sampler, seed, epoch)
        return [indices[place] for place in shuffled(indices, seed, epoch)]

    return wrapped, len(sampler)


def _package(trainer: Any) -> Any:
    old = any(kind.__module__.startswith("pytorch_lightning.") for kind in type(trainer).__mro__)
    return import_module("pytorch_lightning" if old else "lightning.pytorch")


def _overrides(datamodule: Any, hook: str) -> bool:
    return datamodule is not None and not getattr(datamodule, hook).__qualname__.startswith("DataHooks.")


def _location(trainer: Any) -> str:
    """Where Lightning would put the script's checkpoints, less the `version_N` that changes at every start."""
    given = getattr(trainer.checkpoint_callback, "dirpath", None)
    return str(given or getattr(trainer.logger, "save_dir", None) or trainer.default_root_dir)


def _means_the_latest(asked: Any, folder: Path) -> bool:
    """Whether a script's `ckpt_path` is its way to carry on, and not a wish for an earlier checkpoint."""
    path = Path(asked).resolve()
    if asked in ("last", "hpc"):
        return True
    if not path.is_relative_to(folder):
        return False
    newest = max(path.parent.glob("*.ckpt"), key=lambda file: file.stat().st_mtime, default=path)
    return path.name.startswith("last") or path == newest or not path.exists()


def _why_not_resumable(trainer: Any, location: str, tuners: tuple[type, ...]) -> str | None:
    causes = {
        f"Lightning's {(hook := private.missing_in_lightning(trainer))} is not as the library knows it": hook,
        "this is a trial run": trainer.fast_dev_run or any(isinstance(each, tuners) for each in trainer.callbacks),
        f"{location} is not a mounted folder": "://" in location,
        "its strategy spawns processes": "Multiprocessing" in type(trainer.strategy.launcher).__name__,
        "it saves in the background": "Async" in type(trainer.strategy.checkpoint_io).__name__,
        "this Trainer has trained before": trainer.global_step,
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _why_not_data_parallel(trainer: Any) -> str | None:
    lightning, module = _package(trainer), trainer.lightning_module
    plain = lightning.strategies.DDPStrategy, lightning.strategies.SingleDeviceStrategy
    scheduler = lightning.callbacks.GradientAccumulationScheduler
    causes = {
        f"{type(trainer.strategy).__name__} shards the model or its state": not isinstance(trainer.strategy, plain)
        or isinstance(trainer.strategy, lightning.strategies.DeepSpeedStrategy),
        "the module steps its optimizers by itself": not module.automatic_optimization,
        "training_step reads the loader by itself": "dataloader_iter"
        in inspect.signature(module.training_step).parameters,
        "a callback changes the accumulation": any(isinstance(callback, scheduler) for callback in trainer.callbacks),
        "the loader changes between epochs": trainer.reload_dataloaders_every_n_epochs,
        "overfit_batches is set": trainer.overfit_batches,
    }
    return next((cause for cause, holds in causes.items() if holds), None)
