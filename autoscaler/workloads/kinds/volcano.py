"""Volcano's Job."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.reasons import Reason
from autoscaler.workloads.fields.paths import Body, Entry, count, follow, get, items, text
from autoscaler.workloads.findings import Finding
from autoscaler.workloads.kind import Tasks
from autoscaler.workloads.kinds.batch import EXIT_CODES
from autoscaler.workloads.part import Limit, Part

_TASK = "spec.tasks.*"
# A task's own policies come first.
_POLICIES = (f"{_TASK}.policies", "spec.policies")
# The events that removing a pod may raise.
_REMOVAL_EVENTS = ("PodEvicted", "PodFailed", "*")
_MOST_POLICIES = 300  # There are no more events and exit codes, and each may have one policy.
# What each plugin fixes as it creates a pod.
_PLUGINS = {"pytorch": "WORLD_SIZE", "tensorflow": "TF_CONFIG", "mpi": "list of hosts"}


class VolcanoJob(Tasks):
    """A Volcano Job's tasks, gang size and policies."""

    reads = (
        "spec.minAvailable",
        "spec.schedulerName",
        "spec.queue",
        "spec.priorityClassName",
        "spec.networkTopology.mode",
        f"{_TASK}.partitionPolicy",
        f"{_TASK}.dependsOn",
        *(f"{path}.*.{field}" for path in _POLICIES for field in ("event", "events", "action", "exitCode")),
        *(f"spec.plugins.{name}" for name in _PLUGINS),
        "spec.plugins.svc",
        "spec.minSuccess",
    )

    def template(self, body: Body, path: str, entry: Entry, labels: Mapping[str, str]) -> PodTemplate:
        template = super().template(body, path, entry, labels)
        scheduler = text(body, f"{path}.spec.schedulerName", entry) or text(body, "spec.schedulerName") or "volcano"
        priority = template.spec.priority_class_name or text(body, "spec.priorityClassName")
        return replace(template, spec=replace(template.spec, scheduler_name=scheduler, priority_class_name=priority))

    def expected(self, body: Body, entry: Entry, name: str) -> int:
        return 0 if _waits(body, entry, name) else super().expected(body, entry, name)

    def adjust(self, part: Part) -> None:
        body, entry = part.body, part.entry
        if _waits(body, entry, part.name):
            part.stop("not-started", "it waits for the tasks in its dependsOn; it is managed once it has started")
        if text(body, "status.state.phase") == "Restarting":
            part.refuse("rollout", "Volcano is restarting it; it is managed again once it runs")
        if get(body, f"{_TASK}.partitionPolicy", entry) is not None:
            part.needs("not-elastic", "its partitionPolicy fixes the number of replicas", "create it without one")
        for name, fixed in _PLUGINS.items():
            if get(body, f"spec.plugins.{name}") is not None and not part.shows_elastic:
                change = "run a launcher with a range, such as torchrun --nnodes=MIN:MAX"
                part.needs("not-elastic", f"its {name} plugin gives each pod a fixed {fixed}", change, in_place=True)
        if get(body, "spec.plugins.svc") is not None and not part.other_pods:
            part.first_host = f"{part.workload.name}-{part.name}-0.{part.workload.name}"
        others = sum(self.size(body, other) for other in self.part_names(body) if other != entry)
        # Below minSuccess the write is taken, and the job fails when its pods have finished.
        for path in ("spec.minAvailable", "spec.minSuccess"):
            if least := count(body, path):
                part.limits.append(Limit(path, low=least - others))
        if get(body, "spec.networkTopology") is not None and text(body, "spec.networkTopology.mode") != "soft":
            part.no_growth = Reason("cannot-judge", "its networkTopology is not modelled; set its mode to soft")
        part.findings += dict.fromkeys(_policies(body, entry))


def _policies(body: Body, entry: Entry) -> Iterator[Finding]:
    """Even one that only restarts the job uses up its maxRetry."""
    for policy in (policy for path in _POLICIES for policy in items(body, path, entry)[:_MOST_POLICIES]):
        action, events = text(policy, "action")[:63], (get(policy, "event"), *items(policy, "events"))
        causes = [event for event in _REMOVAL_EVENTS if event in events]
        causes += [f"exitCode {code}" for code in EXIT_CODES if code == get(policy, "exitCode")]
        for cause in causes:
            message = f"a shrink may set off its policy of {action} on {cause}"
            yield Finding("unsafe", message, "remove that policy", in_place=True)


def _waits(body: Body, entry: Entry, name: str) -> bool:
    started = follow(body, ("status", "taskStatusCount", name)) is not None
    return not started and get(body, f"{_TASK}.dependsOn", entry) is not None


VOLCANO_JOB = VolcanoJob(
    KindSpec(
        api_version="batch.volcano.sh/v1alpha1",
        kind="Job",
        plural="jobs",
        replicas=f"{_TASK}.replicas",
        default_replicas=0,
        template=f"{_TASK}.template",
        part_name=f"{_TASK}.name",
        min_replicas=f"{_TASK}.minAvailable",
        pod_labels={"volcano.sh/job-name": "{name}", "volcano.sh/task-spec": "{part}"},
        removal_order="highest-index",
        index_label="volcano.sh/task-index",
        finished={"status.state.phase": ("Completing", "Completed", "Failed", "Terminating", "Terminated")},
        suspended={"status.state.phase": ("Aborting", "Aborted")},
        succeeded="status.taskStatusCount.*.phase.Succeeded",
    )
)
