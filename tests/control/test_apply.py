import json

from click.testing import CliRunner

from autoscaler.cli import main
from tests.control.running import NEVER_SCHEDULED, bind_worker, events, given, resizes, size, unbound
from tests.support.builders import deployment, job, node, pod
from tests.support.proxy import refusal


def apply(kubeconfig, *flags, status=0):
    arguments = ["plan", "--apply", "-o", "json", f"--kubeconfig={kubeconfig}", *flags]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    report = json.loads(result.stdout)
    return {job["name"]: job for job in report["jobs"]}, report, result.stderr


def test_waves_fill_the_cluster_and_strand_nothing(live):
    live.create_all([node(f"n{i}", 64, "256Gi", 4) for i in range(6)])
    given(live, pod("other", "n0", gpu=1), job("large", 1, max=3, gpu=4))
    given(live, job("a-small", 1, max=11, gpu=1))
    jobs, report, _ = apply(live.kubeconfig)
    assert resizes(live) == [("large", 3), ("a-small", 11)]
    assert unbound(live) == []
    assert [jobs["large"][field] for field in ("current", "target", "action")] == [1, 3, "grow"]
    assert list(jobs["large"]["placements"].values()) == [1, 1]
    assert [report["load"]["nvidia.com/gpu"][when] for when in ("before", "after")] == [0.25, 1]
    assert sorted(event[:2] for event in events(live)) == [("a-small", "ScaledUp"), ("large", "ScaledUp")]
    assert len(live.audit.writes()) == 6  # For each job: its size, an Event, and the end of Binding.


def test_a_resize_touches_only_the_size_and_its_annotation_and_a_second_run_writes_nothing(live):
    given(live, node("a", gpu=4), job("bert", 1, max=8, gpu=1, annotations={"team": "nlp"}))
    before = live.get("Job", "bert")
    apply(live.kubeconfig, "--cooldown=0s")
    after = live.get("Job", "bert")
    assert after["spec"] == before["spec"] | {"parallelism": 4, "completions": 4}
    for name in ("last-resize", "record", "history", "submitted-replicas"):
        assert after["metadata"]["annotations"].pop(f"autoscale/{name}")
    assert after["metadata"]["annotations"] == before["metadata"]["annotations"]
    mark = live.audit.mark()
    assert apply(live.kubeconfig, "--cooldown=0s")[0]["bert"]["action"] == "hold"
    assert live.audit.writes(since=mark) == []


def test_it_ends_only_when_the_pod_that_it_made_room_for_has_bound(live):
    given(live, node("a", gpu=4), job("bert", 4, max=4, gpu=1))
    given(live, pod("urgent", gpu=2))
    jobs, _, _ = apply(live.kubeconfig, "--cooldown=0s")
    assert live.get("Pod", "urgent")["spec"]["nodeName"] == "a"
    assert resizes(live) == [("bert", 2)]
    assert jobs["bert"]["gives_way_to"] == ["default/urgent"]
    said = "resized from 4 to 2 (make-room): gives way to default/urgent; from 4 to 2 GPUs"
    assert events(live) == [("bert", "ScaledDown", said)]


def test_growth_that_does_not_bind_is_taken_back_and_the_next_run_gives_the_room_to_another_job(live):
    given(live, node("a", gpu=4), job("stuck", 1, max=3, gpu=1, **NEVER_SCHEDULED), job("other", 1, max=3, gpu=1))
    bind_worker(live, "stuck")
    jobs, _, _ = apply(live.kubeconfig, "--cooldown=0s", "--bind-timeout=4s")
    assert [size for name, size in resizes(live) if name == "stuck"] == [2, 1]
    assert (size(live, "other"), unbound(live)) == (2, [])
    assert (jobs["stuck"]["action"], jobs["stuck"]["reason"]) == ("hold", "taken-back")
    assert jobs["stuck"]["gpus"] == {"current": 1, "target": 1}
    assert "the scheduler did not take pod stuck-1-" in jobs["stuck"]["warnings"][-1]

    assert apply(live.kubeconfig, "--cooldown=0s")[0]["other"]["target"] == 3
    live.delete("Job", "other")
    live.wait_until(lambda: len(live.list("Pod")) == 1, "the other job's pods to go")
    again = apply(live.kubeconfig, "--cooldown=0s")[0]["stuck"]
    assert (again["target"], again["reason"]) == (1, "taken-back")


