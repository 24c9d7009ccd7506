import pytest

from autoscaler.dryrun import next_change
from autoscaler.model.settings import JobRule
from autoscaler.model.times import format_time
from tests.planning.world import NOW, entry, plan_of, result_of, running, targets
from tests.support.builders import job, node, pod
from tests.support.pauses import namespace

NODE = node("a", "96", "768Gi", gpu=8)


def train(size, name="train", **fields):
    return running(job(name, size, 1, 8, gpu=1, **fields), ["a"] * size)


def test_no_annotation_of_a_job_overrides_the_clusters_pause_and_it_ends_by_itself():
    paused = namespace("kube-system", cluster_pause={"until": format_time(NOW + 60), "reason": "INC-412"})
    cluster = [NODE, paused, *train(2, annotations={"autoscale/paused": "false"})]
    result = result_of(cluster)
    held = entry(result.plan, "train")
    assert (held.target, held.reason) == (2, "paused")
    assert held.message == f"the cluster is paused until {format_time(NOW + 60)}: INC-412"
    assert next_change(result.state) == NOW + 60
    later = plan_of(cluster, now=NOW + 60)
    assert (targets(later), later.pauses) == ({"train": 8}, [])


@pytest.mark.parametrize(
    "annotations", [{"paused": "true"}, {"paused": "yes"}, {"pause": {}}, {"pause": "{"}, {"pause": {"until": "noon"}}]
)
def test_a_namespace_pauses_only_its_own_jobs_even_if_the_pause_is_damaged(annotations):
    marks = namespace("nlp", cluster_pause={}, **annotations)
    assert targets(plan_of(NODE, marks, train(2, namespace="nlp"), train(2, "other"))) == {"train": 2, "other": 6}


def test_growth_only_still_gives_way_unless_a_full_pause_covers_the_job_too():
    growth = namespace("kube-system", cluster_pause={"growthOnly": True})
    held = entry(plan_of(NODE, growth, train(2)), "train")
    assert (held.action, held.reason) == ("hold", "paused")
    full = [NODE, growth, *train(8), pod("nb", gpu=1)]
    assert targets(plan_of(full)) == {"train": 7}
    assert targets(plan_of(full, namespace("default", paused="true"))) == {"train": 8}


@pytest.mark.parametrize("marks", [{"autoscale/paused": "true"}, {"autoscale/hold-until": format_time(NOW + 60)}])
def test_a_pod_is_told_of_the_stopped_jobs_that_could_have_helped_it(marks):
    plan = plan_of(NODE, train(8, annotations=marks), pod("nb", gpu=1), pod("huge", gpu=8))
    huge, small = plan.waiting
    assert (small.held_by, huge.held_by) == (["default/train"], [])
    assert f"default/train could give way, but is {entry(plan, 'train').reason}" in small.message
    assert "no job can shrink enough" in huge.message


def test_a_job_that_a_rule_pauses_is_not_told_to_remove_an_annotation():
    message = entry(plan_of(NODE, train(2), jobs=(JobRule(annotations={"paused": "true"}),)), "train").message
    assert "jobs rule" in message
    assert "autoscale/paused" not in message


def budget(name, selector, namespace="default"):
    meta = {"name": name, "namespace": namespace}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": meta, "spec": {"selector": selector}}


def test_no_annotation_overrides_a_rules_pause():
    rule = JobRule(annotations={"paused": "true"})
    paused = entry(plan_of(NODE, train(2, annotations={"autoscale/paused": "false"}), jobs=(rule,)), "train")
    assert (paused.target, paused.reason) == (2, "paused")


def test_a_pod_is_told_of_the_unsafe_job_that_could_have_helped_it():
    manifest = job("train", 8, 1, 8, gpu=1)
    command = "torchrun --nnodes=1:8 --max-restarts=0 --rdzv-backend=c10d train.py"
    manifest["spec"]["template"]["spec"]["containers"][0]["command"] = command.split()
    plan = plan_of(NODE, running(manifest, ["a"] * 8), pod("nb", gpu=1), pod("huge", gpu=8))
    huge, small = plan.waiting
    assert (entry(plan, "train").reason, targets(plan)) == ("unsafe", {"train": 8})
    assert (small.held_by, huge.held_by) == (["default/train"], [])
    assert "default/train could give way, but is unsafe to resize" in small.message
    assert "autoscale/allow-unsafe" in small.message
    assert "no job can shrink enough" in huge.message
