"""The numbers and the code in the manual's examples. One that fails here needs its page rewritten."""

import pytest

from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_time
from autoscaler.planning import job_state, state
from autoscaler.planning.policies.fair import Fair
from tests.docs.pages import ROOT, blocks
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import GPU, job, node, pod


def gpus(count, name="a", cpu=64):
    return node(name, cpu, "512Gi", gpu=count)


def trainer(name, size, low=2, high=16, *, on=None, cpu=1, ago=None, left=None):
    times = {"autoscale/last-resize": ago and -ago, "autoscale/finishes-at": left}
    annotations = {key: format_time(NOW + seconds) for key, seconds in times.items() if seconds}
    return running(job(name, size, low, high, cpu, gpu=1, annotations=annotations), on or "a" * size)


def sizes(*manifests, **settings):
    return list(targets(plan_of(*manifests, **settings)).values())


def test_giving_way():
    jobs = trainer("bert", 4, 1, 4, on="abab"), trainer("vit", 4, 1, 4, on="aabb")
    assert sizes(gpus(4), gpus(4, "b"), *jobs, pod("notebook", gpu=2)) == [4, 2]


def test_the_ceiling():
    assert sizes(gpus(10), trainer("bert", 10), ceiling={GPU: 0.8}) == [8]


def test_fair_shares():
    assert sizes(gpus(14), trainer("bert", 2, high=10), trainer("vit", 2, high=14)) == [6, 8]
    assert sizes(gpus(16), trainer("bert", 2), trainer("vit", 2, high=1000)) == [8, 8]


def test_nearly_done_goes_first():
    jobs = trainer("bert", 1, 1, left=3600), trainer("vit", 1, 1, left=36000)
    assert sizes(gpus(12), *jobs, policy="throughput") == [8, 4]


@pytest.mark.parametrize(("size", "ago", "after"), [(14, None, 8), (9, None, 9), (10, 600, 10), (10, 1800, 8)])
def test_rebalancing(size, ago, after):
    assert sizes(gpus(16), trainer("bert", size, ago=ago), trainer("vit", 16 - size)) == [after, 16 - after]


def test_repaying_a_restart():
    held = entry(plan_of(gpus(10), trainer("bert", 8, ago=120)), "bert")
    assert held.target == 8 and f"{held.message}\n" in blocks("sharing.md", "text")
    assert sizes(gpus(10), trainer("bert", 8, ago=180)) == [10]


def test_room_for_a_job_in_cooldown():
    vit = entry(plan_of(gpus(16), trainer("bert", 4, ago=60), trainer("vit", 4)), "vit")
    assert vit.target == 8 and f"{vit.message}\n" in blocks("sharing.md", "text")


def test_stranding():
    assert sizes(gpus(8), trainer("hungry", 1, 1, cpu=16), trainer("lean", 1, 1, cpu=4), ceiling=1) == [2, 6]


def test_the_obstacle_and_the_policy_to_copy(monkeypatch):
    names = {"Fair": Fair, "Reason": Reason, "JobState": job_state.JobState, "StepCheck": job_state.StepCheck}
    exec("\n".join(blocks("architecture.md", "python")), names)
    monkeypatch.setattr(job_state, "policy_named", lambda name: names["EqualSizes"])
    assert sizes(gpus(14), trainer("bert", 2, high=10), trainer("vit", 2, high=14)) == [7, 7]
    monkeypatch.setattr(state, "OBSTACLES", (names["at_most_double"], *state.OBSTACLES))
    assert sizes(gpus(14), trainer("bert", 2)) == [4]


def test_the_python_api(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(*blocks("python.md", "python"), {})
    assert capsys.readouterr().out == "[('resnet', 13)]\n"
