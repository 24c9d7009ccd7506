"""A dump does not say when it was taken, and may be planned long after."""

import json

import autoscaler
from autoscaler.model.settings import Settings
from autoscaler.model.times import parse_time
from autoscaler.sources.decode import collect
from autoscaler.sources.snapshot.read import read_snapshot
from autoscaler.sources.snapshot.write import write_snapshot
from tests.support.builders import CREATED, job, node, pod, workers


def test_a_terminating_pod_is_stuck_only_in_a_file_that_says_it_was_taken_late(tmp_path):
    bert, leaving = job("bert", 2, max=2, gpu=1), pod("leaving", "a", gpu=1)
    leaving["metadata"]["deletionTimestamp"] = CREATED
    items = [node("a", gpu=3), bert, *workers(bert, "aa"), leaving, pod("web", gpu=1)]
    dump, of_dump, late = tmp_path / "dump.json", tmp_path / "of-dump.json", tmp_path / "late.json"
    dump.write_text(json.dumps({"kind": "List", "items": items}))
    cluster = read_snapshot([dump], Settings())
    write_snapshot(cluster, of_dump, cluster.planning_time())
    write_snapshot(collect(items, Settings()), late, parse_time(CREATED) + 600)

    reasons = [autoscaler.plan(snapshot=path)["waiting"][0]["reason"] for path in (dump, of_dump, late)]
    assert reasons == ["terminating-pods", "terminating-pods", "make-room"]
