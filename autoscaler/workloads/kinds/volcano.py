"""Volcano's Job."""

from collections.abc import Mapping

from msgspec.structs import replace

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.podspec import PodTemplate
from autoscaler.model.reasons import Reason
from autoscaler.workloads.fields.paths import Body, Entry, count, follow, get, items, text
from autoscaler.workloads.kinds.tasks import Tasks
from autoscaler.workloads.part import Limit, Part

_TASK = "spec.tasks.*"
_POLICIES = ("spec.policies", f"{_TASK}.policies")
# The events that removing a pod may raise.
_REMOVAL_EVENTS = ("PodEvicted", "PodFailed", "*")


class VolcanoJob(Tasks):
    """A Volcano Job's tasks, gang size and policies."""

    reads = (
        "spec.minAvailable",
        "spec.schedulerName",
        "spec.priorityClassName",
        "spec.networkTopology.mode",
        f"{_TASK}.partitionPolicy",
        f"{_TASK}.dependsOn",
        *(f"{path}.*.{field}" for path in _POLICIES for field in ("event", "events", "action")),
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
            part.refuse("not-elastic", "its partitionPolicy fixes the number of replicas; create it without one")
        if gang := count(body, "spec.minAvailable"):
            others = sum(self.size(body, other) for other in self.part_names(body) if other != entry)
            part.limits.append(Limit("spec.minAvailable", low=gang - others))
        if get(body, "spec.networkTopology") is not None and text(body, "spec.networkTopology.mode") != "soft":
            part.no_growth = Reason("cannot-judge", "its networkTopology is not modelled; set its mode to soft")
        for policy in (policy for path in _POLICIES for policy in items(body, path, entry)):
            for event in (get(policy, "event"), *items(policy, "events")):
                if event in _REMOVAL_EVENTS:
                    action = text(policy, "action")
                    part.warnings.append(f"a shrink may set off its policy of {action} on {event}; remove that policy")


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
