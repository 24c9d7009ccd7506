"""What is written on pods that had room and did not bind, on a real control plane."""

from autoscaler.control import pending_pods, writer
from autoscaler.control.apply import carry_out
from autoscaler.model.settings import Settings
from autoscaler.model.timing import Timing
from autoscaler.sources.kube.client import connect
from tests.control.running import NEVER_SCHEDULED, given, refuse, resizes
from tests.support.builders import job, node, pod
from tests.support.proxy import refusal


def marked(live, namespace="default"):
    pods = live.list("Pod", namespace=namespace)
    return sum("autoscale/ignored-until" in each["metadata"].get("annotations", {}) for each in pods)


def give_up(live, running, clock):
    running.until_reason("bert", "no-node-fits")
    running.rounds()
    clock.advance(120)
    running.until(lambda: resizes(live), "the room to be given up")


def test_apply_marks_them_all_before_it_ends(live, monkeypatch):
    monkeypatch.setattr(pending_pods, "WRITING_TIME", 0.001)
    ghosts = [pod(f"ghost-{letter}", cpu=5, **NEVER_SCHEDULED) for letter in "abcdefghij"]
    given(live, node("a", 64, gpu=8), node("b", 64, gpu=8), job("bert", 1, max=16, cpu=8, gpu=1), *ghosts)
    for ghost in ghosts:
        refuse(live, ghost["metadata"]["name"])
    assert not carry_out(connect(live.kubeconfig, None), Settings(cooldown=0), Timing(bind_timeout=2)).failures
    assert marked(live) == len(ghosts)


def test_a_write_that_failed_is_tried_again(live, run, clock, proxy, monkeypatch):
    monkeypatch.setattr(writer, "_STORING_TIMEOUT", 2)
    given(live, node("a", 64, gpu=8), job("bert", 4, max=8, gpu=1), pod("ghost", gpu=4, **NEVER_SCHEDULED))
    refuse(live, "ghost")
    faults = [refusal(503, "try again")]
    proxy.intercept = lambda asked: faults.pop() if faults and (asked.verb, asked.name) == ("patch", "ghost") else None
    give_up(live, running := run(proxy.kubeconfig), clock)
    running.until(lambda: marked(live), "the mark")
    assert not faults


def test_no_pod_is_marked_outside_the_namespaces_that_it_manages(live, run, clock):
    web = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "web"}}
    ghost = pod("ghost", gpu=4, namespace="web", **NEVER_SCHEDULED)
    given(live, web, node("a", 64, gpu=8), job("bert", 4, max=8, gpu=1), ghost)
    refuse(live, "ghost", "web")
    give_up(live, running := run(settings=Settings(cooldown=0, namespaces=("default",))), clock)
    live.settle()
    running.until_reason("bert", "at-max")
    running.rounds()
    assert not marked(live, "web")
