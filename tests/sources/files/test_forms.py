"""Files as people save them give the same cluster as a clean one."""

import codecs
import gzip
import io
import json
import logging
import os
import re
import threading
import tracemalloc

import pytest

from autoscaler.model.errors import InputError
from autoscaler.model.kube.admission import PriorityClass
from autoscaler.sources.decode import collect
from autoscaler.sources.files import documents, json_parser, read_write
from autoscaler.sources.snapshot.read import NO_PODS, NOT_SAVED, read_snapshot
from tests.sources.samples import SETTINGS, as_json, as_yaml, contents, listed, read, sample, save
from tests.support import builders as b

JSON, YAML = as_json(listed(sample())), as_yaml(listed(sample()))


def typed_lists():
    """As the API server sends them: the items have no kind."""
    lists = {}
    for item in sample():
        kind, api_version = item.pop("kind"), item.pop("apiVersion")
        lists.setdefault(kind, listed([], f"{kind}List", api_version))["items"].append(item)
    return list(lists.values())


def with_nulls():
    items = sample()
    for item in items:
        item["metadata"] = {"labels": None, "annotations": None, "deletionTimestamp": None} | item["metadata"]
        spec = item["spec"].get("template", item)["spec"]
        spec.update({"affinity": None, "tolerations": None, "volumes": None, "taints": None} | spec)
        for container in spec.get("containers", []):
            container["resources"]["requests"] |= {"example.com/fpga": None}
    return listed([None, *items])


def without(field):
    items = sample()
    for item in items:
        item.pop(field, None)
        item["metadata"].pop(field, None)
    return listed(items)


def unquoted(saved):
    """Labels, selectors, annotations, taints and tolerations."""
    keys = "cuda|spot|version|value|replicas|index"
    saved, count = re.subn(rf"""((?:{keys})"?: )['"]([0-9.]+|true)['"]""", r"\1\2", saved)
    assert count > 10
    return saved


FORMS = {
    "a JSON List": JSON,
    "a YAML List": YAML,
    "JSON on one line": json.dumps(listed(sample())),
    "JSON lists whose items have no kind": "".join(map(as_json, typed_lists())),
    "YAML lists whose items have no kind": as_yaml(*typed_lists()),
    "YAML documents": as_yaml(*sample()),
    "JSON values one after another": "".join(map(as_json, sample())),
    "JSON values with nothing between": "".join(map(json.dumps, sample())),
    "JSON values between document markers": "---\n".join(map(as_json, sample())),
    "a JSON array": as_json(sample()),
    "a YAML sequence": as_yaml(sample()),
    "an array of lists": as_json(typed_lists()),
    "a List of lists": as_json(listed(typed_lists())),
    "a YAML List of lists": as_yaml(listed(typed_lists())),
    "a JSON list with no kind": as_json({"items": sample()}),
    "flow-style YAML": JSON.replace('"apiVersion"', "apiVersion"),
    "objects in reverse": as_json(listed(sample()[::-1])),
    "everything twice": JSON + JSON,
    "gzip": gzip.compress(JSON.encode()),
    "gzip in two members": gzip.compress(JSON[:500].encode()) + gzip.compress(JSON[500:].encode()),
    "gzipped UTF-16": gzip.compress(YAML.encode("utf-16")),
    "JSON with a BOM": codecs.BOM_UTF8 + JSON.encode(),
    "YAML with a BOM": codecs.BOM_UTF8 + YAML.encode(),
    "joined files with a BOM each": "".join("\ufeff" + as_json(item) for item in sample()),
    "PowerShell's JSON": JSON.replace("\n", "\r\n").encode("utf-16"),
    "PowerShell's YAML": YAML.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": codecs.BOM_UTF16_BE + JSON.encode("utf-16-be"),
    "UTF-16 with no BOM": JSON.encode("utf-16-le"),
    "UTF-32": JSON.encode("utf-32"),
    "CRLF": YAML.replace("\n", "\r\n"),
    "JSON with nulls": as_json(with_nulls()),
    "YAML with nulls": as_yaml(with_nulls()),
    "empty documents": "---\n# nothing\n---\n{}\n---\n" + YAML + "---\n...\n",
    "empty lists": as_json(listed(None, "PodList")) + as_json(listed([])) + JSON,
    "no namespace": as_yaml(without("namespace")),
    "no apiVersion": as_json(without("apiVersion")),
    "counts with a point": JSON.replace('"parallelism": 2', '"parallelism": 2.0'),
    "unquoted JSON": unquoted(JSON),
    "unquoted YAML": re.sub("'(007|no|True|2025-[^']*)'", r"\1", unquoted(YAML)),
    "kinds that do not matter": as_json(
        listed(
            [
                *sample()[:3],
                {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": []}},
                {"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "gpu-1"}},
                {"apiVersion": "example.com/v1", "kind": "Menu", "items": [1, 2]},
                *sample()[3:],
            ]
        )
    ),
}


def assert_is_the_sample(cluster):
    clean = collect(sample(), SETTINGS)
    assert contents(cluster) == contents(clean)
    assert cluster.requested == clean.requested
    assert cluster.warnings == []


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_same_cluster(tmp_path, form):
    assert_is_the_sample(read(save(tmp_path / "dump", FORMS[form])))


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_same_cluster_when_the_file_counts_as_large(tmp_path, monkeypatch, form):
    monkeypatch.setattr(read_write, "LARGE", 10)
    monkeypatch.setattr(json_parser, "LARGE", 10)
    assert_is_the_sample(read(save(tmp_path / "dump", FORMS[form])))


@pytest.mark.parametrize("form", ["a JSON List", "gzip", "PowerShell's YAML"])
def test_standard_input(tmp_path, monkeypatch, form):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(save(tmp_path / "dump", FORMS[form]).read_bytes())))
    assert_is_the_sample(read("-"))


