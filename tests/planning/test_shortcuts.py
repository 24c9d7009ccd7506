"""The tests that spare the planner a search, against searching every time."""

import pytest

from autoscaler.fit.eligible import room_if_empty
from autoscaler.fit.fit import Fit
from autoscaler.model.settings import Settings
from autoscaler.planning.policies import fair
from autoscaler.planning.reclaim.donors import Donors
from autoscaler.planning.state import PlanState
from autoscaler.simulation import replay
from autoscaler.sources.decode import collect
from benchmarks import traces
from tests.planning.teams.test_properties import shared
from tests.planning.world import random_world


def ask_every_job(monkeypatch):
    monkeypatch.setattr(PlanState, "is_full", False)
    monkeypatch.setattr(Donors, "may_give_to", lambda *_: True)


@pytest.mark.parametrize("policy", ["fair", "throughput"])
def test_they_change_no_replay(monkeypatch, policy):
    settings = Settings(cooldown=60)
    trace, cluster = traces.drawn_trace(1, 1.5, 40), replay.Background(collect(traces.nodes(), settings))

    def replayed():
        return [run.sizes for run in replay.replay(trace, cluster, settings, policy, lambda: None)]

    fast = replayed()
    ask_every_job(monkeypatch)
    assert fast == replayed()


def test_they_change_no_plan(monkeypatch):
    clusters = [random_world(seed, full=seed % 2 == 0) for seed in range(60)]
    clusters += [shared(seed, sizes=(1, 2, 4)) for seed in range(30)]
    answers, ask = set(), Donors.may_give
    monkeypatch.setattr(Donors, "may_give", lambda *given: answers.add(found := ask(*given)) or found)
    fast = [cluster.plan() for cluster in clusters]
    assert answers == {True, False}

    monkeypatch.setattr(Donors, "may_give", lambda *_: True)
    ask_every_job(monkeypatch)
    monkeypatch.setattr(Fit, "known_to_lack_room", lambda _: False)
    monkeypatch.setattr(Fit, "_fullest", lambda _: ())
    monkeypatch.setattr(Fit, "tally", lambda fit: fit.eligible.ruled_out + fit.tally_of(fit.eligible.nodes))
    monkeypatch.setattr(fair, "room_if_empty", lambda node_state, pod, _: room_if_empty(node_state, pod))
    assert [cluster.plan() for cluster in clusters] == fast
