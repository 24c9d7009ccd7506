import json

import pytest

from autoscaler import dryrun
from autoscaler.model.kube.meta import UnreadableObject
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import collect
from autoscaler.sources.overlay import lay_over
from autoscaler.sources.snapshot.read import read_snapshot
from autoscaler.sources.snapshot.write import write_snapshot
from tests.support.builders import deployment, job, node, pod, workers

BERT, WEB = job("bert", 1, max=2), deployment("web", 1, max=2, namespace="other")
QUEUED = deployment("queued", 1, max=2, namespace="third")
QUEUED["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}


def cluster_of(manifests, kind, group="", **fields):
    cluster, obj = collect(manifests, Settings()), UnreadableObject(group, kind, "it is odd", **fields)
    cluster.unreadable[obj.key] = obj
    return cluster


def plan(cluster):
    return dryrun.plan(cluster, Settings(), 0)


@pytest.mark.parametrize(
    ("kind", "fields", "left_alone"),
    [
        ("Pod", {"namespace": "default", "name": "x"}, ""),
        ("Pod", {"namespace": "default", "name": "x", "related": ("bert",)}, "bert"),
        ("Pod", {"namespace": "other", "name": "x", "labels": workers(WEB, "b")[0]["metadata"]["labels"]}, "web"),
        ("Pod", {"namespace": "other", "name": "x", "related": ("web-5d9c",)}, "web"),
        ("Node", {"name": "b"}, "web"),
        ("ResourceQuota", {"namespace": "other", "name": "x"}, "web"),
        ("LimitRange", {"namespace": "default", "name": "x"}, "bert"),
        ("Namespace", {"name": "other"}, "web"),
        ("PersistentVolumeClaim", {}, ""),
        ("RuntimeClass", {"name": "x"}, ""),
        ("PriorityClass", {"name": "x"}, "bert web queued"),
        ("HorizontalPodAutoscaler", {"namespace": "other", "name": "x", "related": ("web",)}, "web"),
        ("HorizontalPodAutoscaler", {}, "web queued"),
        ("Workload", {"group": "kueue.x-k8s.io"}, "queued"),
        ("Job", {"group": "batch", "namespace": "default", "name": "x"}, ""),
        ("Job", {"group": "batch"}, "bert"),
    ],
)
def test_only_the_jobs_that_it_could_bear_on_are_left_alone(kind, fields, left_alone):
    pods = [*workers(BERT, "a"), *workers(WEB, "b"), *workers(QUEUED, "a")]
    made = plan(cluster_of([node("a"), node("b"), BERT, WEB, QUEUED, *pods], kind, **fields))
    assert [j.name for j in made.jobs if (j.reason, j.target) == ("unread", 1)] == left_alone.split()
    assert all(j.target == 2 for j in made.jobs if j.name not in left_alone)
    assert any(kind in warning and "it is odd" in warning for warning in made.warnings)


@pytest.mark.parametrize("name", ["saved.json", "saved.yaml"])
def test_the_node_of_an_unreadable_pod_gets_no_growth_and_a_snapshot_plans_the_same(tmp_path, name):
    bert = job("bert", 1, max=8, gpu=1)
    manifests = [node("a", gpu=4), node("b", gpu=2), bert, *workers(bert, "a")]
    cluster = cluster_of(manifests, "Pod", namespace="x", name="1e3", node="a", labels={"v": "1.10"}, related=("no",))
    assert plan(cluster).jobs[0].placements == {"b": 2}
    write_snapshot(cluster, tmp_path / name, 0)
    saved = read_snapshot([tmp_path / name], Settings())
    assert saved.unreadable == cluster.unreadable
    assert (plan(saved).jobs, plan(saved).warnings) == (plan(cluster).jobs, plan(cluster).warnings)


def test_no_job_shrinks_to_make_room_on_that_node():
    bert = job("bert", 4, min=1, max=4, gpu=1)
    manifests = [node("a", gpu=4), bert, *workers(bert, "aaaa"), pod("notebook", gpu=1)]
    assert plan(collect(manifests, Settings())).jobs[0].target == 3
    assert plan(cluster_of(manifests, "Pod", namespace="x", name="x", node="a")).jobs[0].target == 4


def test_a_manifest_takes_the_place_of_an_unreadable_object(tmp_path):
    cluster = cluster_of([node("a"), BERT, *workers(BERT, "b")], "Node", name="b")
    (path := tmp_path / "node.json").write_text(json.dumps(node("b")))
    lay_over(cluster, [path], Settings())
    assert (plan(cluster).jobs[0].target, plan(cluster).warnings) == (2, [])
