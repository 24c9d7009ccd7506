"""What is kept of an object, launchers included, and what becomes of one that is malformed."""

import json
import random

import msgspec
import pytest

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import KindSpec
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import collect
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.patch import resize_patch
from tests.workloads.samples import (
    DEPLOYMENT,
    INDEXED,
    OWN_STORE,
    PADDLE,
    PYTORCH,
    SAMPLES,
    SETTINGS,
    TF,
    TRAIN,
    changed,
    launched,
    only_job,
)

CONTAINER = "spec.template.spec.containers.0"
NONSENSE = [None, True, -1, 1.5, "", "text", [], [None], [[]], [{}], {}, {"a": {"b": 1}}, 2**40]


def body_of(manifest):
    (workload,) = collect([manifest], SETTINGS).workloads.values()
    return workload.body


def short(command, args=(), **env):
    variables = [{"name": k} | ({"valueFrom": {}} if v is None else {"value": v}) for k, v in env.items()]
    manifest = changed(
        INDEXED, {f"{CONTAINER}.command": command, f"{CONTAINER}.args": list(args), f"{CONTAINER}.env": variables}
    )
    body = body_of(manifest)
    assert body_of(body) == body
    return " ".join(body["spec"]["template"]["spec"]["containers"][0].get("command", ()))


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        ("python train.py --nnodes=2:4", ""),
        ("python not_torchrun.py", ""),
        ("/opt/bin/torchrun --nnodes 2:4 --max_restarts 3 t.py", "torchrun --nnodes=2:4 --max-restarts=3"),
        ("python -m torch.distributed.run --nnodes='2:4' -m pkg --max-restarts=9", "torchrun --nnodes=2:4"),
        ("torchrun --standalone t.py --nnodes=8", "torchrun --standalone"),
        ("cd /x && exec torchrun \\\n  --nproc-per-node $(nproc --all) \\\n --nnodes=1:2 t", "torchrun --nnodes=1:2"),
        ("# torchrun --nnodes=9\nwhich torchrun\ntorchrun --nnodes=1:2 t.py", "torchrun --nnodes=1:2"),
        ("N=2:4; torchrun --nnodes=$N --max-restarts=${R:-5} t.py", "torchrun --nnodes=2:4 --max-restarts=5"),
        ("N=2; test -f x && N=4; torchrun --nnodes=$N t.py", "torchrun --nnodes=?"),
        ("torchrun $FLAGS --nnodes=1:2 t.py", "torchrun --nnodes=1:2 --max-restarts=? --rdzv-backend=?"),
        ("torchrun --rdzv-endpoint=w-0.w.ml.svc:29400 t.py", "torchrun --rdzv-endpoint=w-0"),
        (f"export {OWN_STORE}; ./run.sh", OWN_STORE),
        ("horovodrun --min-num-proc 2 --slots 4 -H secret t", "horovodrun --min-np=2 --slots-per-host=4 --hosts"),
    ],
)
def test_a_launcher_is_read_out_of_a_script(script, kept):
    assert short(["bash", "-c", script]) == kept