def test_a_write_never_lands_on_a_job_that_was_changed_or_made_again_since_it_was_read(live, proxy):
    given(live, node("a", 64), job("edited", 1, max=4), job("remade", 1, max=4))

    def remake():
        live.delete("Job", "remade")
        live.create(job("remade", 1, max=2))

    def edit():
        live.patch("Job", "edited", {"metadata": {"annotations": {"autoscale/max-replicas": "3"}}})

    def meddle(request):
        if request.verb == "patch" and (act := meddling.pop(request.name, None)):
            act()

    meddling, proxy.intercept = {"remade": remake, "edited": edit}, meddle
    apply(proxy.kubeconfig, "--cooldown=0s")
    assert sorted(resizes(live)) == [("edited", 3), ("remade", 2)]
    assert [write.status for write in live.audit.writes() if write.verb == "patch"].count(422) >= 2


def test_it_makes_no_resize_that_the_plan_did_not_show(live, proxy):
    given(live, node("a", 64, gpu=8), job("early", 1, max=8, gpu=1), job("late", 1, max=1, gpu=1), job("etl", 1, max=1))

    def raise_maximums(request):
        while request.verb == "patch" and maximums:
            name, maximum = maximums.popitem()
            live.patch("Job", name, {"metadata": {"annotations": {"autoscale/max-replicas": maximum}}})

    maximums, proxy.intercept = {"late": "8", "etl": "2"}, raise_maximums
    apply(proxy.kubeconfig, "--cooldown=0s")
    assert resizes(live) == [("early", 7)]


def test_a_job_that_gets_less_than_the_plan_showed_says_why(live, proxy):
    given(live, node("a", 64, gpu=4), job("bert", 1, max=8, gpu=1))
    answers = [refusal(429, retry_after="1")]

    def take_room(request):
        if request.verb == "patch" and answers:
            live.create(pod("first", "a", gpu=2))
            return answers.pop()
        return None

    proxy.intercept = take_room
    bert = apply(proxy.kubeconfig)[0]["bert"]
    assert (bert["target"], bert["reason"]) == (2, "no-node-fits")
    assert bert["warnings"][-1].startswith("the plan had 4, and it has 2: 0/1 nodes fit")


def test_a_write_is_tried_again_when_the_server_is_busy(live, proxy):
    given(live, node("a"), job("bert", 1, max=2))
    answers = [refusal(429, retry_after="1"), refusal(500)]
    proxy.intercept = lambda request: answers.pop() if request.verb == "patch" and answers else None
    apply(proxy.kubeconfig)
    assert resizes(live) == [("bert", 2)]


def test_a_refused_write_is_exit_3_and_the_other_jobs_are_still_resized(live):
    given(live, node("a"), job("bert", 1, max=2), deployment("web", 1, max=2))
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]},
        {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["patch"]},
    ]
    jobs, _, stderr = apply(live.kubeconfig_for(rules), status=3)
    assert "Error: no permission to patch jobs.batch default/bert" in stderr
    assert "No Event was left on default/web: no permission to create events" in stderr
    assert (jobs["bert"]["reason"], jobs["bert"]["target"], resizes(live)) == ("write-failed", 1, [("web", 2)])


def test_a_job_that_an_unseen_hpa_could_control_is_left_alone(live):
    given(live, node("a"), job("bert", 1, max=2), deployment("web", 1, max=2))
    rules = [{"apiGroups": ["", "batch", "apps", "policy"], "resources": ["*"], "verbs": ["*"]}]
    _, _, stderr = apply(live.kubeconfig_for(rules), status=3)
    assert "default/web was left alone: no permission to list horizontalpodautoscalers.autoscaling" in stderr
    assert resizes(live) == [("bert", 2)]
