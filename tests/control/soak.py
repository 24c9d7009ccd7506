"""A simulated week of hostile tenants, API faults and leader changes: python -m tests.control.soak [DAYS] [SEED]

It runs with jobs that are resized in place, and again by restart. It fails if the controller crashes, does not come
to rest, keeps resizing a job, or keeps taking memory.
"""

import gc
import sys
from collections import Counter
from functools import lru_cache
from itertools import pairwise

from tests.control.hostile import GUARANTEES, TICK, WAYS, by_restart, cluster, good_job, greedy_job

TICKS = 3 * 3600 // TICK
"""Of one spell. `greedy` misbehaves in one way for the first half, and then has only its one job."""
MOST_RESTARTS = 10
"""Of a job that behaves, in one spell."""
MOST_TURNS = 2
"""From growing to shrinking or back, of any job in the second half of a spell."""
MOST_GROWTH = 1.005
"""Of the memory in use, from half way to the end."""
_CACHE = type(lru_cache(len))


def soak(days, seed, restarts):
    world, rng = cluster(seed, (*GUARANTEES, "greedy") if restarts else ())
    resized = by_restart if restarts else lambda job: job
    counts, blocks, spells = Counter(), [], round(days * 86400 / (TICKS * TICK))

    def fault():
        counts[found := rng.choices([None, "dropped", "failed"], [90, 7, 3])[0]] += 1
        return found

    world.fault = fault
    for spell in range(spells):
        way = list(WAYS)[spell % len(WAYS)]
        misbehaving = WAYS[way](world, rng)
        for tick in range(TICKS):
            if tick < TICKS // 2:
                next(misbehaving)
            elif tick == TICKS // 2:
                _tidy(world)
                world.create(resized(greedy_job("borrower", 1, 1, 32)))
                calm = world.time
                world.resizes["borrower"] = [(calm, 1)]  # The sizes before were another job's.
            # The last leader stays long enough to show a leak.
            if spell < spells // 2 and rng.random() < 1 / 100:
                world.lead()
                counts["leaders"] += 1
            world.run(TICK)
            if tick in (TICKS // 2 - 1, TICKS - 1) and way != "many pods":
                assert all(world.gpus(team) >= gpus for team, gpus in GUARANTEES.items()), (way, dict(world.resizes))
        restarts = max(len(world.resizes[team]) for team in GUARANTEES)
        assert restarts <= MOST_RESTARTS, (way, dict(world.resizes))
        for resizes in world.resizes.values():
            # A restart whose second write fails ends at the size that it had.
            changes = [after - before for (_, before), (at, after) in pairwise(resizes) if at >= calm]
            grew = [change > 0 for change in changes if change]
            assert sum(a != b for a, b in pairwise(grew)) <= MOST_TURNS, ("it oscillates", way, dict(world.resizes))
        counts["most restarts"] = max(counts["most restarts"], restarts)
        counts["resizes"] += sum(map(len, world.resizes.values()))
        for team in GUARANTEES:
            world.delete_job(team)
        world.run(TICK)
        for team in GUARANTEES:
            world.create(resized(good_job(team, rng, (1,) if restarts else (1, 2))))
        world.resizes.clear()
        world.events.clear()
        blocks.append(_blocks_in_use())
    world.run(6 * 3600).resizes.clear()
    assert not world.run(86400).resizes, ("it does not come to rest", dict(world.resizes))
    growth = blocks[-1] / blocks[len(blocks) // 2]
    print(f"{days:g} days, {counts['resizes']} resizes, {counts['dropped'] + counts['failed']} API faults, ", end="")
    print(f"{counts['leaders']} new leaders. A job that behaves restarted at most {counts['most restarts']} times")
    print(f"in a spell of {TICKS * TICK / 3600:g} hours. Memory at the end is {growth:.3f} of that half way.")
    assert growth <= MOST_GROWTH, blocks


def _blocks_in_use():
    """Less the caches, which have a limit and would hide a leak while they fill."""
    for cache in gc.get_objects():
        if isinstance(cache, _CACHE) and cache.cache_parameters()["maxsize"]:
            cache.cache_clear()
    gc.collect()
    return sys.getallocatedblocks()


def _tidy(world):
    """The jobs and pods of `greedy` go at once."""
    for name in [name for name in world.manifests if name not in GUARANTEES]:
        world.delete_job(name)
    world.remove_pods("greedy")
    world.refused = set()


if __name__ == "__main__":
    for restarts in (False, True):
        soak(float(sys.argv[1]) if sys.argv[1:] else 7, int(sys.argv[2]) if sys.argv[2:] else 0, restarts)
