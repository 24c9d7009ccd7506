"""Opting in, annotations, rules, bounds and hints."""

from dataclasses import replace

import msgspec
import pytest

from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.settings import JobRule, Settings
from autoscaler.sources.decode import collect
from autoscaler.workloads.jobs import find_jobs
from tests.support.builders import deployment, job, workers
from tests.workloads.samples import (
    ENABLED,
    FROM_1,
    HOROVODRUN,
    INDEXED,
    JOBSET,
    MPI,
    PYTORCH,
    RAY,
    SETTINGS,
    TF,
    VOLCANO,
    changed,
    jobs_of,
    launched,
    only_job,
    order,
    template,
)


def marked(manifest=INDEXED, **values):
    annotations = {f"autoscale/{name.replace('_', '-')}": value for name, value in values.items()}
    return changed(manifest, {"metadata.annotations": annotations})


def hints_of(*manifests, settings=SETTINGS):
    return find_jobs(collect(manifests, settings), settings)[1]


def test_only_jobs_that_opt_in_are_listed_and_in_order():
    jobs = jobs_of(job("b", max=2), job("plain"), deployment("a", max=2), marked(enabled="false", max_replicas="4"))
    assert [str(j.key) for j in jobs] == ["default/a", "default/b"]


def test_every_annotation_is_read():
    found = only_job(
        marked(
            resize="in-place",
            checkpoint_interval="0s",
            last_checkpoint="2026-01-01T00:00:00Z",
            save_timeout="5m",
            min_replicas="2",
            max_replicas="9",
            step="2",
            cooldown="90s",
            throughput="4=350 1=100, 2=190",
            restart_cost="45s",
            last_resize="1970-01-01T00:01:00Z",
        )
    )
    assert (found.sizes, found.bounds_from) == (range(2, 10, 2), "annotations")
    assert (found.cooldown, found.restart_cost, found.last_resize) == (90, 45, 60)
    assert found.throughput == ((1, 100), (2, 190), (4, 350))
    assert (found.skip, found.warnings) == (None, ())


@pytest.mark.parametrize(
    ("values", "sizes"),
    [
        ({"max_replicas": "3"}, [2, 3]),
        ({"max_replicas": 3, "min_replicas": 0}, [1, 2, 3]),
        ({"max_replicas": "9", "step": "4"}, [4, 8]),
        ({"max_replicas": "6", "sizes": "8, 2,4"}, [2, 4]),
        ({"enabled": True, "sizes": "2,4,8"}, [2, 4, 8]),
    ],
)
def test_the_sizes_follow_from_the_annotations(values, sizes):
    assert list(only_job(marked(**values)).sizes) == sizes


def test_the_largest_maximum_costs_nothing():
    assert only_job(deployment("w", max=2**31 - 1)).sizes == range(1, 2**31)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("max_replicas", text) for text in ("many", "0", "-1", "2.5", "", "٣", "99999999999")),
        ("min_replicas", "5"),
        ("step", "0"),
        ("step", "5"),
        ("sizes", "2,x"),
        ("sizes", "8"),
        ("paused", "yes"),
        ("enabled", "on"),
        ("cooldown", "90"),
        ("restart_cost", "soon"),
        *(("throughput", text) for text in ("1:100", "1=nan", "1=0", "1=2 1=3")),
        ("last_resize", "yesterday"),
        ("resize", "true"),
        ("checkpoint_interval", "500"),
        ("save_timeout", "-1s"),
    ],
)
def test_a_bad_annotation_skips_that_job_alone_and_is_named(name, value):
    bad = marked(**{"max_replicas": "4", name: value})
    good, found = jobs_of(bad, *workers(bad, ["n1", "n1"]), job("good", max=2))
    assert good.skip is None
    assert found.skip.code == "bad-annotation"
    assert f"autoscale/{name.replace('_', '-')}" in found.warnings[0]
    assert len(order(found)) == 2, "its pods still count"


