import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from autoscaler.model.settings import Settings
from autoscaler.sources.decode import Decoder
from tests.control.running import events, given, size, unbound
from tests.support import dra, storage
from tests.support.builders import job, node, pod
from tests.support.controlplane.provisioner import Provisioner
from tests.workloads.samples import CUSTOM_KIND, SETTINGS

CHART = Path(__file__).parents[2] / "charts/autoscale"


@pytest.fixture
def render(binary, tmp_path):
    def template(**values):
        (path := tmp_path / "values.json").write_text(json.dumps(values))
        command = [binary("helm"), "template", "autoscale", CHART, "--namespace=ops", "--values", path]
        return subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, check=True).stdout

    return template


def only(kind, rendered):
    (manifest,) = (manifest for manifest in yaml.safe_load_all(rendered) if manifest["kind"] == kind)
    return manifest


def rights(rendered):
    return {
        (role["metadata"].get("namespace", ""), verb, group, resource)
        for role in yaml.safe_load_all(rendered)
        for rule in role.get("rules", ())
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def to_read(settings):
    return {("", verb, r.group, r.plural) for r in Decoder(settings).resources for verb in ("list", "watch")}


def to_write(settings, namespace):
    return {
        *((namespace, "patch", r.group, r.plural) for r in Decoder(settings).catalog.resizable),
        (namespace, "create", "", "events"),
        (namespace, "get", "", "pods/log"),
        (namespace, "patch", "", "pods"),
        (namespace, "patch", "batch", "jobs/status"),
        *(("ops", verb, "coordination.k8s.io", "leases") for verb in ("create", "get", "update")),
    }


def test_without_apply_it_may_read_just_the_catalog_and_write_nothing(render):
    assert rights(render()) == to_read(Settings())


def test_with_apply_it_may_patch_just_the_resizable_kinds_and_pods(render):
    assert rights(render(apply=True)) == to_read(Settings()) | to_write(Settings(), "")


def test_the_rights_follow_a_users_kinds_and_namespaces(render):
    config = yaml.safe_load(CUSTOM_KIND.read_text()) | {"namespaces": ["ml"]}
    assert rights(render(apply=True, config=config)) == to_read(SETTINGS) | to_write(SETTINGS, "ml")


def test_the_image_has_the_version_of_the_chart(render):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    (container,) = only("Deployment", render())["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"autoscale:{chart['appVersion']}"


def test_every_distribution_has_the_version_of_the_chart():
    chart, root = yaml.safe_load((CHART / "Chart.yaml").read_text()), CHART.parents[1]
    version = tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert version == chart["version"] == chart["appVersion"]
    assert f'__version__ = "{version}"' in (root / "train/autoscale_train/__init__.py").read_text()


def test_it_runs_in_a_priority_class_that_preempts_only_once_it_applies(render):
    classes = {}
    for apply in (False, True):
        rendered = render(apply=apply)
        name = only("Deployment", rendered)["spec"]["template"]["spec"]["priorityClassName"]
        assert only("PriorityClass", rendered)["metadata"]["name"] == name
        classes[name] = only("PriorityClass", rendered).get("preemptionPolicy")
    assert list(classes.values()) == ["Never", None], "the policy cannot be changed, so each needs its own name"
    own = render(priorityClassName="mine")
    assert only("Deployment", own)["spec"]["template"]["spec"]["priorityClassName"] == "mine"
    assert "kind: PriorityClass" not in own


def test_a_secret_can_be_mounted_for_prometheus(render):
    volume, mount = {"name": "token", "secret": {"secretName": "t"}}, {"name": "token", "mountPath": "/token"}
    spec = only("Deployment", render(extraVolumes=[volume], extraVolumeMounts=[mount]))["spec"]["template"]["spec"]
    assert (spec["volumes"][-1], spec["containers"][0]["volumeMounts"][-1]) == (volume, mount)


def test_a_misspelt_value_is_refused(render):
    with pytest.raises(subprocess.CalledProcessError):
        render(aply=True)


def test_watch_works_with_the_charts_arguments_and_service_account(live, render, spawn, tmp_path):
    given(live, node("a", gpu=4, labels={"pool": "gpu"}), job("bert", 1, max=8, gpu=1, namespace="ml"))
    restricted = {"name": "ops", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    live.create({"apiVersion": "v1", "kind": "Namespace", "metadata": restricted})
    rendered = render(apply=True, config={"namespaces": ["ml"]})
    live.kubectl("apply", "--filename=-", input=rendered)
    (own,) = live.wait_until(lambda: live.list("Pod", "ops"), "its pod to pass the restricted standard")
    (container,) = own["spec"]["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]

    (config := tmp_path / "config.yaml").write_text(only("ConfigMap", rendered)["data"]["config.yaml"])
    account = live.kubeconfig_for(service_account=f"ops/{own['spec']['serviceAccountName']}")
    watch = spawn(account, *container["args"], f"--config={config}", "--listen=127.0.0.1:0")
    watch.until_logged("Leading")
    live.wait_until(lambda: size(live, "bert", "ml") == 4, "the growth")
    live.settle()
    assert spawn(live.kubeconfig, "pause", "--for=1h").wait() == 0
    live.wait_until(lambda: 'autoscale_paused{namespace="",resizes="all"} 1' in watch.get("/metrics")[1], "the pause")
    live.create(pod("urgent", gpu=1, namespace="ml"))
    live.wait_until(lambda: ("urgent", "JobsPaused") in [event[:2] for event in events(live)], "the pod to be told")
    assert size(live, "bert", "ml") == 4
    assert spawn(live.kubeconfig, "resume").wait() == 0
    live.wait_until(lambda: len(events(live)) == 3, "the shrink")
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert watch.get(container[probe]["httpGet"]["path"])[0] == 200
    watch.terminate()
    watch.until_logged("Released the lease")
    assert size(live, "bert", "ml") == 3
    assert [request for request in live.audit.requests(account.user) if request.status == 403] == []


def test_the_charts_service_account_suffices_for_devices_and_volumes(live, render, run):
    bert = job("bert", max=8, **dra.claims("t"), **storage.ephemeral())
    live.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ops"}})
    live.kubectl("apply", "--filename=-", input=render(apply=True, replicas=0))
    devices = dra.device_class(), dra.resource_slice("a", dra.gpus(3)), dra.claim_template("t")
    account = live.kubeconfig_for(service_account="ops/autoscale")
    with Provisioner(live):
        given(live, node("a", labels={storage.ZONE: "a"}), *devices, storage.storage_class(), bert)
        run(account).until(lambda: size(live, "bert") == 3 and not unbound(live), "the growth")
    assert [request for request in live.audit.requests(account.user) if request.status == 403] == []


def test_the_recording_is_on_a_volume_that_the_pod_may_write_and_needs_no_right(render):
    rendered = render(recording={"enabled": True})
    spec = only("Deployment", rendered)["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    assert f"--record={container['volumeMounts'][-1]['mountPath']}/recording.db" in container["args"]
    claim = only("PersistentVolumeClaim", rendered)["metadata"]["name"]
    assert spec["volumes"][-1]["persistentVolumeClaim"] == {"claimName": claim}
    assert spec["securityContext"]["fsGroup"] == spec["securityContext"]["runAsGroup"]
    assert rights(rendered) == rights(render(recording=None, reader=None))
    assert "kind: PersistentVolumeClaim" not in render(recording={"enabled": True, "existingClaim": "mine"})
    with pytest.raises(subprocess.CalledProcessError):
        render(recording={"enabled": True}, replicas=2)


@pytest.mark.parametrize(("apply", "count"), [(True, 2), (False, 1)])
def test_the_alerts_and_the_dashboard_are_the_files_that_are_tested(render, apply, count):
    manifests = list(yaml.safe_load_all(render(apply=apply, metrics={"alerts": True, "dashboard": True})))
    (rules,) = (manifest["spec"] for manifest in manifests if manifest["kind"] == "PrometheusRule")
    assert rules["groups"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][:count]
    (board,) = (m["data"] for m in manifests if "grafana_dashboard" in m["metadata"]["labels"])
    assert json.loads(board["autoscale.json"]) == json.loads((CHART / "files/dashboard.json").read_text())


def test_a_reader_can_explain_and_see_history_and_can_write_nothing(live, render, spawn):
    given(live, node("a", gpu=4), job("bert", 1, max=8, gpu=1))
    live.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ops"}})
    user = live.kubeconfig_for()
    reader = {"enabled": True, "subjects": [{"kind": "User", "name": user.user}]}
    rendered = render(reader=reader, recording={"enabled": True}, metrics={"dashboard": True}, replicas=0)
    assert {verb for _, verb, _, _ in rights(rendered)} == {"get", "list", "watch"}
    live.kubectl("apply", "--filename=-", input=rendered)
    for command in ("explain", "history"):
        process = spawn(user, command, "default/bert")
        assert process.wait() == 0, process.log
    assert [request for request in live.audit.requests(user.user) if request.status == 403] == []


def test_helm_upgrade_rolls_the_pod_to_the_new_image(live, tmp_path):
    earlier = shutil.copytree(CHART, tmp_path / "earlier")
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    (earlier / "Chart.yaml").write_text(yaml.safe_dump(chart | {"version": "0.1.0", "appVersion": "0.1.0"}))
    live.create(node("a"))
    for folder, version in ((earlier, "0.1.0"), (CHART, chart["appVersion"])):
        live.helm(
            "upgrade", "--install", "autoscale", folder, "--namespace=ops", "--create-namespace", "--set=apply=true"
        )
        live.wait_until(
            lambda version=version: (
                {pod["spec"]["containers"][0]["image"] for pod in live.list("Pod", "ops")} == {f"autoscale:{version}"}
            ),
            f"the pods of {version}",
        )
