import pytest

from autoscaler.model.times import format_time
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import job, node


def ending(left, by, size=2, low=2):
    marks = {"autoscale/finishes-at": format_time(NOW + left)} if by == "finishes-at" else {}
    workload = job("ending", size, low, 8, gpu=1, annotations=marks)
    if by == "activeDeadlineSeconds":
        workload["spec"][by] = 86400
        workload["status"] = {"startTime": format_time(NOW + left - 86400)}
    return running(workload, "a" * size)


def cluster(gpus):
    return node("a", "96", "768Gi", gpu=gpus)


both = pytest.mark.parametrize("by", ["activeDeadlineSeconds", "finishes-at"])


@both
@pytest.mark.parametrize("gpus", [8, 16])
def test_a_job_with_a_minute_left_takes_neither_free_room_nor_anothers(by, gpus):
    plan = plan_of(cluster(gpus), ending(60, by), running(job("healthy", 6, 2, 6, gpu=1), "a" * 6))
    assert targets(plan) == {"ending": 2, "healthy": 6}
    assert entry(plan, "ending").reason == "small-gain"
    assert by in entry(plan, "ending").message


@both
@pytest.mark.parametrize(("left", "gpus", "target"), [(160, 3, 2), (160, 4, 4), (160, 8, 8), (3600, 3, 3)])
def test_it_grows_only_by_enough_to_repay_the_restart(by, left, gpus, target):
    grown = entry(plan_of(cluster(gpus), ending(left, by)), "ending")
    assert (grown.target, grown.reason == "small-gain") == (target, target == 2)


@both
def test_it_still_gets_its_minimum(by):
    assert targets(plan_of(cluster(4), ending(60, by, low=4))) == {"ending": 4}


def test_a_resize_by_hand_is_put_down_to_the_manager_of_the_size():
    workload = job("train", 2, 1, 8, gpu=1, annotations={"autoscale/record": '[{"from": 2, "to": 4}]'})
    workload["metadata"]["managedFields"] = [
        {"manager": "kubectl-patch", "fieldsV1": {"f:spec": {"f:parallelism": {}}}}
    ]
    train = entry(plan_of(cluster(8), running(workload, "aa")), "train")
    assert (train.target, train.reason, train.message.split()[0]) == (2, "set-by-hand", "kubectl-patch")
