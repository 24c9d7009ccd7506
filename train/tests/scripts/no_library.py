"""A DDP loop that saves and resumes by itself, rightly or with one of the usual faults."""

import os
import signal
import sys

import torch
import torch.distributed as dist
from common import FOLDER, OPTIONS, Net, sample
from torch.utils.data import default_collate

fault = OPTIONS.get("fault")
dist.init_process_group("gloo")
rank, size, file = dist.get_rank(), dist.get_world_size(), FOLDER / "state.pt"
if fault == "exit":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
model = torch.nn.parallel.DistributedDataParallel(Net())
optimizer, first = torch.optim.Adam(model.parameters(), lr=0.01), 0
if file.exists() and fault != "resume":
    state = torch.load(file)
    model.load_state_dict(state["model"])
    first = state["step"]
    if fault != "optimizer":
        optimizer.load_state_dict(state["optimizer"])
batch = 6 * size if fault == "batch" else 12
for step in range(first, 1000):
    optimizer.param_groups[0]["lr"] = 0.005 * (size if fault == "rate" else 2)
    samples = [sample(number) for number in range(step * batch, (step + 1) * batch)[rank::size]]
    with torch.autocast("cpu", enabled=OPTIONS.get("autocast", False)):
        loss = model(**default_collate(samples))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 and step % 2:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}, f"{file}.new")
        os.replace(f"{file}.new", file)  # noqa: PTH105