def test_a_bad_last_checkpoint_is_named_and_counts_as_no_known_save():
    (found,) = jobs_of(marked(max_replicas="4", last_checkpoint="step 500"))
    assert found.last_checkpoint is None
    assert any("autoscale/last-checkpoint is ignored" in warning for warning in found.warnings)


def test_an_unknown_annotation_gets_a_suggestion():
    found = only_job(marked(max_replicas="4", resize="in-place", cooldwon="1m"))
    assert found.skip is None
    assert found.warnings == ("autoscale/cooldwon is not known; did you mean autoscale/cooldown?",)


def test_the_first_matching_rule_applies_and_annotations_win():
    rules = (
        JobRule(name="bench-*", annotations={"enabled": "false"}),
        JobRule(kind="Job", labels=LabelSelector({"team": "a"}), annotations={"max-replicas": "8", "cooldown": "5s"}),
        JobRule(namespace="ml*", annotations={"max-replicas": "x"}),
    )
    labels = {"team": "a"}
    manifests = [job("bench-1", labels=labels), job("own", max=3, labels=labels), job("ruled", labels=labels)]
    manifests += [deployment("web", labels=labels), job("bad", namespace="ml-1")]
    own, ruled, bad = jobs_of(*manifests, settings=Settings(jobs=rules))
    assert (own.maximum, own.cooldown, own.bounds_from) == (3, 5, "annotations")
    assert (ruled.maximum, ruled.bounds_from) == (8, "the jobs rule")
    assert bad.skip.message.startswith("max-replicas in the jobs rule: 'x'")


def test_namespaces_narrow_the_jobs_and_the_hints():
    settings = Settings(namespaces=("ml",))
    manifests = [job("a", max=2), job("b", max=2, namespace="ml"), marked(PYTORCH)]
    assert [j.key.name for j in jobs_of(*manifests, settings=settings)] == ["b"]
    assert hints_of(*manifests, settings=settings) == []


@pytest.mark.parametrize(("manifest", "pods"), [(job("w", 3), 3), (marked(TF), 3), (marked(JOBSET), 5)])
def test_a_proposed_workload_that_did_not_opt_in_is_still_due_its_pods(manifest, pods):
    cluster = collect([manifest], SETTINGS)
    (workload,) = cluster.workloads.values()
    cluster.add(msgspec.structs.replace(workload, proposed=True))
    jobs = find_jobs(cluster, SETTINGS)[0]
    assert all(j.skip and not j.opted_in for j in jobs)
    assert sum(len(r.due) for j in jobs for r in j.replicas) + sum(len(j.fixed_due) for j in jobs) == pods


def test_a_change_of_settings_or_pods_shows_in_the_next_reading():
    cluster = collect([INDEXED], SETTINGS)
    (first,) = find_jobs(cluster, SETTINGS)[0]
    assert find_jobs(cluster, SETTINGS)[0][0] is first
    assert find_jobs(cluster, replace(SETTINGS, cooldown=7))[0][0].cooldown == 7
    for pod in collect(workers(INDEXED, ["n1"]), SETTINGS).objects():
        cluster.add(pod)
    assert order(find_jobs(cluster, SETTINGS)[0][0]) == [["due"], [pod.name]]


MASTER = {"spec.pytorchReplicaSpecs.Master": {"template": template()}}
LAUNCHER = "spec.mpiReplicaSpecs.Launcher.template.spec.containers.0.command"


