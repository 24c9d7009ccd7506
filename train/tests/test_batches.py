"""The dealing of samples, against the frameworks' own samplers and on seeded random layouts."""

import random

import pytest
from accelerate.data_loader import BatchSamplerShard
from autoscale_train.batches import Layout, Sharding, chunks, deal_evenly, useful_sizes
from torch.utils.data import BatchSampler, DistributedSampler


def layouts(count=300):
    draw = random.Random(0)
    return [(Layout(draw.randint(1, 4), draw.randint(1, 8), draw.randint(1, 3)), draw) for _ in range(count)]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("strided", [False, True], ids=["accelerate", "DistributedSampler"])
def test_the_steps_are_those_of_the_framework(strided, drop_last):
    for layout, draw in layouts():
        samples, processes = range(draw.randint(1, 100)), layout.processes
        if strided:
            samplers = [DistributedSampler(samples, processes, rank, shuffle=False) for rank in range(processes)]
            by_rank = [BatchSampler(sampler, layout.batch_size, drop_last) for sampler in samplers]
        else:
            whole = BatchSampler(samples, layout.batch_size, drop_last)
            by_rank = (
                [BatchSamplerShard(whole, processes, rank) for rank in range(processes)] if processes > 1 else [whole]
            )
        batches = [batch for each_rank in zip(*by_rank, strict=True) for batch in each_rank]
        sharding = Sharding(layout, drop_last, strided)
        assert list(sharding.steps(samples)) == list(chunks(batches, layout.micro_batches))
        assert sharding.length(len(samples)) == len(batches) // processes


def test_at_any_size_each_sample_counts_once_and_no_batch_is_raised():
    for layout, draw in layouts():
        processes, smallest = draw.randint(1, 12), draw.choice([1, layout.batch_size])
        for step in Sharding(layout, False, False).steps(range(draw.randint(1, 100))):
            by_rank = [layout.deal(step, rank, processes, smallest) for rank in range(processes)]
            assert len({len(pieces) for pieces in by_rank}) == 1
            assert 1 <= len(by_rank[0]) <= layout.passes(processes)
            pieces = [piece for pieces in by_rank for piece in pieces]
            assert all(1 <= len(piece.samples) <= layout.batch_size for piece in pieces)
            for number, whole in enumerate(step):
                parts = [piece for piece in pieces if piece.micro_batch == number and piece.share]
                assert [sample for piece in parts for sample in piece.samples] == whole
                assert sum(piece.share for piece in parts) == pytest.approx(1)
                assert smallest == 1 or len(parts) == 1


def test_an_allowed_size_shares_a_whole_step_evenly():
    for layout, _ in layouts():
        [step] = Sharding(layout, False, False).steps(range(layout.global_batch))
        for size in layout.sizes(1, 1):
            lengths = {
                len(piece.samples) * bool(piece.share)
                for rank in range(size)
                for piece in layout.deal(step, rank, size, 1)
            }
            assert lengths == {layout.global_batch // size // layout.passes(size)}


@pytest.mark.parametrize(
    ("layout", "per_worker", "smallest", "sizes"),
    [
        (Layout(2, 8, 1), 1, 1, [1, 2, 4, 8, 16]),
        (Layout(2, 8, 1), 1, 2, [1, 2, 4, 8]),
        (Layout(2, 8, 3), 1, 8, [1, 2, 3, 6]),
        (Layout(16, 3, 1), 8, 1, [1, 2, 3, 6]),
    ],
)
def test_sizes(layout, per_worker, smallest, sizes):
    assert layout.sizes(per_worker, smallest) == sizes


def test_an_own_loop_takes_any_size():
    draw = random.Random(0)
    for _ in range(300):
        samples, processes, largest = list(range(draw.randint(1, 40))), draw.randint(1, 9), draw.randint(1, 9)
        by_rank = [deal_evenly(samples, rank, processes, largest) for rank in range(processes)]
        pieces = [piece for pieces in by_rank for piece in pieces]
        assert len({len(pieces) for pieces in by_rank}) == 1
        assert all(1 <= len(piece.samples) <= largest for piece in pieces)
        assert sorted(sample for piece in pieces if piece.share for sample in piece.samples) == samples
        assert sum(piece.share for piece in pieces) == pytest.approx(1)
    assert useful_sizes(32, 1) == [1, 2, 3, 4, 5, 6, 7, 8, 11, 16, 32]
