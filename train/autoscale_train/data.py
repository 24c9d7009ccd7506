"""Reads a dataset in an order that does not depend on the number of processes."""

import math
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from autoscale_train.batches import Piece
from autoscale_train.draws import generator_states, seed_cpu, seed_for, seeded

Order = Callable[[int], list[Any]]
Loaded = list[tuple[Piece, Any]]
# How many samples are loaded at each start, to see that the data is the same.
CHECKED = 8


@dataclass(frozen=True)
class Fingerprint:
    """A digest of some samples. Their floats are summed, since two kinds of CPU may compute them a little apart."""

    exact: int = 0
    floats: float = 0.0

    def matches(self, other: "Fingerprint") -> bool:
        return self.exact == other.exact and math.isclose(self.floats, other.floats, rel_tol=1e-5, abs_tol=1e-9)

    def add(self, value: Any) -> "Fingerprint":
        if isinstance(value, Mapping):
            return self.add([value[key] for key in sorted(value, key=str)])
        if isinstance(value, list | tuple):
            for item in value:
                self = self.add(item)
            return self
        if "float" in str(getattr(value, "dtype", "")):
            return self.add(torch.as_tensor(value).double().nan_to_num(0, 0, 0).abs().sum().item())
        if hasattr(value, "tolist"):
            return self.add(repr(value.tolist()))
        if isinstance(value, float):
            return replace(self, floats=self.floats + (abs(value) if math.isfinite(value) else 0))
        if isinstance(value, int | str | bytes):
            return replace(self, exact=zlib.crc32(repr(value).encode(), self.exact))
        return self


def shuffled(items: Sized, seed: int, epoch: int) -> list[int]:
    """The order of `DistributedSampler`."""
    return torch.randperm(len(items), generator=torch.Generator().manual_seed(seed + epoch), device="cpu").tolist()


def drawn(sampler: Any, seed: int, epoch: int) -> list[Any]:
    """The order of any sampler, made the same in every process and at every start."""
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
    if hasattr(sampler, "generator"):
        sampler.generator = torch.Generator().manual_seed(seed_for(seed, epoch))
    with seeded(seed_for(seed, epoch)):
        return list(islice(sampler, len(sampler)))


class Data:
    """A script's dataset, with the options of its `DataLoader`.

    A map-style dataset has an `order`, and each process loads only its own pieces. A stream has none: each process
    reads all of it, `read_size` samples at a time, and keeps its own pieces.
    """

    def __init__(self, loader: DataLoader[Any], order: Order | None, seed: int, read_size: int) -> None:
        self.dataset: Any = loader.dataset
        self.length = len(self.dataset) if isinstance(self.dataset, Sized) else None
        self.collate = loader.collate_fn
        self.order = order
        self._loader, self._seed, self._read_size = loader, seed, read_size
        self._draws = False

    def settings(self) -> dict[str, object]:
        # Loader processes take turns, so their number is part of a stream's order.
        return {"samples in the dataset": self.length} | (
            {} if self.order else {"num_workers": self._loader.num_workers}
        )

    def first(self, size: int) -> list[Any]:
        """The run's first samples, loaded."""
        items = list(islice(self.epoch(0), size))
        return _Fetcher(self.dataset, self._seed, 0, True).fetch(items) if self.order else items

    def fingerprint(self) -> Fingerprint | None:
        """A digest of how the data begins, or None for a stream that begins differently each time."""
        if self.order is None:
            once, twice = (Fingerprint().add(self.first(CHECKED)) for _ in range(2))
            return once if once.matches(twice) else None
        indices = self.order(0)[:64]
        digests = []
        for _ in range(2):
            with seeded(self._seed):
                before = generator_states()
                digests.append(Fingerprint().add([self.dataset[index] for index in indices[:CHECKED]]))
                self._draws = generator_states() != before
        # A dataset that augments with a generator of its own can be known only by its order.
        return (digests[0] if digests[0].matches(digests[1]) else Fingerprint()).add(indices)

    def epoch(self, epoch: int) -> Iterator[Any]:
        """A stream's samples, or a map-style dataset's indices, each with its place in the epoch."""
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)
        return enumerate(self.order(epoch)) if self.order else self._stream(epoch)

    def load(self, steps: Iterable[list[Piece]], epoch: int, start: object) -> Iterator[Loaded]:
        """Each step's pieces with their batches. `start` keeps loader processes from repeating one another's draws."""
        if self.order is None:
            for step in steps:
                yield [(piece, self.collate(piece.samples)) for piece in step]
            return
        loader = DataLoader(
            _Fetcher(self.dataset, self._seed, epoch, self._draws),
            sampler=((piece, len(step)) for step in steps for piece in step),
            batch_size=None,
            collate_fn=partial(_collate, self.collate),
            pin_memory=self._loader.pin_memory,
            **self._options(seed_for(self._seed, epoch, start)),
        )
        loaded: Loaded = []
        for (piece, passes), batch in loader:
            loaded.append((piece, batch))
            if len(loaded) == passes:
                yield loaded
                loaded = []

    def _stream(self, epoch: int) -> Iterator[Any]:
        seed = seed_for(self._seed, epoch)
        with seeded(seed):
            reader = iter(DataLoader(self.dataset, self._read_size, collate_fn=list, **self._options(seed)))
        for number in count():
            # The model's draws, which differ among ranks, must not reach a stream that shuffles or augments.
            with seeded(seed_for(seed, number)):
                samples = next(reader, None)
            if samples is None:
                return
            yield from samples

    def _options(self, seed: int) -> dict[str, Any]:
        kept = ("num_workers", "timeout", "multiprocessing_context", "prefetch_factor")
        return {name: getattr(self._loader, name) for name in kept} | {
            "generator": torch.Generator().manual_seed(seed),
            "worker_init_fn": partial(_start_loader_process, self._loader.worker_init_fn),
        }


class _Fetcher(Dataset[Any]):
    """A map-style dataset, indexed by pieces. If it `draws` at random, each sample gets a seed from its place."""

    def __init__(self, dataset: Any, seed: int, epoch: int, draws: bool) -> None:
        self.dataset, self.seed, self.epoch, self.draws = dataset, seed, epoch, draws

    def __getitem__(self, key: tuple[Piece, int]) -> tuple[tuple[Piece, int], list[Any]]:
        return key, self.fetch(key[0].samples)

    def fetch(self, items: list[tuple[int, Any]]) -> list[Any]:
        if self.draws:
            with seeded(self.seed):
                return [self._seeded(place, index) for place, index in items]
        if fetch_many := getattr(self.dataset, "__getitems__", None):
            samples: list[Any] = fetch_many([index for _, index in items])
            return samples
        return [self.dataset[index] for _, index in items]

    def _seeded(self, place: int, index: Any) -> Any:
        seed_cpu(seed_for(self.seed, self.epoch, place))
        return self.dataset[index]


def _collate(collate: Callable[[list[Any]], Any], fetched: tuple[Any, list[Any]]) -> tuple[Any, Any]:
    return fetched[0], collate(fetched[1])


def _start_loader_process(then: Callable[[int], None] | None, worker: int) -> None:
    # torchrun signals the whole process group, and the step in hand needs this process.
    os.setpgid(0, 0)
    if then:
        then(worker)