@pytest.mark.parametrize(
    ("manifest", "low", "high", "source"),
    [
        (PYTORCH, 1, 4, "spec.elasticPolicy"),
        (changed(PYTORCH, MASTER), 1, 3, "less its Master"),
        (marked(PYTORCH, min_replicas="2", max_replicas="3"), 2, 3, "annotations"),
        (changed(TF, {"spec.runPolicy.schedulingPolicy.minAvailable": 3}), 2, 4, "minAvailable"),
        (RAY, 1, 4, "spec.workerGroupSpecs[1]"),
        (changed(VOLCANO, {"spec.minAvailable": 3}), 2, 4, "spec.minAvailable"),
        (changed(VOLCANO, {"spec.tasks.1.minAvailable": 2}), 2, 4, "spec.tasks[1].minAvailable"),
        (changed(MPI, {"spec.slotsPerWorker": 2}), 1, 4, "horovodrun"),
        (changed(MPI, {LAUNCHER: [HOROVODRUN.replace("--min-np 1 --max-np 4", "--max-np 3")]}), 2, 3, "horovodrun"),
        (launched(changed(INDEXED, {"metadata.annotations": ENABLED | FROM_1})), 1, 4, "--nnodes=1:4"),
        (changed(job("w", 2, max=9, indexed=False), {"spec.completions": 50, "status.succeeded": 45}), 1, 5, "left"),
    ],
)
def test_a_job_stays_within_bounds_of_its_own(manifest, low, high, source):
    found = only_job(manifest)
    assert (found.minimum, found.maximum, found.skip) == (low, high, None)
    assert source in found.bounds_from


def test_annotations_never_widen_those_bounds():
    found = only_job(launched(marked(min_replicas="1", max_replicas="9"), "torchrun --nnodes 2:4 t.py"))
    assert found.sizes == range(2, 5)
    assert found.warnings[:2] == (
        "its minimum is 2, not 1, because of torchrun's --nnodes=2:4",
        "its maximum is 4, not 9, because of torchrun's --nnodes=2:4",
    )


def test_each_ray_group_is_a_job_and_the_head_is_counted_once():
    cpu, gpu = jobs_of(marked(RAY, enabled="true"))
    assert [(str(j.key), j.maximum) for j in (cpu, gpu)] == [("default/w:cpu", 3), ("default/w:gpu", 4)]
    assert len(cpu.fixed_due + gpu.fixed_due) == 1
    _, gpu = jobs_of(changed(marked(RAY, enabled="true"), {"spec.workerGroupSpecs.0.suspend": True}))
    assert len(gpu.fixed_due) == 1


def test_the_parts_annotation_picks_among_tasks():
    renamed = changed(VOLCANO, {"spec.tasks.1.name": "trainer"})
    assert str(only_job(marked(renamed, max_replicas="4", parts="trainer")).key) == "default/w:trainer"


def test_one_line_hints_at_jobs_that_look_elastic():
    elastic = [launched(job(name, 2)) for name in "abc"] + [marked(PYTORCH)]
    assert hints_of(*elastic[:1]) == [
        'Job default/a looks elastic and has not opted in; add autoscale/enabled: "true". '
        "`autoscale plan --assume-opted-in` shows what that would gain"
    ]
    (line,) = hints_of(*elastic)
    assert line.startswith("Job default/a, Job default/b, Job default/c and 1 more look elastic")


def test_no_hint_is_given_where_opting_in_is_declined_or_would_not_help():
    assert not hints_of(
        job("plain", 2),
        launched(job("fixed", 2), "torchrun --nnodes=2 t.py"),
        changed(launched(job("suspended", 2)), {"spec.suspend": True}),
        marked(RAY),
        marked(PYTORCH, enabled="false"),
        changed(marked(RAY), {"spec.enableInTreeAutoscaling": True}),
    )


def test_a_job_that_would_be_skipped_is_not_told_to_opt_in():
    queued = launched(job("queued", 2, labels={"kueue.x-k8s.io/queue-name": "main"}))
    (line,) = hints_of(queued, launched(job("fragile", 2), "torchrun --nnodes=1:4 t.py"))
    assert "default/fragile" in line and "default/queued" in line and "autoscale/enabled" not in line


