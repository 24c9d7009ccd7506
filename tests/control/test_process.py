import json
import signal
import socket

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from autoscaler.cli import main
from tests.control.running import NEVER_SCHEDULED, bind_worker, given, resizes, size, unbound
from tests.support.builders import job, node, pod
from tests.support.controlplane.waiting import TIMEOUT
from tests.support.proxy import write_kubeconfig

WATCH = ("watch", "--apply", "--cooldown=0s", "--log-format=json", "--listen=127.0.0.1:0")
EVERYTHING = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]


def samples(process):
    families = text_string_to_metric_families(process.get("/metrics")[1])
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_the_first_read_exits_cleanly(live, proxy, spawn, number):
    go = proxy.hold("pods")
    watch = spawn(proxy.kubeconfig, *WATCH)
    live.wait_until(lambda: proxy.count("list", "pods"), "the list")
    assert (watch.get("/healthz")[0], watch.get("/readyz")) == (200, (503, "reading\n"))
    watch.send_signal(number)
    assert watch.wait(TIMEOUT) == 0
    assert json.loads(watch.log.splitlines()[-1])["message"] == "Stopped."
    assert live.audit.writes() == []
    go.set()


def test_of_two_replicas_one_writes_and_the_other_takes_over(live, spawn):
    given(live, node("a", gpu=2), job("bert", 1, max=8, gpu=1))
    users = [live.kubeconfig_for(EVERYTHING) for _ in range(2)]
    leader = spawn(users[0], *WATCH, "--lease-duration=1h")
    leader.until_logged("Leading")
    follower = spawn(users[1], *WATCH, "--lease-duration=3s")
    follower.until_logged("Standing by")
    live.create(node("b", gpu=2))
    live.wait_until(lambda: len(leader.decisions) > 1 and size(live, "bert") == 4, "the growth")
    assert live.audit.writes(users[1].user) == []
    assert (follower.get("/readyz"), samples(follower)["autoscale_leader",]) == ((200, "standby\n"), 0)

    live.wait_until(lambda: samples(leader).get(("autoscale_job_replicas", "", "Job", "bert", "default")) == 4, "4")
    metrics = samples(leader)
    assert (metrics["autoscale_leader",], metrics["autoscale_resizes_total", "grow", "no-node-fits"]) == (1, 2)
    assert metrics["autoscale_resizes_total", "make-room", "shrink"] == 0
    assert metrics["autoscale_read_errors_total", "Pod"] == 0
    made = [(line["name"], line["current"], line["target"]) for line in leader.decisions if line["applied"]]
    assert made == [("bert", 1, 2), ("bert", 2, 4)]

    leader.terminate()
    assert leader.wait(TIMEOUT) == 0
    live.create(pod("urgent", gpu=1))
    live.wait_until(lambda: size(live, "bert") == 3, "the follower's shrink")
    assert resizes(live, users[1].user) == [("bert", 3)]


def test_after_kill_9_in_mid_wave_the_next_process_finishes_the_work(live, spawn):
    live.create_all([node(name, 64, gpu=4) for name in "abc"])
    given(live, job("large", 1, max=3, gpu=4, **NEVER_SCHEDULED))
    bind_worker(live, "large")
    given(live, job("small", 1, max=4, gpu=1))
    # Its deadline is stored on the job, so the next process keeps to it.
    killed = spawn(live.kubeconfig, *WATCH, "--bind-timeout=15s", "--lease-duration=2s")
    live.wait_until(lambda: resizes(live), "the first wave")
    killed.kill()
    killed.wait()
    assert resizes(live) == [("large", 2)]

    spawn(live.kubeconfig, *WATCH, "--bind-timeout=4s", "--lease-duration=9s")
    live.wait_until(lambda: (size(live, "large"), size(live, "small")) == (1, 4), "the rest")
    assert (sorted(resizes(live)), unbound(live)) == ([("large", 1), ("large", 2), ("small", 4)], [])


def test_an_unreadable_pod_is_named_and_its_node_gets_growth_only_once_it_is_gone(live, spawn):
    given(live, node("a", gpu=4), pod("odd", "a", gpu=3), job("bert", 1, max=4, gpu=1))
    status = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "-1"}}}]}
    live.kubectl("patch", "pod", "odd", "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))
    result = CliRunner().invoke(main, ["plan", f"--kubeconfig={live.kubeconfig}", "-o", "json"])
    assert (result.exit_code, json.loads(result.stdout)["jobs"][0]["target"]) == (0, 1)

    process, series = spawn(live.kubeconfig, *WATCH), ("autoscale_unreadable_objects", "Pod", "default", "odd")
    process.until_logged("Pod default/odd cannot be read")
    assert (samples(process)[series], size(live, "bert")) == (1, 1)
    live.delete("Pod", "odd", grace=0)
    live.wait_until(lambda: size(live, "bert") == 4, "the growth")
    assert series not in samples(process)


def test_an_address_that_is_taken_is_exit_2(tmp_path):
    kubeconfig = write_kubeconfig(tmp_path / "config", "https://cluster.invalid", {})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = CliRunner().invoke(main, ["watch", f"--listen={address}", f"--kubeconfig={kubeconfig}"])
    assert result.exit_code == 2
    assert f"cannot listen on {address}: Address already in use. Choose another" in result.stderr


def test_a_cluster_that_cannot_be_read_at_the_start_is_exit_3(live, tmp_path):
    kubeconfig = write_kubeconfig(
        tmp_path / "config", live.url, {"token": "wrong"}, **{"certificate-authority": str(live.ca_file)}
    )
    result = CliRunner().invoke(main, ["watch", "--listen=off", f"--kubeconfig={kubeconfig}"], catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (3, "")
    assert f"Error: {live.url} refused the login" in result.stderr


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--bind-timeout=60", "not a duration"),
        ("--back-off=0s", "too short"),
        ("--listen=localhost", "not an address"),
        ("--lease=a/b/c", "not a Lease's name"),
    ],
)
def test_a_bad_flag_is_exit_2(tmp_path, flag, message):
    result = CliRunner().invoke(main, ["watch", flag, f"--kubeconfig={tmp_path / 'none'}"])
    assert result.exit_code == 2
    assert message in result.stderr
