"""ResourceQuota."""

import pytest

from autoscaler.fit.admission.quota import Quotas
from autoscaler.fit.admission.template import admit
from autoscaler.fit.node_state import NodeState
from tests.fit.manifests import cluster_of, template
from tests.fit.tables import CLASSES, QUOTAS, UNLIMITED
from tests.planning.world import entry, plan_of
from tests.support.builders import GPU, job, node, pod, quota, workers


def ledger(*manifests, **spec):
    node_state = NodeState(cluster_of(*manifests))
    return Quotas(node_state), admit(node_state.cluster, "default", template(**spec)).pod, node_state


def admits(quotas, worker):
    return sum(quotas.refusal([(worker, count)]) is None for count in range(1, UNLIMITED + 1))


@pytest.mark.parametrize(("manifests", "spec", "expected"), QUOTAS.values(), ids=QUOTAS)
def test_how_many_pods_are_admitted(manifests, spec, expected):
    assert admits(*ledger(CLASSES, manifests, **spec)[:2]) == expected


THREE = quota("q", {"pods": 3})


@pytest.mark.parametrize(
    ("manifests", "expected"),
    [
        pytest.param([quota("q", {"pods": 3}, used={"pods": 2})], 1, id="the status knows of pods that we do not"),
        pytest.param([THREE, pod("a", "n"), pod("b")], 1, id="the status is stale"),
        pytest.param([THREE | {"status": {}}, pod("a", "n", terminating=True)], 2, id="there is no status"),
        pytest.param([THREE, pod("a", "n", terminating=True)], 3, id="the status has let a terminating pod go"),
        pytest.param([THREE | {"spec": {"hard": {"pods": "1"}}}], 1, id="the spec has been edited"),
        pytest.param([quota("q", {"pods": 0}, namespace="other")], UNLIMITED, id="it is another namespace's"),
    ],
)
def test_what_is_used_already(manifests, expected):
    assert admits(*ledger(manifests)[:2]) == expected


def test_the_pods_of_one_step_are_added_up():
    quotas, worker, node_state = ledger(quota("q", {"cpu": 4}))
    leader = admit(node_state.cluster, "default", template(cpu=2)).pod
    assert quotas.refusal([(leader, 1), (worker, 2)]) is None
    assert quotas.refusal([(leader, 1), (worker, 3)]).code == "quota"


def test_a_trial_takes_its_charges_back():
    quotas, worker, node_state = ledger(THREE)
    with node_state.undo.trial():
        quotas.charge(worker, 2)
        assert admits(quotas, worker) == 1
    assert admits(quotas, worker) == 3


def test_excess_names_only_the_exceeded_keys_that_the_pods_use():
    hard = {"cpu": 1, "pods": 9, f"requests.{GPU}": 0}
    quotas, worker, node_state = ledger(quota("q", hard), pod("a", "n", cpu=2, gpu=1))
    assert list(quotas.excess([(worker, 0)]).values()) == [1000]
    quotas.charge(node_state.cluster.pod("default", "a"), -1)
    assert quotas.excess([(worker, 0)]) == {}


def test_jobs_share_a_quota_and_stop_at_it():
    jobs = [job(name, 1, 1, 8, gpu=1) for name in "ab"]
    pods = [worker for one in jobs for worker in workers(one, ["n"])]
    plan = plan_of(node("n", 64, gpu=16), quota("team", {f"requests.{GPU}": 6}), jobs, pods)
    assert [(line.target, line.reason) for line in plan.jobs] == [(3, "quota")] * 2
    assert entry(plan, "a").message == f"ResourceQuota team has no room for 1 more requests.{GPU}: 6 of 6 used"