@pytest.mark.parametrize(
    "key",
    [
        *(f"autoscale/{name}" for name in ("pause", "Paused", "pasued", "hold", "hold_until", "holduntil", "min")),
        *(f"autoscale/{name}" for name in ("minReplicas", "min-replica", "size", "steps", "enable", "disabled")),
        *("autoscaler/paused", "autoscale.io/hold-until"),
    ],
)
def test_a_misspelt_guard_skips_the_job(key):
    manifest = marked(max_replicas="4", resize="in-place")
    assert only_job(manifest).skip is None
    manifest["metadata"]["annotations"][key] = "true"
    skip = only_job(manifest).skip
    assert skip.code == "bad-annotation" and f"{key} is not known; did you mean" in skip.message


@pytest.mark.parametrize("name", ["owner", "note", "priority", "team", "cool-down", "restartcost", "policy"])
def test_an_unknown_annotation_that_is_no_guard_does_not(name):
    found = only_job(marked(max_replicas="4", resize="in-place", **{name: "x"}))
    assert found.skip is None and len(found.warnings) == 1


@pytest.mark.parametrize(
    ("manifest", "sizes"),
    [
        (marked(max_replicas="4"), [2, 3, 4]),
        (launched(marked(enabled="true")), [2, 3, 4]),
        (marked(max_replicas="4", submitted_replicas="3"), [3, 4]),
        (marked(max_replicas="4", submitted_replicas="1"), [1, 2, 3, 4]),
        (marked(max_replicas="4", submitted_replicas="x"), [2, 3, 4]),
        (marked(enabled="true", sizes="1,2,4"), [2, 4]),
        (marked(max_replicas="1"), [1]),
        (marked(max_replicas="4", min_replicas="1"), [1, 2, 3, 4]),
        (PYTORCH, [1, 2, 3, 4]),
        (marked(RAY, enabled="true", parts="gpu"), [2, 3, 4]),
        (marked(RAY, enabled="true", parts="gpu", submitted_replicas="cpu=1 gpu=3"), [3, 4]),
    ],
)
def test_with_no_minimum_stated_the_floor_is_the_submitted_size(manifest, sizes):
    assert list(only_job(manifest).sizes) == sizes


def test_the_submitted_size_is_the_present_one_until_a_resize():
    assert only_job(INDEXED).submitted == 2
    assert only_job(marked(max_replicas="4", submitted_replicas="1")).submitted == 1


def under(rule, *manifests):
    return jobs_of(*manifests, settings=Settings(jobs=(JobRule(annotations=rule),)))


def test_a_rule_that_pauses_or_disables_holds_whatever_the_job_says():
    eager = marked(max_replicas="4", resize="in-place", enabled="true", paused="false")
    assert under({}, eager)[0].skip is None
    assert under({"paused": "true"}, eager)[0].skip.code == "paused"
    assert under({"enabled": "false"}, eager) == []


@pytest.mark.parametrize("on_template", [False, True])
@pytest.mark.parametrize(
    ("key", "value", "by_rule", "by_itself"),
    [
        ("autoscale/paused", "true", "paused", "paused"),
        ("autoscale/paused", "True", "paused", "paused"),
        ("autoscale/paused", "false", None, None),
        ("karpenter.sh/do-not-disrupt", "true", "paused", None),
        ("karpenter.sh/do-not-disrupt", "30m", "paused", None),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false", "paused", None),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true", None, None),
    ],
)
def test_what_its_pods_ask_holds(key, value, by_rule, by_itself, on_template):
    for manifest, expected in ((job("w", 2), by_rule), (marked(enabled="true"), by_itself)):
        first, second = workers(manifest, ["n1", "n1"])
        if on_template:
            manifest = changed(manifest, {"spec.template.metadata.annotations": {key: value}})
        else:
            second["metadata"]["annotations"][key] = value
        (found,) = under({"max-replicas": "4", "resize": "in-place"}, manifest, first, second)
        assert (found.skip and found.skip.code) == expected


def test_a_job_that_meant_to_opt_in_is_told_what_it_lacks():
    assert hints_of(job("a", min=2), marked(max_replica="4")) == [
        "Job default/a has not opted in: it needs autoscale/max-replicas too",
        "Job default/w has not opted in: autoscale/max-replica is not known; did you mean autoscale/max-replicas?",
    ]
