import json
import os
import sys

import pytest
from kubernetes.config import incluster_config

from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kube.objects import NODES
from autoscaler.sources.kube import kubeconfig
from autoscaler.sources.kube.client import connect
from tests.support.proxy import write_kubeconfig

UNUSED = "https://cluster.invalid"
"""For tests that make no request."""


def plugin(script):
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", script]}
    }


def kubeconfig_of(live, tmp_path, user):
    return write_kubeconfig(tmp_path / "config", live.url, user, **{"certificate-authority": str(live.ca_file)})


def list_nodes(api):
    return [item for page in api.pages(NODES) for item in page.items]


def test_no_kubeconfig_says_where_it_looked_and_what_to_try(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ClusterError, match=f"no kubeconfig at {tmp_path}/.kube/config.*--kubeconfig.*--demo"):
        connect(None, None)


def test_a_named_kubeconfig_that_is_missing_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "other", UNUSED, {}))
    with pytest.raises(InputError, match=r"no kubeconfig at .*typo"):
        connect(str(tmp_path / "typo"), None)


def test_of_several_files_the_first_sets_the_context_as_in_kubectl(tmp_path, monkeypatch):
    paths = [write_kubeconfig(tmp_path / name, f"https://{name}.invalid", {}) for name in ("staging", "production")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))
    assert connect(None, None).server == "https://staging.invalid"
    assert connect(None, "production").server == "https://production.invalid"
    with pytest.raises(InputError, match=r"no context 'prod'.*staging, production"):
        connect(None, "prod")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "- a list",
        "users: [{name: u, user: {token: s3cret}",
        "current-context: c\ncontexts: [{name: c, context: {cluster: x}}]\nusers: [{name: u, user: {token: s3cret}}]",
        "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {a: b}}]",
    ],
)
def test_a_broken_kubeconfig_is_bad_input_and_its_secrets_are_not_printed(tmp_path, text):
    (path := tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=f"kubeconfig {path}") as caught:
        connect(str(path), None)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("user", "message"),
    [
        (plugin("import sys; sys.exit('SSO session expired')"), "status 1: SSO session expired. Log in again"),
        (plugin("print('hello')"), "printed no credentials"),
        ({"exec": {"apiVersion": "v1", "command": "no-such-plugin", "installHint": "Get it."}}, "not be run.*Get it"),
    ],
)
def test_a_login_plugin_that_fails_is_named(tmp_path, user, message):
    with pytest.raises(ClusterError, match=f"login plugin.*{message}"):
        connect(write_kubeconfig(tmp_path / "config", UNUSED, user), None)


def test_a_plugin_is_run_again_when_the_server_refuses_its_token(live, tmp_path):
    answer = tmp_path / "answer"
    answer.write_text(json.dumps({"status": {"token": "expired"}}))
    api = connect(kubeconfig_of(live, tmp_path, plugin(f"print(open({str(answer)!r}).read())")), None)
    with pytest.raises(ClusterError, match="refused the login of context 'config'"):
        list_nodes(api)
    answer.write_text(json.dumps({"status": {"token": live.kubeconfig.token}}))
    assert list_nodes(api) == []


def test_a_token_past_its_stated_expiry_is_never_sent(live, tmp_path):
    answer = tmp_path / "answer"
    answer.write_text(json.dumps({"status": {"token": "old", "expirationTimestamp": "2020-01-01T00:00:00Z"}}))
    api = connect(kubeconfig_of(live, tmp_path, plugin(f"print(open({str(answer)!r}).read())")), None)
    answer.write_text(json.dumps({"status": {"token": live.kubeconfig.token}}))
    list_nodes(api)
    assert [request.status for request in live.audit.requests()] == [200]


def test_renewing_a_login_never_moves_to_another_cluster(live, tmp_path):
    api = connect(kubeconfig_of(live, tmp_path, {"token": "expired"}), None)
    write_kubeconfig(tmp_path / "config", UNUSED, {"token": "theirs"})
    with pytest.raises(ClusterError, match=f"now names {UNUSED}"):
        list_nodes(api)


def test_impersonation_is_honoured(live, tmp_path):
    api = connect(kubeconfig_of(live, tmp_path, {"token": live.kubeconfig.token, "as": "intern"}), None)
    with pytest.raises(ClusterError, match=r'no permission to list nodes \(User "intern"'):
        list_nodes(api)


def test_in_a_pod_the_service_account_is_used_and_its_token_may_rotate(live, tmp_path, monkeypatch):
    (token := tmp_path / "token").write_text("expired")
    (namespace := tmp_path / "namespace").write_text("ops")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(live.ca_file))
    monkeypatch.setattr(kubeconfig, "_POD_NAMESPACE", namespace)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(live.port))
    api = connect(None, None)
    token.write_text(live.kubeconfig.token)
    assert (api.server, api.namespace, list_nodes(api)) == (live.url, "ops", [])
