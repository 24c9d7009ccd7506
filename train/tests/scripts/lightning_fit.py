"""A stock script for Lightning."""

import importlib
import os

import torch
from common import FOLDER, OPTIONS, Net, Samples, dataset, publish, trace
from torch.utils.data import DataLoader, DistributedSampler

lightning = importlib.import_module(OPTIONS.get("package", "lightning.pytorch"))


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()
        self.traced = None

    def train_dataloader(self):
        data = dataset()
        sampler = DistributedSampler(data, seed=5) if OPTIONS.get("sampler") else None
        shuffle = not (sampler or OPTIONS.get("stream"))
        options = {"num_workers": OPTIONS.get("loaders", 0), "drop_last": OPTIONS.get("drop_last", False)}
        return DataLoader(data, OPTIONS.get("batch_size", 6), shuffle=shuffle, sampler=sampler, **options)

    def training_step(self, batch, _):
        loss = self.net(**batch)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, _):
        self.log("never_better", 1.0, batch_size=1, sync_dist=True)

    def configure_optimizers(self):
        # With a tiny eps, Adam would hide a gradient that is off by a factor.
        optimizer = torch.optim.AdamW(self.parameters(), lr=OPTIONS.get("lr", 0.01), eps=1e-3)
        schedulers = torch.optim.lr_scheduler
        if OPTIONS.get("schedule") == "plateau":
            schedule = {
                "scheduler": schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=0),
                "monitor": "never_better",
            }
        elif OPTIONS.get("schedule") == "epoch":
            schedule = {"scheduler": schedulers.StepLR(optimizer, 1, 0.5)}
        else:
            total = self.trainer.estimated_stepping_batches
            schedule = {"scheduler": schedulers.LambdaLR(optimizer, lambda step: 1 - step / total), "interval": "step"}
        return [optimizer], [schedule]

    def on_train_start(self):
        self.traced = self.global_step

    def on_train_batch_end(self, *_):
        if self.global_step != self.traced:
            self.traced = self.global_step
            trace(self.global_step, self.trainer.optimizers[0].param_groups[0]["lr"])


lightning.seed_everything(3)
callbacks = [
    lightning.callbacks.ModelCheckpoint(
        FOLDER, every_n_train_steps=OPTIONS.get("save_steps", 4), save_last=True, save_top_k=-1
    )
]
if OPTIONS.get("patience"):
    callbacks.append(lightning.callbacks.EarlyStopping("never_better", patience=OPTIONS["patience"]))
arguments = {
    "strategy": "ddp",
    "devices": 1,
    "num_nodes": 2,
    "max_epochs": 2,
    "gradient_clip_val": 0.5,
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
} | OPTIONS.get("arguments", {})
trainer, module = lightning.Trainer(callbacks=callbacks, **arguments), Module()
if OPTIONS.get("attach"):
    import autoscale_train

    autoscale_train.attach(trainer)
resume = OPTIONS.get("resume")
resume = resume if resume == "last" or os.path.exists(resume or "") else None  # noqa: PTH110
trainer.fit(module, val_dataloaders=DataLoader(Samples(), 75), ckpt_path=resume)
publish(module)
