"""What a resize is booked as costing: first an estimate, and then what the job's status lines show."""

import json

import pytest

from autoscaler.control.gains import GainAccounts
from autoscaler.model.settings import Settings
from tests.planning.world import NOW, result_of, running
from tests.recording.recordings import recorder, report_of, run
from tests.support.builders import job, node

SAVED = {"autoscale/checkpoint-interval": "30m", "autoscale/last-checkpoint": "2027-01-15T07:59:50Z"}


def plan(size, now=NOW, **status):
    annotations = SAVED | {"autoscale/record": json.dumps([status])}
    return result_of(
        node("a", gpu=8), running(job("bert", size, 2, 4, gpu=2, annotations=annotations), "a" * size), now=now
    )


@pytest.mark.parametrize(("stall", "counted"), [(50, 50 * 8 + 5 * 4), (10, 30 * 8 + 10 * 4)])
def test_the_measured_cost_replaces_the_estimate_and_no_counter_falls(tmp_path, clock, stall, counted):
    clock.now, writer = NOW, recorder(tmp_path / "week.db")
    accounts = GainAccounts(Settings(), clock, writer, applied=True)
    accounts.planned(first := plan(2))
    accounts.went_on(first.plan.jobs)
    assert accounts.ledger.all.lost_gpu_seconds == 30 * 8 + 10 * 4
    for _ in range(2):
        clock.advance(100)
        accounts.planned(plan(4, clock.now, **{"from": 2, "to": 4, "since": NOW, "stall": stall, "lost": 5}))
    writer.close()
    assert accounts.ledger.all.lost_gpu_seconds == counted
    assert report_of(tmp_path / "week.db")["total"]["lost_gpu_hours"] == round((stall * 8 + 5 * 4) / 3600, 6)
    (resize,) = json.loads(run("history", "bert", "--record", tmp_path / "week.db", "-o", "json").stdout)["resizes"]
    assert (resize["stall_s"], resize["lost_s"]) == (stall, 5)


def test_a_dry_run_gives_the_likely_loss_beside_the_gain(tmp_path, clock):
    clock.now, writer = NOW, recorder(tmp_path / "week.db", applied=False)
    accounts = GainAccounts(Settings(), clock, writer, applied=False)
    accounts.planned(plan(2))
    clock.advance(60)
    accounts.went_on()
    writer.close()
    total = report_of(tmp_path / "week.db")["total"]
    assert (total["planned_resizes"], total["planned_lost_gpu_hours"]) == (1, round((30 + 900) * 4 / 3600, 6))