def test_flags_may_come_from_arguments_and_variables():
    assert short(["torchrun"], ["--nnodes", "$(MIN):$(MAX)", "t.py"], MIN="2", MAX="8") == "torchrun --nnodes=2:8"
    assert short(["torchrun", "--nnodes=$(N)", "t.py"], N=None) == "torchrun --nnodes=?"
    assert short(["./run"], PET_NNODES="1:4", PET_MAX_RESTARTS="9") == "torchrun --pet-nnodes=1:4 --pet-max-restarts=9"
    assert short(["torchrun", "--nnodes=2:3", "t.py"], PET_NNODES="1:4") == "torchrun --nnodes=2:3"
    assert short(["torchrun", "t.py"], TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1") == f"{OWN_STORE} torchrun"


@pytest.mark.parametrize("name", SAMPLES)
def test_what_is_kept_gives_the_same_job_again(name):
    objects = SAMPLES[name].objects()
    kept = [m if m["kind"] == "Pod" else json.loads(json.dumps(body_of(m))) for m in objects]
    assert body_of(kept[0]) == kept[0]
    assert only_job(*kept) == only_job(*objects)


def test_nothing_secret_is_kept():
    manifest = changed(
        launched(INDEXED, "TOKEN=secret torchrun --nnodes=$SECRET --rdzv-id=secret secret.py --key secret"),
        {
            f"{CONTAINER}.image": "secret",
            f"{CONTAINER}.env": [{"name": "SECRET", "value": "secret"}],
            "metadata.annotations.last-applied": "secret",
            "spec.template.metadata.annotations": {"note": "secret"},
            "spec.managedBy": {"secret": "secret"},
            "status.conditions": [{"type": "Failed", "status": "True", "message": "secret"}],
        },
    )
    assert "secret" not in json.dumps(body_of(manifest)).lower()


@pytest.mark.parametrize(
    ("manifest", "status"),
    [
        (INDEXED, lambda n: {"active": n, "ready": n, "uncountedTerminatedPods": {"failed": [str(n)]}}),
        (DEPLOYMENT, lambda n: {"replicas": n, "updatedReplicas": n, "conditions": [{"lastUpdateTime": str(n)}]}),
        (PYTORCH, lambda n: {"replicaStatuses": {"Worker": {"active": n}}, "lastReconcileTime": str(n)}),
    ],
)
def test_a_busy_status_changes_nothing(manifest, status):
    one, two = (changed(manifest, {"status": status(n), "metadata.resourceVersion": str(n)}) for n in (1, 2))
    assert body_of(one) == body_of(two)


def test_a_bad_template_of_a_built_in_kind_is_an_error_that_names_the_field():
    with pytest.raises(InputError, match=r"Job default/w: spec\.template\.spec\.containers.*cpu: 'lots'"):
        body_of(changed(INDEXED, {f"{CONTAINER}.resources.requests.cpu": "lots"}))
    with pytest.raises(InputError, match=r"spec\.template is not a pod template.*spec\.nodeSelector"):
        body_of(changed(INDEXED, {"spec.template.spec.nodeSelector": ["a"]}))


def test_a_key_with_nothing_after_it_counts_as_absent():
    manifest = changed(INDEXED, {"metadata.namespace": None})
    manifest["spec"]["template"]["spec"]["nodeSelector"] = manifest["spec"]["suspend"] = manifest["status"] = None
    assert only_job(manifest) == only_job(INDEXED)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_no_malformed_object_makes_a_traceback():
    """Nonsense in place of each field that is read, and in those that the samples lack."""
    random_ = random.Random(0)
    catalog = Catalog(SETTINGS.kinds)
    planned = 0
    for objects in [*(sample.objects() for sample in SAMPLES.values()), [PADDLE], [TRAIN]]:
        group, rest = objects[0]["apiVersion"].split("/")[0], collect(objects[1:], SETTINGS)
        kind = catalog.kind(group, objects[0]["kind"])
        extras = [*kind.reads, *kind.spec.finished, *kind.spec.suspended, kind.spec.succeeded]
        extras += [f"metadata.{field}" for field in ("uid", "labels", "ownerReferences", "managedFields")]
        for _ in range(250):
            manifest = changed(objects[0], {})
            if random_.random() < 0.5 and (path := random_.choice(extras)):
                parts = kind.spec.parts
                entry = "Worker" if parts.endswith("ReplicaSpecs") else "1"
                path = path.replace(f"{parts}.*", f"{parts}.{entry}") if parts else path
                manifest = changed(manifest, {path.replace("*", "worker"): random_.choice(NONSENSE[1:])})
            else:
                holder, key = random_.choice(list(places(manifest)))
                holder[key] = random_.choice(NONSENSE)
            try:
                workload = catalog.decode(kind.resource, manifest)
            except ValueError as error:
                assert "metadata.name" in str(error) or (kind.validated and "spec.template" in str(error))
                continue
            assert catalog.decode(kind.resource, workload.body).body == workload.body
            rest.add(workload)
            for job in find_jobs(rest, SETTINGS)[0]:
                if not job.skip:
                    planned += 1
                    assert len(job.replicas) == job.size
                    assert resize_patch(rest, SETTINGS, [(job.key, job.minimum, ())], 0, {}).body
            rest.remove(workload)
    assert planned > 500


def test_the_other_writer_is_named_from_managed_fields_or_tracking_marks():
    def writer(manifest, changes):
        cluster = collect([body_of(changed(manifest, changes))], SETTINGS)
        return find_jobs(cluster, SETTINGS)[0][0].size_writer or None

    def managers(**fields):
        return {"metadata.managedFields": [{"manager": k, "fieldsV1": {"f:spec": v}} for k, v in fields.items()]}

    size = {"f:tfReplicaSpecs": {".": {}, "f:Worker": {"f:replicas": {}}}}
    assert writer(TF, managers(helm=size, kubectl={"f:runPolicy": {}})) == "helm"
    assert writer(TF, managers(autoscale=size)) is None
    assert writer(SAMPLES["volcano-job"].manifest, managers(helm={"f:tasks": {}})) == "helm"
    assert writer(DEPLOYMENT, {"metadata labels kustomize.toolkit.fluxcd.io/name": "apps"}) == "Flux"
    assert writer(DEPLOYMENT, {"metadata annotations argocd.argoproj.io/tracking-id": "x"}) == "Argo CD"


OWN_KIND = {
    "api_version": "example.com/v1",
    "kind": "Pool",
    "plural": "pools",
    "replicas": "spec.groups.*.count",
    "template": "spec.groups.*.template",
    "part_name": "spec.groups.*.name",
    "pod_labels": {"pool": "{name}-{part}"},
}


def test_a_kind_of_ones_own_may_have_several_parts():
    settings = Settings(kinds=(msgspec.convert(OWN_KIND, KindSpec),))
    groups = [{"name": name, "count": 2, "template": INDEXED["spec"]["template"]} for name in "ab"]
    pool = changed(INDEXED, {"apiVersion": "example.com/v1", "kind": "Pool", "spec": {"groups": groups}})
    cluster = collect([pool], settings)
    _, second = find_jobs(cluster, settings)[0]
    assert second.templates[0].metadata.labels == {"pool": "w-b"}
    patch = resize_patch(cluster, settings, [(second.key, 3, ())], 0, {})
    assert patch.path == "/apis/example.com/v1/namespaces/default/pools/w"
    assert {"op": "add", "path": "/spec/groups/1/count", "value": 3} in json.loads(patch.body)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"api_version": "v1"}, "api_version"),
        ({"plural": "../pods"}, "plural"),
        ({"replicas": "status.count"}, "under spec"),
        ({"replicas": "spec.groups[0].count"}, "not a path"),
        ({"template": "spec.other.*.template"}, "only where"),
        ({"pod_labels": {"pool": "{nmae}"}}, "may use only"),
        ({"pod_labels": {"pool": "{part}"}}, "so that its pods are found"),
        ({"pod_labels": {"pool": "{name}"}}, "needs {part}"),
        ({"fixed_parts": [{"pod_labels": {}}]}, "cannot be found"),
        ({"removal_order": "newest"}, "removal_order"),
        ({"size": "spec.size"}, "unknown field"),
    ],
)
def test_a_bad_description_of_a_kind_is_refused(changes, words):
    with pytest.raises(msgspec.ValidationError, match=words):
        msgspec.convert(OWN_KIND | changes, KindSpec)
