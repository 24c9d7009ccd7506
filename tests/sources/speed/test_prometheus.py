import json
import ssl
import subprocess
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.settings import PrometheusSettings, Settings
from autoscaler.sources.config.settings import with_setting
from autoscaler.sources.speed.prometheus import Prometheus
from tests.support.speed import serving


def vector(*series, **more):
    return json.dumps(
        {"status": "success", "data": {"result": [{"metric": m, "value": [1, v]} for m, v in series]}} | more
    )


def configured(**fields):
    return with_setting(Settings(), "speed", {"prometheus": {"query": "up", **fields}}, "speed").speed.prometheus


def test_it_sends_headers_and_the_latest_password(tmp_path):
    def answer(request):
        login = b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
        labels = {"namespace": request.headers["X-Scope-OrgID"], "pod": login}
        return 200, vector((labels, "2"), warnings=["PromQL info: metric might not be a counter"])

    password = tmp_path / "password"
    with serving(answer) as port:
        login = {"username": "ops", "password_file": str(password), "headers": {"X-Scope-OrgID": 42}}
        server = Prometheus(configured(url=f"http://127.0.0.1:{port}", **login))
        for text in ("first", "sé:cond "):
            password.write_text(f"{text}\r\n", encoding="utf-8-sig")
            assert server.by_pod("up") == {("42", f"ops:{text}"): [2]}
        password.unlink()
        with pytest.raises(ClusterError, match=r"password_file .*No such file"):
            server.by_pod("up")


def test_it_shows_a_client_certificate_to_a_server_that_wants_one(tmp_path):
    certificate, key = str(tmp_path / "tls.crt"), str(tmp_path / "tls.key")
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext"
    subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.load_verify_locations(certificate)
    context.verify_mode = ssl.CERT_REQUIRED

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + vector(({"namespace": "ml", "pod": "a"}, "1")).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            trusting = {"url": f"https://127.0.0.1:{server.server_port}", "ca_file": certificate}
            assert Prometheus(configured(**trusting, cert_file=certificate, key_file=key)).by_pod("up")
            with pytest.raises(ClusterError, match="could not query"):
                Prometheus(configured(**trusting)).by_pod("up")
            with pytest.raises(ClusterError, match="could not read the cert_file"):
                Prometheus(configured(**trusting, cert_file=certificate)).by_pod("up")
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"username": "ops"}, "needed together"),
        ({"username": "ops", "password_file": "p", "token_file": "t"}, "only one of"),
        ({"headers": {"authorization": "Bearer hunter2"}, "token_file": "t"}, "only one of"),
        ({"key_file": "k"}, "needs cert_file"),
        ({"cert_file": "c"}, "https"),
        ({"headers": ["X-Key: hunter2"]}, "headers: expected `Name: value` pairs"),
        ({"headers": {"X-Key": "hunter2\nHost: other"}}, "X-Key: its value must be one line"),
        ({"headers": {"X Key": "hunter2"}}, "a header's name"),
    ],
)
def test_a_bad_login_is_named_and_not_shown(fields, message):
    with pytest.raises(InputError, match=message) as raised:
        configured(url="http://127.0.0.1:1", **fields)
    assert "hunter2" not in str(raised.value)


def test_it_sends_the_latest_token_to_a_server_that_the_ca_vouches_for(control_plane, tmp_path):
    token, certificate = tmp_path / "token", control_plane.servers.ca_file

    def answer(request):
        return 200, vector(({"namespace": "ml", "pod": request.headers["Authorization"]}, "2.5"))

    with serving(answer, certificate) as port:
        url = f"https://127.0.0.1:{port}"
        server = Prometheus(PrometheusSettings(url, "up", token_file=str(token), ca_file=str(certificate)))
        for text in ("first", "second"):
            token.write_text(f"{text}\r\n", encoding="utf-8-sig")
            assert server.by_pod("up") == {("ml", f"Bearer {text}"): [2.5]}
        with pytest.raises(ClusterError, match="CERTIFICATE"):
            Prometheus(PrometheusSettings(url, "up")).by_pod("up")


@pytest.mark.parametrize(
    ("status", "text", "cause"),
    [
        (401, "bad token hunter2", "HTTP 401"),
        (400, '{"status": "error", "error": "parse error for hunter2"}', "parse error"),
        (200, vector(({"namespace": "a", "pod": "a"}, "1"), warnings=["store is down"]), "partial.*store is down"),
        (200, "<html>", "not an instant vector"),
        (200, vector(({"exported_pod": "a"}, "1")), "namespace and pod"),
    ],
)
def test_a_failure_names_its_cause_and_never_the_token(status, text, cause, tmp_path):
    (token := tmp_path / "token").write_text("hunter2")
    with serving(lambda _: (status, text)) as port, pytest.raises(ClusterError, match=cause) as raised:
        Prometheus(PrometheusSettings(f"http://127.0.0.1:{port}", "up", token_file=str(token))).by_pod("up")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("speed", "message"),
    [
        ({"prometheus": {"url": "prometheus:9090", "query": "up"}}, "prometheus: url: it is not a URL"),
        ({"prometheus": {"url": "http://a:hunter2@p", "query": "up"}}, "url: it may have no login"),
        ({"prometheus": {"url": "http://p"}}, "it needs query"),
        ({"logs": True, "patterns": [{"pattern": "(?P<sped>.)"}]}, "pattern 1: pattern: .*did you mean 'speed'"),
        ({"logs": True, "patterns": [{"pattern": "("}]}, "not a regular expression"),
    ],
)
def test_a_bad_setting_is_named(speed, message):
    with pytest.raises(InputError, match=message):
        with_setting(Settings(), "speed", speed, "speed")
