import json

import pytest
import yaml
from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.explain.explanation import explain
from autoscaler.explain.naming import names_a_pod
from autoscaler.explain.pod import explain_pod
from autoscaler.model.errors import InputError
from autoscaler.model.settings import Settings
from autoscaler.reports.console import to_text
from autoscaler.reports.explain import explanation_table, pod_table
from tests.fit.manifests import cluster_of, mounts, zoned
from tests.support import dra, storage
from tests.support.builders import job, node, pod, workers

BERT, PAUSED = job("bert", 2, max=2, gpu=1), job("vit", 2, max=4, gpu=1, annotations={"autoscale/paused": "true"})
BERT_PODS = workers(BERT, ["b1", "b1"])
FULL = [
    *zoned("a1 b1 b2", gpu=2),
    *(BERT, *BERT_PODS, PAUSED, *workers(PAUSED, ["b2", "b2"]), pod("web", "a1", gpu=2)),
    *(storage.storage_class(zones="b"), storage.claim("home", namespace="nb")),
]
NOTEBOOK = pod("nb-1", gpu=1, namespace="nb", **mounts("home"))


def ask(name, *others, unread=()):
    return explain_pod(cluster_of(FULL, *others, unread=unread), Settings(), 2e9, name)


def test_it_names_the_shrink_and_who_holds_room_on_the_nodes_that_the_pod_could_use():
    answer = ask("pod/nb-1", NOTEBOOK)
    assert (answer.state, answer.reason) == ("waiting", "make-room")
    assert [(loss.name, loss.after) for loss in answer.shrinks] == [("default/bert", 1)]
    assert [(h.name, h.reason) for h in answer.holders] == [("default/bert", "make-room"), ("default/vit", "paused")]
    assert answer.nodes.shrinking_would_not_help.reasons == {"didn't find available persistent volumes to bind": 1}


def test_it_names_who_holds_devices_from_dra():
    holder = pod("holder", "a1", **dra.claims("t"))
    devices = [dra.device_class(), dra.resource_slice("a1", dra.gpus(1)), dra.claim_template("t")]
    answer = ask("pod/next", devices, holder, dra.claim_of(holder, ["gpu-0"]), pod("next", **dra.claims("t")))
    assert answer.reason == "no-node-fits"
    assert [(h.name, *h.requests.values()) for h in answer.holders] == [("default/holder", 1)]


def test_a_pod_for_which_nobody_can_shrink():
    answer = ask("pod/default/big", pod("big", gpu=2))
    assert (answer.reason, answer.shrinks, answer.nodes.fit) == ("no-node-fits", [], 0)
    assert [holder.reason for holder in answer.holders] == ["above-min", "paused", "not-opted-in"]


def test_pods_of_one_owner_each_get_their_own_reason():
    owner = job("other", namespace="nb")
    pods = [pod(name, gpu=1, namespace="nb", owner=owner, **mounts(name)) for name in ("home", "lost")]
    assert [ask(f"pod/{name}", pods).reason for name in ("home", "lost")] == ["make-room", "volume"]


def test_a_gated_pod_has_nobody_in_its_way():
    answer = ask("pod/held", pod("held", gpu=1, schedulingGates=[{"name": "example.com/hold"}]))
    assert (answer.reason, answer.holders, answer.nodes) == ("gated", [], None)


def test_a_running_worker_is_told_whether_it_goes():
    first, last = (ask(f"pod/{worker['metadata']['name']}", NOTEBOOK) for worker in BERT_PODS)
    assert (first.state, first.node, first.job.name, first.reason) == ("running", "b1", "bert", None)
    assert last.reason == "make-room"
    assert "goes from 2 to 1 worker (2 → 1 GPUs): make-room" in to_text(pod_table(last))


def test_a_waiting_worker_has_its_job():
    train = job("train", 1, max=2, gpu=1)
    (worker,) = workers(train, [None])
    answer = ask(f"pod/{worker['metadata']['name']}", train, worker)
    assert (answer.job.name, answer.reason) == ("train", "make-room")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pod/web", "could be 2 pods"),
        ("pod/nb-2", "did you mean pod/nb/nb-1"),
        ("pod/", "write it as"),
        ("pod/a/b/c", "write it as"),
    ],
)
def test_a_name_that_fits_no_one_pod(name, message):
    with pytest.raises(InputError, match=message):
        ask(name, NOTEBOOK, pod("web", namespace="nb"))


def test_a_job_in_a_namespace_called_pod_is_still_a_job():
    cluster = cluster_of(job("bert", namespace="pod"))
    assert [names_a_pod(cluster, name) for name in ("pod/bert", "pod/nb-1", "pod")] == [False, True, False]


def test_the_command_in_each_format(tmp_path):
    (path := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": [*FULL, NOTEBOOK]}))
    table, as_json, as_yaml = (
        CliRunner().invoke(main, ["explain", "pod/nb/nb-1", "--snapshot", str(path), "-o", form]).stdout
        for form in ("table", "json", "yaml")
    )
    assert "Pod nb/nb-1 waits for a node." in table
    assert "default/bert gives way" in table
    assert json.loads(as_json) == yaml.safe_load(as_yaml)
    assert json.loads(as_json)["waiting"][0]["placements"] == {"b1": 1}


def test_gpus_stand_beside_the_workers_that_a_job_gives_up():
    rich = job("rich", 4, 1, 4, gpu=2)
    cluster = cluster_of(node("n", cpu=64, gpu=8), rich, workers(rich, ["n"] * 4), pod("nb", gpu=2))
    lost = "default/rich (4 → 3 workers, 8 → 6 GPUs)"
    assert f"Shrinks     {lost}" in to_text(pod_table(explain_pod(cluster, Settings(), 2e9, "pod/nb")))
    cluster = cluster_of(node("n", cpu=64, gpu=8), rich, workers(rich, ["n"] * 4), job("new", 1, 1, 1, gpu=2))
    assert f"Takes from  {lost}" in to_text(explanation_table(explain(cluster, Settings(), 2e9, "new")))