def test_a_named_pipe_as_process_substitution_makes(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=save, args=(pipe, JSON), daemon=True).start()
    assert_is_the_sample(read(pipe))


@pytest.mark.parametrize(("suffix", "dump"), [("json", as_json), ("yaml", as_yaml)])
def test_the_folder_of_cluster_info_dump(tmp_path, suffix, dump):
    nodes, pods, *others = typed_lists()
    save(tmp_path / f"nodes.{suffix}", dump(nodes))
    save(tmp_path / f"default/pods.{suffix}", dump(pods))
    save(tmp_path / f"default/events.{suffix}", dump(listed([{"metadata": {"name": "e"}}], "EventList")))
    save(tmp_path / f"kube-system/pods.{suffix}", dump(listed([], "PodList")))
    save(tmp_path / "default/web/logs.txt", "{ not JSON")
    save(tmp_path / "more.YML.gz", gzip.compress(as_yaml(*others).encode()))
    assert_is_the_sample(read(tmp_path))


def test_a_folder_may_hold_hidden_files_other_documents_and_a_loop(tmp_path):
    save(tmp_path / "dump.json", JSON)
    save(tmp_path / "._dump.json", b"\0\5\26\7")
    save(tmp_path / ".git/x.json", "{")
    save(tmp_path / "autoscale.yaml", "cooldown: 5m\n")
    save(tmp_path / "plan.json", '{"schema_version": 1, "jobs": []}')
    (tmp_path / "again").symlink_to(tmp_path)
    assert_is_the_sample(read(tmp_path))


def test_several_paths_make_one_cluster(tmp_path):
    assert_is_the_sample(read(*(save(tmp_path / f"{i}", as_json(item)) for i, item in enumerate(sample()))))


def test_anchors_and_merge_keys(tmp_path):
    saved = """
        kind: NodeList
        apiVersion: v1
        items:
        - metadata: {name: a, labels: &labels {pool: gpu, zone: one}}
          status: &status {allocatable: {cpu: 8, memory: 1e9}}
        - metadata: {name: b, labels: {zone: two, <<: [*labels, {pool: other, disk: ssd}]}}
          status: *status
    """
    node = read(save(tmp_path / "nodes.yaml", saved)).nodes["b"]
    assert node.labels == {"pool": "gpu", "zone": "two", "disk": "ssd"}
    assert node.allocatable == {"cpu": 8000, "memory": 10**9}


