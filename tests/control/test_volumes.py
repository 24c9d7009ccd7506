"""The controller with volumes that are made on demand, on the real control plane."""

import pytest

from tests.control.running import events, given, resizes, size, unbound
from tests.fit.manifests import ZONE, mounts, zoned
from tests.support import storage
from tests.support.builders import job, pod, statefulset
from tests.support.controlplane.provisioner import Provisioner

NOTEBOOK = [
    storage.claim("home", class_name="gp3", namespace="notebooks"),
    pod("nb-1", None, "4", "16Gi", 1, namespace="notebooks", **mounts("home")),
]
FIRST_RELEASE = {
    "": "limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods resourcequotas",
    "scheduling.k8s.io": "priorityclasses",
    "node.k8s.io": "runtimeclasses",
    "autoscaling": "horizontalpodautoscalers",
    "batch": "jobs",
    "apps": "deployments statefulsets",
}
"""What its chart let `watch` read, of the kinds that need no CRD."""


@pytest.fixture(autouse=True)
def _provisioner(live):
    with Provisioner(live):
        yield


def nodes_of(live, namespace="default"):
    return {p["metadata"]["name"]: p["spec"].get("nodeName") for p in live.list("Pod", namespace)}


def test_a_notebook_with_a_new_claim_binds_after_one_shrink_in_an_allowed_zone(live, run):
    jobs = [job(zone, 1, max=8, gpu=1, nodeSelector={ZONE: zone}) for zone in "ab"]
    given(live, *zoned("a1 b1", gpu=2), storage.storage_class("gp3", zones="b"), *jobs)
    watch = run()
    watch.until(lambda: size(live, "a") == size(live, "b") == 2 and not unbound(live), "a full cluster")
    live.create_all(NOTEBOOK)
    assert watch.until(lambda: nodes_of(live, "notebooks")["nb-1"], "the notebook to bind") == "b1"
    watch.rounds()
    assert resizes(live)[2:] == [("b", 1)]


def test_a_statefulset_grows_shrinks_and_grows_again_onto_its_old_volumes(live, run):
    train = storage.with_claim_templates(statefulset("train", 1, max=8, gpu=1), storage.claim_spec(class_name=None))
    given(live, *zoned("a1 b1", gpu=2), storage.storage_class(default=True), train)
    watch = run()

    def runs(count):
        watch.until(lambda: sum(map(bool, nodes_of(live).values())) == count and not unbound(live), f"{count} workers")
        return nodes_of(live)

    before = runs(4)
    live.create(pod("urgent", gpu=1, namespace="other"))
    runs(3)
    live.delete("Pod", "urgent", "other")
    assert runs(4) == before
    assert resizes(live) == [("train", 4), ("train", 3), ("train", 4)]
    assert len(live.list("PersistentVolume")) == 4


def test_without_the_right_to_read_storage_the_notebook_is_told_once(live, run, caplog):
    given(live, *zoned("a1", gpu=2), storage.storage_class("gp3"), job("bert", 1, max=8, gpu=1))
    rules = [
        {
            "apiGroups": [group],
            "resources": resources.split(),
            "verbs": ["list", "watch", "patch"],
        }
        for group, resources in [*FIRST_RELEASE.items(), ("policy", "poddisruptionbudgets"), ("", "namespaces")]
    ]
    account = live.kubeconfig_for([*rules, {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]}])
    watch = run(account)
    watch.until(lambda: size(live, "bert") == 2 and not unbound(live), "the growth")
    given(live, *NOTEBOOK)
    watch.until(lambda: watch.loop.unjudged.by_namespace == {"notebooks": 1}, "the pod to be counted")
    watch.rounds()
    watch.stop()
    again = run(account)
    again.until(lambda: again.loop.unjudged.by_namespace, "the next process to count it")
    again.rounds()
    ((reason, message),) = (event[1:] for event in events(live) if event[0] == "nb-1")
    assert (reason, size(live, "bert")) == ("CannotJudge", 2)
    assert "no StorageClass could be read" in message
    assert caplog.text.count("Pod notebooks/nb-1 cannot be judged") == 1
