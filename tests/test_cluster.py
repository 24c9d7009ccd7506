"""The collector's accounts."""

import random

from autoscaler.cluster import Cluster
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import collect
from tests.support.builders import GPU, node, pod


def test_only_assigned_pods_that_have_not_finished_hold_room():
    cluster = collect(
        [
            pod("listed-before-its-node", "a", cpu="250m", memory="1Ki"),
            node("a", cpu="4", memory="8Ki", gpu=2, pods=10, extra={"hugepages-2Mi": "4Mi", "amd.com/gpu": 1}),
            pod("starting", "a", memory="1Ki", gpu=1, phase="Pending"),
            pod("terminating", "a", memory="1Ki", terminating=True),
            pod("succeeded", "a", gpu=1, phase="Succeeded"),
            pod("failed", "a", gpu=1, phase="Failed"),
            pod("unassigned", gpu=1),
            pod("elsewhere", "unknown", gpu=1),
        ],
        Settings(),
    )
    free = {"cpu": 1750, "memory": 5120, GPU: 1, "pods": 7, "hugepages-2Mi": 2**22, "amd.com/gpu": 1}
    assert cluster.free(cluster.nodes["a"]) == free
    assert list(cluster.waiting) == [("default", "unassigned")]


def test_after_any_churn_the_accounts_are_those_of_a_fresh_start():
    rng, cluster, current = random.Random(0), Cluster(), {}
    selector = LabelSelector({"team": "x"})
    for _ in range(1000):
        manifest = pod(
            f"p{rng.randrange(12)}",
            rng.choice(["a", "b", None]),
            gpu=rng.randrange(3),
            labels={"team": rng.choice("xy")},
            terminating=rng.random() < 0.2,
        )
        (decoded,) = collect([manifest], Settings()).objects()
        if rng.random() < 0.4:
            assert cluster.remove(decoded) == (current.pop(decoded.name, None) is not None)
        else:
            assert cluster.add(decoded) == (current.get(decoded.name) != decoded)
            current[decoded.name] = decoded

        fresh = Cluster(current.values())
        for account in ("pods", "requested", "waiting", "terminating"):
            assert getattr(cluster, account) == getattr(fresh, account)
        selected = {p.name for p in current.values() if p.labels["team"] == "x"}
        assert {p.name for p in cluster.select("default", selector)} == selected
