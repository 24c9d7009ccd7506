import pytest

from autoscaler.model.errors import InputError
from tests.explain.cases import explained, running
from tests.support.builders import deployment, job, node, statefulset
from tests.workloads.samples import RAY, VOLCANO, changed

BERTS = [job("bert", max=4, namespace="ml"), job("bert", max=4, namespace="nlp")]
TWO_KINDS = [job("w", max=4), statefulset("w", max=4)]
TWO_GROUPS = [job("w", max=4), VOLCANO]
TWO_PARTS = [changed(RAY, {"metadata annotations autoscale/parts": "cpu,gpu"})]


def key(manifests, name, **settings):
    return explained(node("n"), manifests, name=name, **settings).job.key


def refusal(manifests, name):
    with pytest.raises(InputError) as caught:
        key(manifests, name)
    return str(caught.value)


@pytest.mark.parametrize(
    ("manifests", "name", "choices"),
    [
        (BERTS, "bert", ["ml/bert", "nlp/bert"]),
        (TWO_KINDS, "default/w", ["job/default/w", "statefulset/default/w"]),
        (TWO_GROUPS, "job/w", ["job.batch.volcano.sh/default/w", "job.batch/default/w"]),
        (TWO_PARTS, "w", ["w:cpu", "w:gpu"]),
    ],
)
def test_an_ambiguous_name_lists_choices_that_each_pick_one_job(manifests, name, choices):
    assert refusal(manifests, name).split("\n  ") == [f"{name!r} could be 2 jobs; name one in full:", *choices]
    assert len({key(manifests, choice) for choice in choices}) == 2


def test_a_name_is_taken_as_kubectl_would_take_it():
    assert key(TWO_KINDS, "statefulsets/w").kind == "StatefulSet"
    assert key(BERTS, "bert", namespaces=("nlp",)).namespace == "nlp"


def test_a_job_that_opted_in_comes_before_its_namesakes():
    manifests = [deployment("w"), job("w", max=4)]
    assert [key(manifests, name).kind for name in ("w", "deployment/w")] == ["Job", "Deployment"]


@pytest.mark.parametrize(
    ("manifests", "name", "end"),
    [
        (BERTS[:1], "brt", "; did you mean ml/bert?"),
        (BERTS[:1], "BERT", "; did you mean ml/bert?"),
        (BERTS[:1], "vision/bert", "; did you mean ml/bert?"),
        (BERTS, "berts", "; did you mean one of these?\n  ml/bert\n  nlp/bert"),
        (BERTS, "zzz", "; these have opted in:\n  ml/bert\n  nlp/bert"),
        ([job("llama-70b-finetune-run-3", max=2)], "llama", "did you mean default/llama-70b-finetune-run-3?"),
        ([job(f"j{i}", max=2) for i in range(25)], "zzz", "\n  and 5 more"),
        ([], "bert", "A snapshot must hold the workloads as well as their pods"),
        (TWO_PARTS, "w:tpu", "no managed part named 'tpu'; name one of:\n  w:cpu\n  w:gpu"),
    ],
)
def test_an_unknown_name_suggests_near_ones(manifests, name, end):
    assert refusal(manifests, name).endswith(end)


def test_a_pods_name_leads_to_its_job():
    manifests = running(["n"], 1, 4)
    name = manifests[1]["metadata"]["name"]
    assert refusal(manifests, name).endswith(f"(that is a pod: ask about pod/{name}); did you mean default/w?")


@pytest.mark.parametrize("name", ["", "/", "ml/", "a/b/c/d", "bert:", ":gpu"])
def test_a_malformed_name_is_refused(name):
    assert refusal(BERTS, name).endswith("write it as [KIND/][NAMESPACE/]NAME[:PART]")