def test_what_is_typed_stays_text_only_where_text_belongs(tmp_path):
    saved = """\
kind: Node
metadata: {name: 42, labels: {a: 1.10, b: 0x1F, c: On, d: 1e3, e: , f: 2025-01-01, 7: 1_000}}
spec: {unschedulable: yes}
status: {allocatable: {cpu: 0.50}, conditions: [{type: Ready, status: True}]}
---
kind: PriorityClass
metadata: {name: high, namespace: left-by-helm}
value: 1_000
"""
    cluster = read(save(tmp_path / "nodes.yaml", saved))
    node = cluster.nodes["42"]
    assert node.labels == {"a": "1.10", "b": "0x1F", "c": "On", "d": "1e3", "e": "", "f": "2025-01-01", "7": "1_000"}
    assert (node.cordoned, node.ready, node.allocatable) == (True, True, {"cpu": 500})
    assert cluster.all(PriorityClass)["", "high"].value == 1000


@pytest.mark.parametrize("pods", [[], [b.pod("done", "a", phase="Succeeded")]])
def test_nodes_with_no_pods_warn(tmp_path, pods):
    assert read(save(tmp_path / "dump", as_json([b.node("a"), *pods]))).warnings == [NO_PODS]


@pytest.mark.parametrize("dump", [as_json, as_yaml])
def test_one_page_of_a_list_warns(tmp_path, dump):
    page = listed(sample()) | {"metadata": {"continue": "token"}}
    [warning] = read(save(tmp_path / "dump", dump(page))).warnings
    assert "one page of a longer list" in warning


@pytest.mark.parametrize("dump", [as_json, as_yaml])
def test_a_kind_is_unread_unless_an_object_or_an_empty_list_of_it_is_there(tmp_path, dump):
    limits = save(tmp_path / "limits", dump(listed([], "LimitRangeList")))
    unread = read(save(tmp_path / "dump", JSON), limits).unread
    assert unread["PriorityClass"] == unread["HorizontalPodAutoscaler"] == NOT_SAVED
    assert not unread.keys() & {"ResourceQuota", "LimitRange", "Pod", "Job", "Deployment"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (b.pod("p", "a"), b.pod("p", "a", cpu="2")),
        (b.pod("p", "a"), b.pod("p", "a", phase="Succeeded")),
        (b.node("n"), b.node("n", cordoned=True)),
        (b.job("j", 1, 1, 4), b.job("j", 2, 1, 4)),
        (b.quota("q", {"pods": 1}), b.quota("q", {"pods": 2})),
    ],
)
def test_two_versions_of_an_object_are_refused_in_either_order(tmp_path, one, other):
    for pair in ([one, other], [other, one]):
        with pytest.raises(InputError, match=rf"dump, line \d+: {one['kind']} \S+ is given twice, and the two differ"):
            read(save(tmp_path / "dump", as_json(listed([b.node("a"), *pair]))))


def test_versions_that_differ_only_in_what_is_not_read_are_one_object(tmp_path):
    later = sample()
    for item in later:
        item["metadata"]["resourceVersion"] = "99"
    assert_is_the_sample(read(save(tmp_path / "dump", JSON + as_json(listed(later)))))


def test_only_a_large_yaml_file_hints_at_json(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.WARNING)
    read(save(tmp_path / "small.yaml", YAML))
    monkeypatch.setattr(documents, "SLOW_YAML_BYTES", 100)
    read(save(tmp_path / "large.json", JSON))
    assert_is_the_sample(read(save(tmp_path / "large.yaml", YAML)))
    [hint] = caplog.messages
    assert "large.yaml" in hint and "-o json" in hint


def test_a_yaml_list_is_never_whole_in_memory(tmp_path):
    service = {"apiVersion": "v1", "kind": "Service", "spec": {f"k{i}": [i] for i in range(20)}}
    path = save(
        tmp_path / "dump", as_yaml(listed([b.node("a")])).replace("items:\n", "items:\n" + as_yaml([service]) * 500)
    )
    read(save(tmp_path / "warm-up", YAML))
    tracemalloc.start()
    try:
        read(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # The file and one buffer for reading it. Parsed whole, it takes ten times its size.
    assert peak < 2 * path.stat().st_size + read_write.MIB


def test_progress_is_reported(tmp_path):
    told = []
    path = save(tmp_path / "dump", json.dumps(listed([b.node("a"), *(b.pod(f"p{i}", "a") for i in range(2100))])))
    read_snapshot([path], SETTINGS, lambda *report: told.append(report))
    assert told == [("objects", 2000)]
