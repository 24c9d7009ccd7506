"""The training of tests/scripts/own_loop.py at two workers, as it would be written with no library."""

from contextlib import nullcontext

import torch
import torch.distributed as dist
from common import OPTIONS, Net, dataset, trace
from torch.utils.data import DataLoader, DistributedSampler

PASSES = 3

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(Net())
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step / 10))
sampler = DistributedSampler(data := dataset())
for epoch in range(OPTIONS["epochs"]):
    sampler.set_epoch(epoch)
    indices = torch.tensor(list(sampler))
    batches = [batch.tolist() for step in indices.split(8) for batch in step.tensor_split(PASSES)]
    for number, batch in enumerate(DataLoader(data, batch_sampler=batches), 1):
        with model.no_sync() if number % PASSES else nullcontext():
            (model(**batch) / PASSES).backward()
        if number % PASSES == 0:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            trace(scheduler.last_epoch, scheduler.get_last_lr()[0])
