"""How the library's processes agree with one another."""

import json
import os
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from autoscale_train.protocol import CannotTrain, note

T = TypeVar("T")

# PyTorch's default. One rank may well evaluate or save for minutes while the rest wait, and a dead one shows at once.
TIMEOUT = timedelta(minutes=30)


class Ranks:
    """This process's place among all that train, and a gloo group of their own, which never waits for a GPU.

    Every process must make it, and call `sum`, `gather` and `barrier`, in the same order.
    """

    def __init__(self, local_rank: int) -> None:
        self.rank, self.count = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        launched = int(os.environ.get("WORLD_SIZE", "1"))
        if self.count == 1 < launched:
            raise CannotTrain(
                f"WORLD_SIZE is {launched}, but this process has joined no process group, so it would train alone. "
                "On CPUs, transformers needs use_cpu=True. Lightning needs strategy='ddp'."
            )
        self.group = dist.new_group(backend="gloo", timeout=TIMEOUT) if self.count > 1 else None
        self.first_in_pod = local_rank <= 0
        self.workers = sum(self.gather(self.first_in_pod))
        self.per_worker = self.count // self.workers

    def sum(self, values: list[float]) -> list[float]:
        if self.group is None:
            return values
        totals = torch.tensor(values, dtype=torch.float64, device="cpu")
        dist.all_reduce(totals, group=self.group)
        return totals.tolist()

    def gather(self, value: T) -> list[T]:
        """Each rank's value, which is small and plain JSON. Nothing from the network is unpickled."""
        if self.group is None:
            return [value]
        text = json.dumps(value).encode()
        lengths = self.sum([len(text) * (rank == self.rank) for rank in range(self.count)])
        mine = torch.tensor(list(text.ljust(int(max(lengths)))), dtype=torch.uint8, device="cpu")
        texts = [torch.empty_like(mine) for _ in range(self.count)]
        dist.all_gather(texts, mine, group=self.group)
        return [json.loads(bytes(each.tolist())) for each in texts]

    def barrier(self) -> None:
        self.sum([0])

    def close(self) -> None:
        """Ends the group's threads. One that still frees a tensor while Python exits would abort the process."""
        if self.group is not None:
            self.barrier()
            dist.destroy_process_group(self.group)
            self.group = None

    def note(self, message: str) -> None:
        """Tells the job's owner something, once in each pod's log."""
        if self.first_in_pod:
            note(message)
