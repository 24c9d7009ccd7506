import random
from collections import Counter

import numpy as np
import pytest

from autoscaler.control.waves.scoring import Scoring
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.sources.decode import collect
from tests.control.running import given, resizes, unbound
from tests.control.test_apply import apply
from tests.control.waves.test_selection import SETTINGS, names, running, wave
from tests.support.builders import job, node, pod


def uneven(rich=512, poor=30):
    """Hungry workers belong on `rich`. The scheduler prefers `poor`, where one of them strands four GPUs."""
    return [
        node("rich", rich, f"{rich}Gi", 4),
        pod("service", "rich", rich - 64, f"{rich - 64}Gi"),
        node("poor", poor, f"{poor}Gi", 8),
        node("home", 19, "19Gi", 2),
    ]


def hungry():
    return running("hungry", ["home"], 16, cpu=16, memory="16Gi", gpu=1)


def lean(where=("home",), maximum=16):
    return running("lean", where, maximum, cpu=3, memory="3Gi", gpu=1)


def test_lean_workers_go_first_where_the_scheduler_would_give_their_node_to_a_hungry_one():
    assert names(*uneven(), *hungry(), *lean()) == ["lean"]


def test_they_may_cost_the_hungry_job_one_of_its_four_workers():
    assert names(*uneven(rich=256, poor=24), *hungry(), *lean()) == ["lean"]


def test_they_may_not_take_the_room_that_was_planned_for_it_where_sizes_stay_as_planned():
    spare = {"kubernetes.io/hostname": "spare"}
    pending = node("spare", 1, "1Gi", 1), pod("urgent", None, 1, "1Gi", 1, nodeSelector=spare)
    assert names(*uneven(rich=256, poor=24), *pending, *hungry(), *lean()) == ["hungry"]


@pytest.mark.parametrize(
    "spec",
    [{"schedulerName": "bin-packer"}, {"containers": [{"name": "main", "ports": [{"hostPort": 80}]}]}],
    ids=["another scheduler", "a host port"],
)
def test_nothing_is_forecast_for_pods_that_go_by_more_than_the_default_scores(spec):
    manifest, *pods = hungry()
    for each in (manifest["spec"]["template"], *pods):
        containers = [each["spec"]["containers"][0] | spec.get("containers", [{}])[0]]
        each["spec"] |= spec | {"containers": containers}
    assert names(*uneven(), manifest, *pods, *lean()) == ["hungry"]


@pytest.mark.parametrize("without_gpus", [False, True], ids=["alone", "beside a job that may go anywhere"])
def test_only_the_jobs_that_share_its_nodes_wait_for_a_wave_to_bind(without_gpus):
    taint = {"key": "pool", "value": "a", "effect": "NoSchedule"}
    apart = node("apart", 64, "512Gi", 4, labels={"pool": "a"}, taints=[taint])
    other = running("other", ["apart"], 16, gpu=1, nodeSelector={"pool": "a"}, tolerations=[taint])
    other += running("etl", ["poor"], 2, cpu="100m", tolerations=[taint]) if without_gpus else []
    assert names(*uneven(), apart, *other, *hungry(), *lean(["home", None], 2), turns=["lean"]) == ["other"]


def test_a_job_waits_too_if_it_would_get_ahead_of_one_that_waits():
    taint = {"key": "pool", "value": "a", "effect": "NoSchedule"}
    apart = node("apart", 64, "512Gi", 4, labels={"pool": "a"}, taints=[taint])
    other = running("other", ["apart"], 16, gpu=1, nodeSelector={"pool": "a"}, tolerations=[taint])
    anywhere = running("hungry", ["home"], 16, cpu=16, memory="16Gi", gpu=1, tolerations=[taint])
    assert names(*uneven(), apart, *other, *anywhere, *lean(["home", None], 2), turns=["lean"]) == []


@pytest.mark.parametrize("seed", range(4))
def test_some_job_always_grows_and_each_new_worker_has_a_node(seed):
    rng, waves = random.Random(seed), 0
    for _ in range(10):
        cluster = [node(f"n{i}", rng.choice([8, 32, 96]), "256Gi", rng.choice([0, 2, 8])) for i in range(6)]
        cluster.append(node("home", 400, "4Ti", 8))
        for i in range(4):
            requests = {"cpu": rng.choice([None, 1, 12]), "memory": rng.choice([None, "100Gi"])}
            cluster += running(f"j{i}", ["home"], rng.choice([3, 40]), gpu=rng.choice([0, 1, 2]), **requests)
        chosen = wave(*cluster)
        assert chosen
        assert all(sum(job.placements.values()) == job.target - job.current for job in chosen)
        waves += len(chosen) == 1
    assert waves


def test_the_order_leaves_no_gpu_idle_under_the_real_scheduler(live):
    rich, service, poor, home = uneven()
    given(live, home, hungry()[0], lean()[0])
    given(live, rich, service, poor)
    _, report, _ = apply(live.kubeconfig)
    assert resizes(live) == [("lean", 10), ("hungry", 4)]
    assert (report["load"]["nvidia.com/gpu"]["after"], unbound(live)) == (1, [])


def test_the_forecast_names_the_nodes_that_the_real_scheduler_picks(live):
    sizes = [(96, 768), (96, 100), (40, 512), (64, 256), (24, 48)]
    cluster = [node(f"n{i}", cpu, f"{memory}Gi", 8) for i, (cpu, memory) in enumerate(sizes)]
    cluster += [pod("busy", "n0", 50, "40Gi"), pod("large", "n3", 2, "120Gi")]
    state = collect([*cluster, pod("worker", None, 7, "20Gi", 1)], SETTINGS)
    node_state = NodeState(state)
    (worker,) = state.waiting.values()
    fit = Fit(node_state, worker, growth=True)
    scoring = Scoring([fit], np.arange(len(sizes)))
    free, _ = scoring.schedule(scoring.free, scoring.worker(fit), 9)
    forecasts = ((scoring.free - free)[0] // 7000).tolist()

    given(live, *cluster)
    given(live, job("train", 9, cpu=7, memory="20Gi", gpu=1))
    bound = Counter(each["spec"]["nodeName"] for each in live.list("Pod", labels="job-name=train"))
    assert forecasts == [[bound[f"n{i}"] for i in range(len(sizes))]] * len(forecasts)
