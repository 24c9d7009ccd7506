"""One namespace is hostile or broken. The others get their guarantees, keep them, and are seldom restarted."""

import pytest

from tests.control.hostile import GUARANTEES, TICK, WAYS, cluster

TICKS = 36
MOST_RESTARTS = 4
"""Of a job that behaves, in those 30 minutes. It takes one or two to reach its share with no hostile tenant."""
IN_TIME = 15 * 60
"""A job that saves every ten minutes may wait for its save before it grows."""


@pytest.mark.parametrize(("draw", "restarts"), [(0, ""), (1, ""), (0, "red blue"), (1, "red blue greedy")])
@pytest.mark.parametrize("way", WAYS)
def test_the_others_keep_their_guarantees_and_are_seldom_restarted(request, way, draw, restarts):
    if "greedy" in restarts and way == "refused pods":
        missed = "a job takes five restarts, since only small growths are sure while pods are awaited"
        request.applymarker(pytest.mark.xfail(reason=missed, strict=True))
    world, rng = cluster(f"{way} {draw}", restarts.split())
    misbehaving, met = WAYS[way](world, rng), []
    for _ in range(TICKS):
        next(misbehaving)
        world.run(TICK)
        restarting = [team for team in GUARANTEES if world.manifests[team]["spec"].get("suspend") and any(met)]
        met.append(all(world.gpus(team) >= gpus or team in restarting for team, gpus in GUARANTEES.items()))
    assert any(met[: IN_TIME // TICK]) and all(met[met.index(True) :]), dict(world.resizes)
    assert all(len(world.resizes[team]) <= MOST_RESTARTS for team in GUARANTEES), dict(world.resizes)
    world.run(world.settings.max_hold * (way == "huge costs"))  # An owner's cooldown counts for so long.
    # Its share is a third of 32, to the nearest worker of two GPUs. The scheduler gives plain pods more.
    assert world.gpus("greedy") <= 12 or way == "many pods", dict(world.resizes)
