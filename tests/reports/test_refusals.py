"""A reason speaks first of the nodes that the job may use."""

import pytest

from tests.planning.world import plan_of, running
from tests.support.builders import job, node, pod

MODEL = "nvidia.com/gpu.product"
POOLS = [
    *(node(f"a{i}", gpu=2, labels={MODEL: "A100"}) for i in range(2)),
    *(node(f"h{i}", gpu=2, labels={MODEL: "H100"}) for i in range(3)),
    node("cpu"),
]


@pytest.mark.parametrize(
    ("taken", "head"),
    [(2, "the A100 nodes are full, so 0/2 nodes fit one more"), (1, "0/2 A100 nodes fit one more")],
)
def test_the_pool_of_the_job_comes_before_the_larger_one(taken, head):
    train = running(job("train", 1, 1, 8, gpu=2, nodeSelector={MODEL: "A100"}), ["a0"])
    (planned,) = plan_of(*POOLS, *train, pod("other", "a1", gpu=taken)).jobs
    own, others = planned.message.split("; ")
    assert own == f"{head}: 2 Insufficient nvidia.com/gpu"
    assert others.startswith("it cannot use the other 4: 4 didn't match")


def test_a_node_without_gpus_is_not_called_full():
    (planned,) = plan_of(
        *POOLS[:2], POOLS[-1], *running(job("train", 2, 1, 8, gpu=2), ["a0", "a1"]), keep_together=()
    ).jobs
    assert planned.message.endswith("2 Insufficient nvidia.com/gpu; it cannot use the other 1: 1 had no nvidia.com/gpu")
