"""The tests that spare the planner a search, against searching every time."""

from autoscaler.fit import fit
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from tests.planning.teams.test_properties import shared
from tests.planning.world import random_world


def test_they_change_no_plan(monkeypatch):
    clusters = [random_world(seed, full=seed % 2 == 0) for seed in range(60)]
    clusters += [shared(seed, sizes=(1, 2, 4)) for seed in range(30)]
    answers, ask = set(), Reclaimer.may_find_donors
    monkeypatch.setattr(Reclaimer, "may_find_donors", lambda *given: answers.add(found := ask(*given)) or found)
    fast = [cluster.plan() for cluster in clusters]
    assert answers == {True, False}

    monkeypatch.setattr(Reclaimer, "may_find_donors", lambda *_: True)
    monkeypatch.setattr(fit.Fit, "_alike", lambda _: fit._NoRoom())
    assert [cluster.plan() for cluster in clusters] == fast
