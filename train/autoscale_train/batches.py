"""Which process trains on which samples. Nothing here needs torch.

A Trainer's step is made of the micro-batches that it would have had at its first size. At another size they are dealt
out again, and cut into pieces where there are more processes than micro-batches. A piece never mixes two
micro-batches, so weights can give the step the gradient that it had at first.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from math import ceil, gcd
from typing import Any


@dataclass(frozen=True)
class Piece:
    """The samples of one forward pass of one process."""

    samples: list[Any]
    # The part of its micro-batch that it is. 0 marks a filler, which only keeps a process in the others' collectives.
    share: float
    # Which of the step's micro-batches it is from, and how many there are.
    micro_batch: int = 0
    micro_batches: int = 1


@dataclass(frozen=True)
class Layout:
    """How a run made up its global batch when it first started."""

    processes: int
    batch_size: int
    accumulation: int

    @classmethod
    def of(cls, global_batch: int, largest: int) -> "Layout":
        """The layout for a global batch that is given, which is the same at whatever size the job first starts."""
        batch_size = max(size for size in range(1, largest + 1) if global_batch % size == 0)
        return cls(1, batch_size, global_batch // batch_size)

    @property
    def micro_batches(self) -> int:
        return self.processes * self.accumulation

    @property
    def global_batch(self) -> int:
        return self.micro_batches * self.batch_size

    def passes(self, processes: int) -> int:
        """The forward passes of each process in a whole step, which is the accumulation at that size."""
        if self.global_batch % processes:
            return ceil(self.micro_batches / processes)
        return self.micro_batches // gcd(self.micro_batches, processes)

    def per_pass(self, processes: int) -> int:
        """The micro-batches that all processes together work on in one pass."""
        return ceil(self.micro_batches / self.passes(processes))

    def largest_piece(self, processes: int) -> int:
        return ceil(self.batch_size / (processes // self.per_pass(processes)))

    def sizes(self, per_worker: int, smallest_piece: int) -> list[int]:
        """The numbers of workers that share a step evenly."""
        return [
            processes // per_worker
            for processes in range(per_worker, self.global_batch + 1, per_worker)
            if self.global_batch % processes == 0 and self.largest_piece(processes) >= smallest_piece
        ]

    def deal(self, step: list[list[Any]], rank: int, processes: int, smallest_piece: int) -> list[Piece]:
        """One process's pieces of a step's micro-batches. All processes get as many, at any size."""
        mine = []
        for numbers in chunks(range(len(step)), self.per_pass(processes)):
            for number, ranks in zip(numbers, split(list(range(processes)), len(numbers)), strict=True):
                if rank in ranks:
                    whole = step[number]
                    parts = split(whole, max(1, min(len(ranks), len(whole) // smallest_piece)))
                    place = ranks.index(rank)
                    share = len(parts[place]) / len(whole) if place < len(parts) else 0
                    mine.append(Piece(parts[place] if share else parts[-1], share, number, len(step)))
        return mine


@dataclass(frozen=True)
class Sharding:
    """How a framework makes micro-batches of an epoch's samples, at the size of `layout`."""

    layout: Layout
    drop_last: bool
    # DistributedSampler gives a rank every n-th sample. accelerate gives it every n-th batch.
    strided: bool
    # The most batches that one process takes in an epoch.
    limit: int | None = None

    def steps(self, samples: Iterable[Any]) -> Iterator[list[list[Any]]]:
        rounds = islice(self._rounds(samples), self.limit)
        for step in chunks(rounds, self.layout.accumulation):
            yield [micro_batch for batches in step for micro_batch in batches]

    def length(self, samples: int | None) -> int | None:
        """The batches of one process in an epoch, if that is known."""
        if samples is None:
            return self.limit
        whole, rest = divmod(samples, self.layout.processes * self.layout.batch_size)
        batches = whole + (self._padded(rest) > 0)
        return batches if self.limit is None else min(batches, self.limit)

    def _padded(self, samples: int) -> int:
        """How many samples the last batches of all processes have, if this many are left for them."""
        processes, full = self.layout.processes, self.layout.processes * self.layout.batch_size
        if self.strided:
            samples = ceil(samples / processes) * processes
        if self.drop_last:
            return samples if samples == full else 0
        return full if samples and processes > 1 and not self.strided else samples

    def _rounds(self, samples: Iterable[Any]) -> Iterator[list[list[Any]]]:
        processes = self.layout.processes
        first: list[Any] = []
        for batch in chunks(samples, processes * self.layout.batch_size):
            first = first or list(batch)
            if not (size := self._padded(len(batch))):
                return
            batch += islice(cycle(first), size - len(batch))
            yield [batch[rank::processes] for rank in range(processes)] if self.strided else split(batch, processes)


def deal_evenly(samples: list[Any], rank: int, processes: int, largest: int, smallest: int = 1) -> list[Piece]:
    """One process's pieces of a step whose samples may be grouped in any way."""
    passes = ceil(len(samples) / largest)
    count = processes * ceil(passes / processes)
    parts = split(samples, min(count, max(passes, len(samples) // smallest)))
    pieces = [Piece(part, len(part) / len(samples)) for part in parts] + [Piece(parts[0], 0)] * (count - len(parts))
    return pieces[rank::processes]


def useful_sizes(global_batch: int, per_worker: int) -> list[int]:
    """The numbers of workers at which `deal_evenly` gives the busiest process less than with one worker fewer."""
    by_load = {ceil(global_batch / (size * per_worker)): size for size in range(global_batch // per_worker, 0, -1)}
    return sorted(by_load.values())


def split(items: list[Any], count: int) -> list[list[Any]]:
    """`count` consecutive parts whose lengths differ by at most one, the longer ones first."""
    size, longer = divmod(len(items), count)
    starts = [part * size + min(part, longer) for part in range(count + 1)]
    return [items[starts[part] : starts[part + 1]] for part in range(count)]


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
