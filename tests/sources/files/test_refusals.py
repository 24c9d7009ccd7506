"""Bad input is refused with the file, the place and the cause."""

import gzip
import json
import sys

import pytest

from autoscaler.model.errors import InputError
from autoscaler.sources.files import documents, json_parser, read_write
from autoscaler.sources.files.documents import load_document
from autoscaler.sources.files.parsed import builtin
from autoscaler.sources.files.read_write import read_text
from tests.sources.samples import as_json, as_yaml, listed, read, sample, save
from tests.support import builders as b

JSON, YAML = as_json(listed(sample())), as_yaml(listed(sample()))
NODE = '{"kind": "Node", "metadata": {"name": "a"}}'
LAUGHS = "a0: &a0 [lol]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(30))
DEEP_ALIASES = "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(300))

REFUSALS = {
    "empty": (" \n", "dump: is empty"),
    "cut-off JSON": ('{"kind": "List",\n"items": [{"ki', "dump, line 2: the JSON ends early: the file is cut off"),
    "cut-off YAML": (YAML[: YAML.index("kind: List")], "the list ends without its `kind`: the file is cut off"),
    "YAML cut off in a string": ("kind: Node\nmetadata:\n  name: 'a", "The file may be cut off"),
    "cut-off gzip": (gzip.compress(JSON.encode())[:-20], "dump: the gzip data ends early: the file is cut off"),
    "damaged gzip": (gzip.compress(JSON.encode())[:-8] + bytes(8), "dump: the gzip data is damaged"),
    "cut-off UTF-16": (JSON.encode("utf-16")[:-1], "is not valid UTF-16: the file is cut off"),
    "a trailing comma": ('{\n"kind": "Node",\n}', "dump, line 3, column 1: is not valid JSON: trailing comma"),
    "a tab": ("kind: Node\nmetadata:\n\tname: a\nspec: {}\n", "Indent with spaces, not tabs"),
    "Latin-1": (b"kind: Node\n# caf\xe9 \n", "dump, line 2: is not UTF-8 text"),
    "an archive": (b"PK\3\4\24\0\0\0\10\0", "dump: is not text"),
    "a table": ("NAME    STATUS   AGE\ngpu-1   Ready    3d\n", "dump, line 1: this is kubectl's table output"),
    "a table of all namespaces": ("NAMESPACE   NAME   READY\nml   a   1/1\n", "this is kubectl's table output"),
    "describe": ("Name:         a\nRoles:        <none>\n", "this is the output of `kubectl describe`"),
    "kubectl's error": ("error: You must be logged in\n", "this is a message from kubectl"),
    "the server's error": ('{"kind": "Status", "status": "Failure", "message": "Unauthorized"}', "Unauthorized"),
    "names": ("node/a\nnode/b\n", "dump, line 1: this is not a Kubernetes object"),
    "a template": ("kind: Node\nmetadata:\n  name: {{ .Values.name }}\n", "line 3: a key must be text. If this is a"),
    "no nodes": (as_json(listed([b.pod("p")])), "dump: the snapshot has no nodes"),
    "no kind": (NODE + '\n{"metadata": {"name": "p"}}', "dump, line 2: this is not a Kubernetes object"),
    "no kind after a pod": (as_json(listed([b.pod("p"), {"metadata": {"name": "q"}}])), "it has no `kind`"),
    "no name": (as_json(listed([b.pod("p"), b.pod("")])), "this Pod has no metadata.name"),
    "a kind in lower case": ("kind: pod\napiVersion: v1\n", "did you mean apiVersion: v1, kind: Pod?"),
    "a kind in full-width letters": ("kind: \uff30\uff4f\uff44\napiVersion: v1\n", "did you mean apiVersion: v1"),
    "a misspelt kind": (
        "kind: Deploymnet\napiVersion: apps/v1\n",
        "did you mean apiVersion: apps/v1, kind: Deployment?",
    ),
    "a no-break space": ("kind\xa0: Node\n", "it has no `kind`, only 'kind\\xa0'"),
    "a code fence": (f"```json\n{NODE}\n```\n", "dump, line 1: this is a Markdown code fence"),
    "a dump with logs": (f"{NODE}\n==== START logs for container a of pod b/c ====\n", "line 2: logs begin here"),
    "a kind in the wrong group": ("kind: Job\napiVersion: v1\n", "did you mean apiVersion: batch/v1, kind: Job?"),
    "items that are no list": ('{"kind": "List", "items": {"a": 1}}', "the `items` of this List are not a list"),
    "a field of the wrong type": (
        "# nodes\n\nkind: Node\nmetadata: {name: a}\nspec: {taints: x}\n",
        "dump, line 3: Node a: Expected `array`, got `str` - at `$.spec.taints`",
    ),
    "a bad quantity": (
        f'{{"kind": "List", "items": [\n{json.dumps(b.pod("p"))},\n{json.dumps(b.pod("q", memory="4GB"))}]}}',
        "dump, line 3: Pod default/q: spec.containers[0].resources.requests.memory: '4GB' is not a quantity",
    ),
    "a YAML key twice": ("kind: Node\nmetadata:\n  name: a\n  name: b\n", "line 4: the key 'name' is given twice"),
    "YAML lists joined with no marker": (YAML + YAML, "the key 'apiVersion' is given twice"),
    "a JSON key twice": (
        NODE + '\n{"kind": "Pod", "x": {"a:": "\\"",\n"a\\u003a": 1}}',
        "dump, line 3: the key 'a:' is given twice",
    ),
    "items twice": (f'{{"items": [],\n"items": [{NODE}]}}', "dump, line 2: the key 'items' is given twice"),
    "an unknown alias": ("kind: *node\n", "dump, line 1: the alias *node has no finished anchor"),
    "an alias to itself": ("a: &a [*a]\n", "the alias *a has no finished anchor"),
    "a tag": ("kind: !env KIND\n", "the tag !env is not supported"),
    "deep YAML": ("a:\n  " + "[" * 100_000, "dump, line 2: is nested more than 200 levels deep"),
    "deep JSON": ('{"a":\n' + "[" * 100_000, "dump, line 2: is nested more than 200 levels deep"),
    "a deep job": ('{"kind": "Job", "spec": ' + "[" * 300 + "]" * 300 + "}", "is nested more than 200 levels deep"),
    "deep aliases": (DEEP_ALIASES, "is nested more than 200 levels deep"),
    "a billion laughs": (LAUGHS, "aliases expand the file more than 100 times"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_the_file_the_place_and_the_cause(tmp_path, case):
    content, message = REFUSALS[case]
    with pytest.raises(InputError) as refusal:
        read(path := save(tmp_path / "dump", content))
    assert str(refusal.value).startswith(str(path))
    assert message in str(refusal.value)


@pytest.mark.parametrize("saved", [JSON, YAML], ids=["json", "yaml"])
def test_a_list_is_refused_wherever_it_is_cut(tmp_path, saved):
    for length in range(0, saved.rindex("List") + 3, 37):
        with pytest.raises(InputError):
            read(save(tmp_path / "dump", saved[:length]))


@pytest.mark.parametrize("key", ["items", "parallelism", "hard"])
def test_a_large_json_file_is_checked_for_a_repeated_key_outside_pods_and_nodes(tmp_path, monkeypatch, key):
    monkeypatch.setattr(json_parser, "LARGE", 10)
    with pytest.raises(InputError, match=rf"dump, line \d+: the key '{key}' is given twice"):
        read(save(tmp_path / "dump", JSON.replace(f'"{key}":', f'"{key}": null, "{key}":')))


def test_nesting_near_pythons_own_limit_is_read_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_parser, "LARGE", 10)
    for depth in range(sys.getrecursionlimit() - 120, sys.getrecursionlimit()):
        deep = f'{{"kind": "Pod", "metadata": {{"name": "p"}}, "x": {"[" * depth}{"]" * depth}}}'
        try:
            assert read(save(tmp_path / "dump", NODE + deep)).pod("default", "p")
        except InputError as error:
            assert "is nested more than 200 levels deep" in str(error)


def test_a_missing_file_and_an_empty_folder(tmp_path):
    with pytest.raises(InputError, match="absent: cannot be read: No such file"):
        read(tmp_path / "absent")
    with pytest.raises(InputError, match="the folder holds no JSON or YAML file"):
        read(tmp_path)


def test_a_damaged_file_in_a_folder_is_named(tmp_path):
    save(tmp_path / "nodes.json", JSON)
    save(tmp_path / "ml/pods.json", "")
    with pytest.raises(InputError, match=r"pods\.json: is empty"):
        read(tmp_path)


def test_a_file_over_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "dump").open("wb") as sparse:
        sparse.truncate(read_write.MAX_SNAPSHOT_BYTES + 1)
    with pytest.raises(InputError, match="is larger than the limit of 4,096 MiB"):
        read(tmp_path / "dump")


