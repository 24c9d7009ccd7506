"""Logins and proxies, against servers on loopback."""

import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from autoscaler.model.errors import ClusterError, InputError
from autoscaler.sources.kube.client import connect
from tests.sources.kube.test_kubeconfig import UNUSED, kubeconfig_of, list_nodes, plugin
from tests.support.proxy import write_kubeconfig

LOGIN = "me:p%40ss"
BASIC = "Basic " + base64.b64encode(b"me:p@ss").decode()


class Handler(BaseHTTPRequestHandler):
    """An API server with no nodes, and a proxy that answers in its place."""

    def handle(self):
        if self.connection.recv(1, socket.MSG_PEEK) == b"\5":
            self.socks()
        super().handle()

    def socks(self):
        def field():
            return self.rfile.read(self.rfile.read(1)[0])

        self.rfile.read(1), field()
        self.wfile.write(b"\5\2")
        self.rfile.read(1)
        login = field(), field()
        self.wfile.write(b"\1\0")
        self.rfile.read(4)
        self.server.socks = (*login, field())
        self.rfile.read(2)
        self.wfile.write(b"\5\0\0\1" + bytes(6))

    def do_GET(self):
        self.server.seen.append(self)
        self.send_response(200 if self.command == "GET" else 407)
        self.end_headers()
        self.wfile.write(b'{"metadata": {}, "items": []}')

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(server, tmp_path):
    def ask(user, url=f"http://{server.address}", **cluster):
        assert list_nodes(connect(write_kubeconfig(tmp_path / "config", url, user, **cluster), None)) == []
        return server.seen[-1].headers

    return ask


def oidc(server, token):
    config = {"id-token": token, "refresh-token": "r", "client-id": "c", "client-secret": "s"}
    return {"auth-provider": {"name": "oidc", "config": config | {"idp-issuer-url": f"http://{server.address}"}}}


def jwt(expires):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': expires}).encode()).decode().rstrip('=')}.c2ln"


def test_an_oidc_token_is_used_while_it_lasts(server, ask):
    assert ask(oidc(server, jwt(2**33)))["Authorization"] == f"Bearer {jwt(2**33)}"


@pytest.mark.parametrize("token", [jwt(1), None, "not a token"])
def test_an_oidc_token_is_never_renewed(server, ask, token):
    with pytest.raises(ClusterError, match="Run any kubectl command"):
        ask(oidc(server, token))
    assert server.seen == []


def test_a_socks_proxy_gets_the_login_and_resolves_the_name(server, ask):
    headers = ask({}, "http://cluster.invalid", **{"proxy-url": f"socks5://{LOGIN}@{server.address}"})
    assert server.socks == (b"me", b"p@ss", b"cluster.invalid")
    assert "Proxy-Authorization" not in headers


def test_proxy_url_comes_before_no_proxy(server, ask, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    headers = ask({}, **{"proxy-url": f"http://{LOGIN}@{server.address}"})
    assert server.seen[0].path.startswith("http://")
    assert headers["Proxy-Authorization"] == BASIC


def test_a_proxy_of_the_environment_gets_its_login_and_its_refusal_is_named(server, ask, monkeypatch):
    monkeypatch.setenv("https_proxy", f"{LOGIN}@{server.address}")
    with pytest.raises(ClusterError, match=r"through its proxy: .*407") as caught:
        ask({}, UNUSED)
    assert server.seen[0].headers["Proxy-Authorization"] == BASIC
    assert LOGIN not in str(caught.value)


def test_a_socks_proxy_that_is_down_is_an_error_with_its_cause(ask):
    with socket.socket() as closed, pytest.raises(ClusterError, match=r"cannot reach .*refused"):
        closed.bind(("127.0.0.1", 0))
        ask({}, **{"proxy-url": f"socks5://127.0.0.1:{closed.getsockname()[1]}"})


def test_extras_are_impersonated(ask):
    headers = ask({"as": "intern", "as-user-extra": {"example.com/team": ["a", "b"]}})
    assert headers.get_all("Impersonate-Extra-example.com%2Fteam") == ["a", "b"]


def test_a_plugin_is_given_the_content_of_the_certificate_authority(ask, tmp_path):
    (tmp_path / "ca.pem").write_text("PEM")
    user = plugin(
        "import json, os; cluster = json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec']['cluster'];"
        "print(json.dumps({'status': {'token': cluster['certificate-authority-data']}}))"
    )
    user["exec"]["provideClusterInfo"] = True
    assert ask(user, **{"certificate-authority": "ca.pem"})["Authorization"] == "Bearer UEVN"


def test_a_plugin_is_not_run_beside_a_certificate(ask):
    user = plugin("raise SystemExit(1)") | {"client-certificate-data": "eA==", "client-key-data": "eA=="}
    assert "Authorization" not in ask(user)


def test_a_plugin_that_gives_a_token_has_its_certificate_read_too(live, tmp_path):
    status = {"token": live.kubeconfig.token, "clientCertificateData": "damaged", "clientKeyData": "damaged"}
    with pytest.raises(InputError, match="client certificate and key cannot be read"):
        connect(kubeconfig_of(live, tmp_path, plugin(f"print({json.dumps({'status': status})!r})")), None)


def test_a_deeply_nested_kubeconfig_is_bad_input(tmp_path):
    Path(path := tmp_path / "config").write_text("a: " + "[" * 2000 + "]" * 2000)
    with pytest.raises(InputError, match="nested too deeply"):
        connect(str(path), None)
