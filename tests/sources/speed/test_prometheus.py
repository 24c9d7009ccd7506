import json

import pytest

from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.settings import PrometheusSettings, Settings
from autoscaler.sources.config.settings import with_setting
from autoscaler.sources.speed.prometheus import Prometheus
from tests.support.speed import serving


def vector(*series):
    return json.dumps({"status": "success", "data": {"result": [{"metric": m, "value": [1, v]} for m, v in series]}})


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
        ({"settle": "1m"}, "it needs `logs: true` or `prometheus`"),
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
