"""What an owner or an admin has said, and what a growth would cost unseen."""

import pytest

from autoscaler.model.kube.selectors import LabelSelector
from tests.control.simulated import World
from tests.planning.world import entry, plan_of, running, targets
from tests.support.builders import deployment, job, node, pod, priority_class

KARPENTER = {"karpenter.sh/nodepool": "burst", "karpenter.sh/capacity-type": "on-demand"}


def trainer(nodes, submitted=None, name="bert", make=job, **options):
    marks = {"autoscale/submitted-replicas": str(submitted or len(nodes))} | options.pop("annotations", {})
    fields = {"labels": {"app": name, "team": "nlp"}, "annotations": marks, **options}
    return running(make(name, len(nodes), 1, 8, gpu=1, **fields), nodes)


def budget(status=None, labels=None, **spec):
    selector = {"selector": {"matchLabels": labels or {"app": "bert"}}}
    fields = {"metadata": {"name": "pdb", "namespace": "default"}, "spec": spec | selector, "status": status or {}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", **fields}


class TestABudget:
    @pytest.mark.parametrize(
        ("make", "given", "left"),
        [
            (job, budget(minAvailable=6), 6),
            (job, budget(minAvailable=4), 4),
            (job, budget({"disruptionsAllowed": 1}, minAvailable=4), 7),
            (job, budget(maxUnavailable=3), 8),
            (job, budget(), 8),
            (job, budget(labels={"app": "other"}, minAvailable=8), 2),
            (deployment, budget(maxUnavailable=3), 5),
            (deployment, budget(minAvailable="60%"), 5),
            (deployment, budget({"expectedPods": 0}, maxUnavailable=3), 8),
        ],
    )
    def test_is_a_floor(self, make, given, left):
        waiting = [pod(f"p{i}", gpu=1) for i in range(6)]
        assert targets(plan_of(node("a", 64, gpu=8), trainer("a" * 8, make=make), given, waiting)) == {"bert": left}

    def test_is_named_to_the_job_and_to_the_pod_that_waits(self):
        plan = plan_of(node("a", gpu=4), trainer("aaaa"), budget(minAvailable=4), pod("notebook", gpu=1))
        assert (plan.jobs[0].reason, plan.waiting[0].held_by) == ("disruption-budget", ["default/bert"])

    def test_is_not_spent_twice_by_two_jobs(self):
        jobs = trainer("aaaa"), trainer("aaaa", name="vit"), [pod(f"p{i}", gpu=1) for i in range(6)]
        plan = plan_of(node("a", 64, gpu=8), *jobs, budget(labels={"team": "nlp"}, minAvailable=5))
        assert sum(targets(plan).values()) == 5

    @pytest.mark.parametrize(
        ("make", "spec", "size"),
        [
            (job, {"minAvailable": 2}, 8),
            (job, {"minAvailable": 3}, 2),
            (job, {"maxUnavailable": 1}, 2),
            (deployment, {"maxUnavailable": 1}, 3),
            (deployment, {"minAvailable": "50%"}, 4),
        ],
    )
    def test_bounds_growth_to_what_it_would_let_go(self, make, spec, size):
        bert = entry(plan_of(node("a", 64, gpu=8), trainer("aa", make=make), budget(**spec)), "bert")
        assert (bert.target, bert.reason) == (size, "at-max" if size == 8 else "disruption-budget")


@pytest.mark.parametrize("spec", [{"preemptionPolicy": "Never"}, {"priorityClassName": "polite"}])
@pytest.mark.parametrize(("pods", "left"), [(1, 5), (3, 4), (20, 4)])
def test_a_pod_that_never_preempts_gets_only_borrowed_workers(spec, pods, left):
    polite, waiting = priority_class("polite", 0, preemptionPolicy="Never"), job("new", pods, pods, pods, gpu=1, **spec)
    cluster = node("a", 64, gpu=6), trainer("a" * 6, submitted=4), polite
    alone = [pod(f"p{i}", gpu=1, preemptionPolicy="Never") for i in range(pods)]
    assert targets(plan_of(*cluster, alone))["bert"] == left
    assert targets(plan_of(*cluster, waiting))["bert"] == (left if pods == 1 else 6)


def test_with_no_setting_a_job_stays_on_one_gpu_model():
    cluster = [node(name, gpu=2, labels={"nvidia.com/gpu.product": name}) for name in ("h100", "t4")], trainer(["h100"])
    assert (plan_of(*cluster).jobs[0].reason, plan_of(*cluster).warnings) == ("mixed-nodes", [])
    assert plan_of(*cluster, keep_together=()).jobs[0].target == 4


@pytest.mark.parametrize(("cost", "gpus", "size"), [("30m", 8, 7), ("30s", 8, 8)])
def test_a_growth_that_was_never_measured_repays_its_restart(cost, gpus, size):
    bert = trainer("a" * 7, annotations={"autoscale/restart-cost": cost})
    assert targets(plan_of(node("a", 64, gpu=gpus), bert)) == {"bert": size}


class TestARentedNode:
    def cloud(self, labels=KARPENTER, annotations=None, provider=None):
        found = node("cloud", gpu=4, labels=labels)
        found["metadata"]["annotations"] = annotations or {}
        found["spec"] = {"providerID": provider} if provider else {}
        return [node("own", gpu=2), found]

    def size(self, *manifests, **settings):
        bert = entry(plan_of(*manifests, **settings), "bert")
        return bert.target, bert.reason == "rented-node"

    def test_stops_a_growth_that_could_land_on_it(self):
        daemon = pod("agent", "cloud", owner={"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent"})
        assert self.size(self.cloud(), trainer(["own"]), daemon) == (1, True)
        assert self.size(self.cloud(), trainer(["own"], nodeSelector={"kubernetes.io/hostname": "own"})) == (2, False)

    @pytest.mark.parametrize(
        "fields",
        [
            {"labels": KARPENTER | {"karpenter.sh/capacity-type": "reserved"}},
            {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
            {"labels": {}, "provider": "aws:///eu-west-1a/i-1"},
        ],
    )
    def test_is_used_if_it_is_paid_for_anyway_or_nothing_would_release_it(self, fields):
        assert self.size(self.cloud(**fields), trainer(["own"])) == (6, False)

    def test_is_used_if_it_is_fixed_or_another_pod_keeps_it(self):
        fixed = LabelSelector({"karpenter.sh/nodepool": "burst"})
        assert self.size(self.cloud(), trainer(["own"]), fixed_nodes=fixed) == (6, False)
        assert self.size(self.cloud(), trainer(["own"]), pod("web", "cloud")) == (6, False)

    @pytest.mark.parametrize(("namespace", "expected"), [("kube-system", (1, True)), ("tenant", (6, False))])
    def test_of_cluster_autoscaler_takes_evidence_that_it_runs(self, namespace, expected):
        autoscaler = pod("cluster-autoscaler-5d8f", "own", namespace=namespace)
        assert self.size(self.cloud({}, provider="gce://p/z/n"), trainer(["own"]), autoscaler) == expected

    @pytest.mark.parametrize(("submitted", "expected"), [(1, (2, True)), (2, (2, True)), (3, (6, False))])
    def test_is_given_up_if_borrowed_workers_alone_keep_it(self, submitted, expected):
        assert self.size(self.cloud(), trainer(["own", "own", "cloud", "cloud"], submitted)) == expected

    def test_is_not_given_up_in_vain_beside_a_job_that_must_stay(self):
        held = trainer(["own", "cloud"], 1, name="held", annotations={"autoscale/paused": "true"})
        assert self.size(self.cloud(), held, trainer(["own", "cloud"], 1)) == (4, False)

    def test_that_was_left_for_half_an_hour_is_used_and_kept(self):
        world = World(self.cloud(), trainer(["own"])).run(900)
        world.lead()
        assert world.run(899).planned("bert").reason == "rented-node"
        assert world.run(1).job("bert").size == 6
        world.lead()
        assert (world.run(86400).planned("bert").target, world.resizes) == (6, [("bert", 6)])
