"""What a review of a change shows: live sizes, the snapshot's age, GPUs, and who is on each node."""

import json
import re
from pathlib import Path

import pytest

from tests.support.builders import job, node, pod, workers


@pytest.fixture
def _grown(save):
    live = job("bert", 5, max=6, gpu=2)
    model = {"nvidia.com/gpu.product": "H100"}
    save("c.json", node("n", gpu=16, labels=model), live, *workers(live, ["n"] * 5), pod("notebook", "n", gpu=1))
    save("git.json", job("bert", 2, max=6, gpu=2))


def planned(autoscale, flags):
    [found] = json.loads(autoscale(f"plan {flags} -o json").stdout)["jobs"]
    return found["replaces"], found["current"], found["target"]


@pytest.mark.usefixtures("_grown")
def test_a_manifest_shows_the_size_that_it_replaces_unless_sizes_are_kept(autoscale):
    source = "--snapshot c.json --with git.json"
    assert planned(autoscale, f"{source} --keep-sizes") == (None, 5, 6)
    assert planned(autoscale, source)[:2] == (5, 2)
    autoscale(f"snapshot {source} saved.json")
    assert planned(autoscale, "--snapshot saved.json") == planned(autoscale, source)
    for name in ("table", "markdown", "html", "junit"):
        assert "it has 5 workers now, and its manifest sets 2" in autoscale(f"plan {source} -o {name}").stdout
    assert "needs --with" in autoscale("plan --snapshot c.json --keep-sizes", 2).stderr


@pytest.mark.usefixtures("_grown")
def test_gpus_stand_beside_workers(autoscale):
    for name in ("table", "markdown", "html", "junit"):
        said = autoscale(f"plan --snapshot c.json -o {name}").stdout
        for text in ("10 → 12", "+1 worker, +2 GPUs", "up to its maximum of 6"):
            assert text in said


@pytest.mark.usefixtures("_grown")
def test_a_nodes_card_names_its_jobs(autoscale):
    page = autoscale("plan --snapshot c.json -o html").stdout
    [card] = json.loads(re.search(r'id="map-data">(.*?)</script>', page)[1])["nodes"]
    assert card["model"] == "H100"
    assert card["running"] == [["default/bert", "5 pods, 10 GPUs"], ["default/notebook", "1 pod, 1 GPU"]]


@pytest.mark.usefixtures("_grown")
def test_max_age_fails_an_old_or_undated_snapshot_whatever_the_baseline(autoscale):
    autoscale("plan --demo -o json=baseline.json")
    old = autoscale("plan --demo --max-age 7d --baseline baseline.json -o markdown", 1)
    assert old.stdout.startswith("### ❌") and re.search(
        r"Failed --max-age: the snapshot is [\d,]+ days old", old.stderr
    )
    assert "does not say when" in autoscale("plan --snapshot c.json --max-age 7d", 1).stderr
    autoscale("snapshot --snapshot c.json fresh.json")
    assert "Gate max-age: passed" in autoscale("plan --snapshot fresh.json --max-age 1h").stdout
    assert "not a duration" in autoscale("plan --demo --max-age 7", 2).stderr


@pytest.mark.usefixtures("_grown")
def test_a_baseline_of_the_first_release_has_its_gpus_worked_out(autoscale):
    plan = json.loads(autoscale("plan --snapshot c.json -o json").stdout)
    del plan["jobs"][0]["gpus"]
    plan["jobs"][0]["target"] = 7
    Path("old.json").write_text(json.dumps(plan))
    assert "loses 1 worker (−2 GPUs)" in autoscale("plan --snapshot c.json --baseline old.json").stdout


@pytest.mark.usefixtures("_grown")
@pytest.mark.parametrize("flag", ["", "--keep-sizes"])
@pytest.mark.parametrize("size", ["2", -1, True])
def test_a_size_that_is_not_a_count_is_invalid_even_if_sizes_are_kept(autoscale, save, flag, size):
    manifest = job("bert", 2, max=6, gpu=2)
    manifest["spec"]["parallelism"] = size
    save("git.json", manifest)
    said = autoscale(f"plan --snapshot c.json --with git.json {flag} --fail-on warnings -o json", 1).stdout
    [found] = json.loads(said)["jobs"]
    assert (found["action"], found["reason"]) == ("skip", "invalid")
    assert f"spec.parallelism is {size!r}" in found["message"]
