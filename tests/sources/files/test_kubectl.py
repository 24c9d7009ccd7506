"""What the real kubectl saves, and what the real API server makes of a manifest."""

from msgspec.structs import replace

from autoscaler.dryrun import plan
from autoscaler.model.kube.meta import Workload
from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.list_once import read_cluster
from autoscaler.sources.overlay import lay_over
from autoscaler.sources.snapshot.write import write_snapshot
from tests.sources.samples import SETTINGS, as_yaml, contents, read, save
from tests.support import builders as b

KINDS = {"Node", "Pod", "Job", "Deployment", "StatefulSet"}


def gist(cluster):
    return {
        key: replace(obj, resource_version="") if isinstance(obj, Workload) else obj
        for key, obj in contents(cluster).items()
        if key[1] in KINDS
    }


def test_saved_files_match_the_live_cluster_and_its_own_manifests_change_nothing(live, tmp_path):
    workloads = [make(make.__name__, 2, 1, 9, "0.5", "1024Mi", 1) for make in (b.job, b.deployment, b.statefulset)]
    live.create_all([b.node("a", gpu=8, labels={"cuda": "12.10", "spot": "yes", "id": "1e3"}), *workloads])
    live.create(b.pod("too-large", cpu="100", namespace="dumped"))
    live.settle()
    cluster = read_cluster(connect(str(live.kubeconfig), None), SETTINGS)
    assert len(cluster.pods["default"]) == 6

    for output in ("json", "yaml"):
        get = ("get", ",".join(KINDS), "-A", "--show-managed-fields", "-o", output)
        assert gist(read(save(tmp_path / "dump", live.kubectl(*get)))) == gist(cluster)
        # It asks each pod's kubelet for logs, and there is none, so this namespace holds just an unassigned pod.
        live.kubectl(
            "cluster-info", "dump", "--namespaces=dumped", "-o", output, "--output-directory", tmp_path / output
        )
        assert gist(read(tmp_path / output)) == {key: obj for key, obj in gist(cluster).items() if key[2] != "default"}
        write_snapshot(cluster, tmp_path / f"snapshot.{output}", 0)
        assert gist(read(tmp_path / f"snapshot.{output}")) == gist(cluster)

    before = plan(cluster, SETTINGS, 0)
    lay_over(cluster, [save(tmp_path / "same", as_yaml(*workloads))], SETTINGS)
    assert [workload.name for workload in cluster.workloads.values() if workload.proposed] == []
    assert plan(cluster, SETTINGS, 0) == before
