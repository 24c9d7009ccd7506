"""The documented kubectl command, against a real API server."""

import json
import re
import shlex
from pathlib import Path

from tests.planning.kueue.conftest import kueue_release, real_kueue
from tests.support import dra, kueue, storage
from tests.support.builders import job, node, statefulset
from tests.support.controlplane.provisioner import Provisioner

__all__ = ["kueue_release", "real_kueue"]
DOCS = (Path(__file__).parents[2] / "docs" / "ci.md").read_text()


def assert_the_dump_plans_as_the_cluster_does(autoscale, live, *features):
    live.settle()
    get, kinds, *flags = shlex.split(re.search(r"^kubectl (get .*) > dump.json", DOCS, re.M)[1])
    added = [re.search(rf"^\| {feature} \| `(.*?)`", DOCS, re.M)[1] for feature in features]
    Path("dump.json").write_text(live.kubectl(get, ",".join([kinds, *added]), *flags))
    dumped = json.loads(autoscale("plan --snapshot dump.json --fail-on warnings -o json").stdout)
    direct = json.loads(autoscale(f"plan --kubeconfig {live.kubeconfig} --fail-on warnings -o json").stdout)
    assert dumped | {"taken_at": None} == direct | {"taken_at": None}
    return {found["name"]: found["target"] for found in dumped["jobs"]}


def test_with_volumes_and_devices_and_no_quota(autoscale, live):
    disks = storage.with_claim_templates(statefulset("disks", 1, max=3), storage.claim_spec())
    devices = [dra.device_class(), dra.resource_slice("a", dra.gpus(4)), dra.claim_template("t")]
    live.create_all(
        [node("a", cpu=32, labels={storage.ZONE: "a"}), storage.storage_class(), *devices, job("plain", max=2)]
    )
    with Provisioner(live):
        live.create_all([disks, job("devices", max=8, **dra.claims("t"))])
        live.wait_until(lambda: sum("nodeName" in pod["spec"] for pod in live.list("Pod")) == 3, "three workers")
    targets = assert_the_dump_plans_as_the_cluster_does(autoscale, live, "DRA")
    assert targets == {"plain": 2, "devices": 4, "disks": 3}

    Path("few.json").write_text(live.kubectl("get", "nodes,pods,jobs,namespaces,priorityclasses", "-A", "-o", "json"))
    assert "quotas" in autoscale("plan --snapshot few.json --fail-on warnings", 1).stderr


def test_with_kueue(autoscale, live, real_kueue):
    live.create(node("a", 64, gpu=16))
    real_kueue.create_all([kueue.flavor(), *kueue.queue("q", 6), kueue.queued_job("train", "q", 2, max=12)])
    live.wait_until(lambda: sum("nodeName" in pod["spec"] for pod in live.list("Pod")) == 2, "two workers")
    assert assert_the_dump_plans_as_the_cluster_does(autoscale, live, "DRA", "Kueue") == {"train": 6}
