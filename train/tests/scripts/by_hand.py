"""The training of own_loop.py, in one process with no library and no accumulation."""

import torch
from common import OPTIONS, SAMPLES, Net, publish, sample, trace
from torch.utils.data import DistributedSampler, default_collate

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = Net().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step / 10))
sampler = DistributedSampler(range(SAMPLES), num_replicas=1, rank=0, shuffle=not OPTIONS.get("stream"))
for epoch in range(OPTIONS.get("epochs", 3)):
    sampler.set_epoch(epoch)
    for numbers in torch.tensor(list(sampler)).split(16):
        batch = default_collate([sample(number) for number in numbers.tolist()])
        model(**{name: value.to(device) for name, value in batch.items()}).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        trace(scheduler.last_epoch, [scheduler.get_last_lr()[0], 1])
publish(model)
