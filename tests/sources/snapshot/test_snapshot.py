"""What `autoscale snapshot` writes, and that it reads back as the same cluster."""

import gzip
import json
import os
import stat
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.cluster import Cluster
from autoscaler.dryrun import plan
from autoscaler.model.errors import InputError
from autoscaler.sources.decode import collect
from autoscaler.sources.files.read_write import write_atomically
from autoscaler.sources.overlay import lay_over
from autoscaler.sources.snapshot.write import write_snapshot
from tests.sources.samples import SETTINGS, as_json, as_yaml, contents, listed, read, sample, save
from tests.support import builders as b

TAKEN_AT = 1_750_000_000
VERSION_1 = Path(__file__).with_name("version-1.json")

texts = st.sampled_from(
    ["a", "", "1", "1.10", "1e3", "007", "y", "no", "true", "null", "~", "1_0", "2025-01-01", "é: #"]
)
cpus = st.sampled_from(["100m", "0.5", "1", "2", "1e0", "1500u"])
memories = st.sampled_from(["1Gi", "1e9", "1536Mi", "1000000001", "3G"])


@st.composite
def pods(draw, name, nodes):
    pod = b.pod(
        name,
        draw(st.sampled_from([None, "unknown", *nodes])),
        draw(cpus),
        draw(memories),
        draw(st.integers(0, 1)),
        labels={"app": draw(texts)},
        annotations=dict.fromkeys(
            ("controller.kubernetes.io/pod-deletion-cost", "autoscale/ignored-until"), draw(texts)
        ),
        terminating=draw(st.booleans()),
        **draw(
            st.fixed_dictionaries(
                {},
                optional={
                    "hostNetwork": st.booleans(),
                    "priority": st.integers(-1, 1),
                    "overhead": st.just({"cpu": "250m"}),
                    "resources": st.sampled_from([{}, {"limits": {"cpu": "3"}}, {"requests": {"memory": "4Gi"}}]),
                    "affinity": st.sampled_from([{}, {"nodeAffinity": {}}]),
                    "volumes": st.just([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "w"}]),
                    "initContainers": st.just(
                        [{"name": "side", "restartPolicy": "Always", "resources": {"limits": {"cpu": "1"}}}]
                    ),
                },
            )
        ),
    )
    resizing = {"resources": {"requests": {"cpu": draw(cpus)}}, "allocatedResources": {"cpu": draw(cpus)}}
    state = {"name": draw(st.sampled_from(["main", "side"])), "restartCount": draw(st.integers(0, 2))}
    pod["status"]["containerStatuses"] = [state | draw(st.sampled_from([{}, resizing]))]
    pod["status"]["nominatedNodeName"] = draw(st.sampled_from(["", *nodes]))
    conditions = [
        {"type": "PodResizePending", "status": "True", "reason": "Infeasible"},
        {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"},
    ]
    pod["status"].setdefault("conditions", []).extend(c for c in conditions if draw(st.booleans()))
    return pod


@st.composite
def clusters(draw):
    names = [f"n{i}" for i in range(draw(st.integers(1, 3)))]
    manifests = [b.priority_class("high", 10, default=draw(st.booleans())), b.quota("q", {"pods": 9})]
    for name in names:
        taints = [{"key": "k", "value": draw(texts), "effect": "NoSchedule"}] * draw(st.integers(0, 1))
        state = {"cordoned": draw(st.booleans()), "ready": draw(st.booleans())} if name != "n0" else {}
        memory = draw(st.sampled_from(["64Gi", "65851340Ki", "7e10"]))
        manifests.append(b.node(name, "15890m", memory, 4, labels={"x": draw(texts)}, taints=taints, **state))
    manifests += [draw(pods(f"p{i}", names)) for i in range(draw(st.integers(0, 3)))]
    for make in draw(st.lists(st.sampled_from([b.job, b.deployment, b.statefulset]), unique=True)):
        job = make(make.__name__, 2, 1, 6, draw(cpus), draw(memories), 1, labels={"x": draw(texts)})
        manifests += [job, *b.workers(job, names[:2])]
    return collect([*manifests, b.pod("one", "n0")], SETTINGS)


def saved(cluster, path) -> Path:
    write_snapshot(cluster, path, TAKEN_AT)
    return path


def assert_same(copy: Cluster, cluster: Cluster):
    assert contents(copy) == contents(cluster)
    assert (copy.unread, copy.warnings, copy.taken_at) == (cluster.unread, cluster.warnings, TAKEN_AT)
    cluster.taken_at = TAKEN_AT
    assert plan(copy, SETTINGS, TAKEN_AT) == plan(cluster, SETTINGS, TAKEN_AT)


@settings(max_examples=80)
@given(cluster=clusters(), name=st.sampled_from(["s.json", "s.yaml", "s.json.gz", "s.yml.gz"]))
def test_a_snapshot_reads_back_as_the_same_cluster_and_plan(tmp_path_factory, cluster, name):
    path = tmp_path_factory.getbasetemp() / name
    written = saved(cluster, path).read_bytes()
    copy = read(path)
    assert_same(copy, cluster)
    assert saved(Cluster(list(copy.objects())[::-1]), path).read_bytes() == written


@pytest.mark.parametrize("name", ["s.json", "s.yaml"])
def test_what_was_unread_warned_of_and_proposed_is_kept(tmp_path, name):
    cluster = read(save(tmp_path / "dump", as_json(sample())))
    cluster.unread["LimitRange"] = "no permission to list limitranges"
    cluster.warnings.append("Mind the gap.")
    change = as_yaml(b.deployment("new", 3), b.priority_class("high", 1))
    lay_over(cluster, [save(tmp_path / "change", change)], SETTINGS)
    copy = read(saved(cluster, tmp_path / name))
    assert_same(copy, cluster)
    assert "PriorityClass" in copy.unread
    assert [workload.name for workload in copy.workloads.values() if workload.proposed] == ["new"]


def test_a_kind_that_was_read_and_had_no_objects_is_not_unread(tmp_path):
    assert read(saved(collect(sample(), SETTINGS), tmp_path / "s")).unread == {}


def test_another_file_can_supply_what_a_snapshot_left_unread(tmp_path):
    cluster = collect(sample(), SETTINGS)
    cluster.unread["PriorityClass"] = "no permission to list priorityclasses"
    paths = [saved(cluster, tmp_path / "s"), save(tmp_path / "classes", as_json(b.priority_class("high", 1)))]
    assert read(*paths).unread == read(*paths[::-1]).unread == {}


def test_the_name_chooses_the_format(tmp_path, capsysbinary):
    cluster = collect(sample(), SETTINGS)
    plain = saved(cluster, tmp_path / "s").read_bytes()
    assert json.loads(plain)["autoscale"]["takenAt"] == "2025-06-15T15:06:40Z"
    assert gzip.decompress(saved(cluster, tmp_path / "s.gz").read_bytes()) == plain
    assert yaml.safe_load(saved(cluster, tmp_path / "s.yaml").read_bytes()) == json.loads(plain)
    write_snapshot(cluster, "-", TAKEN_AT)
    assert capsysbinary.readouterr().out == plain


def test_one_changed_object_is_one_changed_line(tmp_path):
    one, other = (collect([*sample(), b.pod("p", node)], SETTINGS) for node in ("gpu-1", "gpu-2"))
    lines = [set(saved(cluster, tmp_path / "s").read_text().splitlines()) for cluster in (one, other)]
    [changed] = lines[0] - lines[1]
    assert json.loads(changed.rstrip(","))["metadata"]["name"] == "p"


def test_a_snapshot_holds_no_secrets(tmp_path):
    items = [*sample(), {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hunter2"}, "spec": {}}]
    for item in items:
        item["metadata"].setdefault("annotations", {})["kubectl.kubernetes.io/last-applied-configuration"] = "hunter2"
        template = item["spec"].get("template", item)
        template["metadata"].setdefault("annotations", {})["token"] = "hunter2"
        for container in template["spec"].get("containers", []):
            container["image"], container["env"] = "hunter2", [{"name": "TOKEN", "value": "hunter2"}]
            container["command"] = ["torchrun", "--nnodes=1:8", "hunter2.py", "--token", "hunter2"]
    cluster = read(save(tmp_path / "dump", as_json(listed(items))))
    assert b"hunter2" not in saved(cluster, tmp_path / "s").read_bytes()


@pytest.mark.parametrize("name", ["s.json", "s.yaml"])
def test_a_newer_format_is_refused_before_its_items_are_judged(tmp_path, name):
    text = saved(collect(sample(), SETTINGS), tmp_path / name).read_text()
    text = text.replace('Version":1', 'Version":2').replace("Version: 1", "Version: 2").replace("32Gi", "plenty")
    with pytest.raises(InputError, match=r"has format version 2, and this release reads up to 1\. Upgrade autoscale"):
        read(save(tmp_path / name, text))


def test_a_snapshot_of_format_version_1_opens_whole(tmp_path):
    """The file stands for those that users have committed. Never write it anew."""
    cluster, original = read(VERSION_1), json.loads(VERSION_1.read_bytes())
    again = json.loads(saved(cluster, tmp_path / "s").read_bytes())
    assert again["items"] == original["items"]
    assert (cluster.taken_at, cluster.warnings) == (TAKEN_AT, ["A warning from the source."])
    assert cluster.unread["RuntimeClass"] == "no permission to list runtimeclasses"
    assert [workload.name for workload in cluster.workloads.values() if workload.proposed] == ["proposed"]
    assert cluster.pod("default", "resizing").requests["cpu"] == 2000


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path = save(tmp_path / "s", "old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(InputError, match="s: cannot be written: No space left on device"):
        write_atomically(path, b"new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("s", "old")]


def test_a_write_goes_through_a_link_and_keeps_the_mode(tmp_path):
    (target := save(tmp_path / "target", "old")).chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    write_atomically(link, b"new")
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, "new", 0o640)


def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"new")
        assert reader.read() == b"new"


def test_what_tells_who_owns_a_node_is_saved(tmp_path):
    manifest = b.node("rented")
    manifest["spec"]["providerID"] = "aws:///eu-west-1a/i-0abc"
    keep = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")
    manifest["metadata"] |= {"creationTimestamp": "2026-01-02T03:04:05Z", "annotations": dict.fromkeys(keep, "true")}
    node = read(saved(collect([manifest], SETTINGS), tmp_path / "s")).nodes["rented"]
    assert (node.provider_id, node.created) == ("aws:///eu-west-1a/i-0abc", "2026-01-02T03:04:05Z")
    assert node.scale_down_disabled and node.do_not_disrupt


@pytest.mark.parametrize(("kinds", "slots"), [([], 4), (["PodDisruptionBudget"], 2)])
def test_horovod_in_a_snapshot_of_the_first_release_has_the_slots_of_its_mpijob(tmp_path, kinds, slots):
    command = ["horovodrun", "--min-np=4", "--host-discovery-script", *["--slots-per-host=2"] * bool(kinds)]
    roles = {"Launcher": {"template": {"spec": {"containers": [{"name": "main", "command": command}]}}}}
    mpi = {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": {"name": "mpi"}}
    snapshot = json.loads(VERSION_1.read_bytes())
    snapshot["autoscale"]["read"] += kinds
    snapshot["items"].append(mpi | {"spec": {"slotsPerWorker": 4, "mpiReplicaSpecs": roles}})
    again = saved(read(save(tmp_path / "old", json.dumps(snapshot))), tmp_path / "new").read_text()
    assert f"--slots-per-host={slots}" in again and ("--blacklist-cooldown-range" in again) == (not kinds)