def test_the_size_limit_binds_what_gzip_expands_to(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_SNAPSHOT_BYTES", read_write.MIB)
    with pytest.raises(InputError, match="is larger than the limit of 1 MiB"):
        read(save(tmp_path / "dump", gzip.compress(b" " * 2 * read_write.MIB)))


def test_a_gzip_bomb_is_refused(tmp_path):
    with pytest.raises(InputError, match="expands more than 500 times"):
        read(save(tmp_path / "dump", gzip.compress(b" " * read_write.MIB) * 100))


def test_text_is_read_whatever_its_encoding_and_line_ends(tmp_path):
    assert read_text(save(tmp_path / "a", gzip.compress("é\r\nb\rc\n".encode("utf-16")))) == "é\nb\nc\n"
    with pytest.raises(InputError, match="a, line 2: is not valid UTF-8: save the file as UTF-8"):
        read_text(save(tmp_path / "a", b"a\n\xe9 b"))


@pytest.mark.parametrize("saved", ["a: [1.10, yes, ~]\n---\n", '{"a": [1.10, true, null]}', "{a: [1.10, On, null]}"])
def test_a_document_has_its_values_and_their_text_as_typed(tmp_path, saved):
    path = save(tmp_path / "config", saved)
    assert [(type(value), value) for value in builtin(load_document(path))["a"]] == [
        (float, 1.1),
        (bool, True),
        (type(None), None),
    ]
    assert str(load_document(path)["a"][0]) == "1.10"


def test_a_document_may_be_missing_but_not_one_of_two(tmp_path):
    assert load_document(save(tmp_path / "config", "# all defaults\n")) is None
    with pytest.raises(InputError, match="config, line 3: a second document begins"):
        load_document(save(tmp_path / "config", "a: 1\n---\nb: 2\n"))
    with pytest.raises(InputError, match="config, line 2: the key 'a' is given twice"):
        load_document(save(tmp_path / "config", '{"a": 1,\n"a": 2}'))
