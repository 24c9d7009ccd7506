"""Job: Elastic Indexed, work-queue, or with a fixed number of completions. A JobSet shares the rules of its spec."""

import re
from collections.abc import Iterator
from typing import Any

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.reasons import Reason
from autoscaler.workloads.fields.paths import Body, Entry, Steps, Writes, count, follow, get, items, text
from autoscaler.workloads.findings import Finding
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.other_controllers import resize_while_queued
from autoscaler.workloads.part import JOB_DEADLINE, START_TIME, Backoff, Limit, Part

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# The API server's cap on the parallelism of an Indexed Job.
MOST_INDEXES = 100_000
# The controller lists a pod here first, and counts it in a later update.
_UNCOUNTED = "status.uncountedTerminatedPods.succeeded"
_NOT_MODELLED = ("scheduling.schedulingConstraints", "scheduling.resourceClaims")
JOB_SPEC_FIELDS = (
    *_NOT_MODELLED,
    "backoffLimit",
    "backoffLimitPerIndex",
    "maxFailedIndexes",
    "scheduling.schedulingPolicy.gang.minCount",
    "successPolicy.rules.*.succeededCount",
    "successPolicy.rules.*.succeededIndexes",
    "podFailurePolicy.rules.*.action",
    "podFailurePolicy.rules.*.onExitCodes.operator",
    "podFailurePolicy.rules.*.onExitCodes.values",
)
EXIT_CODES = (1, 137, 143)
"""Those of a worker that loses a peer, and of one that SIGKILL or SIGTERM ends."""
_DNS_LABEL = 63
_DEFAULT_BACKOFF_LIMIT = 6


def completion_indexes(pods: list[Pod]) -> list[int]:
    return [int(pod.completion_index or pod.labels.get(COMPLETION_INDEX) or _index_in_name(pod)) for pod in pods]


def _index_in_name(pod: Pod) -> str:
    """JOB-INDEX-SUFFIX, or JOB-INDEX in a file that was written by hand. The Job's own name may end in a number."""
    job = pod.owner.name if pod.owner else pod.labels.get("batch.kubernetes.io/job-name") or pod.labels.get("job-name")
    if job and pod.name.startswith(f"{job}-"):
        return pod.name.removeprefix(f"{job}-").partition("-")[0]
    return pod.name.rpartition("-")[0].rpartition("-")[2]


def _is_indexed(body: Body) -> bool:
    return text(body, "spec.completionMode") == "Indexed"


class BatchJob(Kind):
    """What the completion mode and the completions of a Job allow."""

    reads = (
        "spec.completions",
        "spec.completionMode",
        "spec.managedBy",
        "status.failed",
        "status.failedIndexes",
        JOB_DEADLINE,
        START_TIME,
        _UNCOUNTED,
        *(f"spec.{field}" for field in JOB_SPEC_FIELDS),
    )
    validated = True
    owns_pods = True
    passive_owners = ("CronJob",)
    kueue = "elastic"
    stopped_by = ("spec.suspend", True)

    def selector(self, body: Body, entry: Entry, labels: dict[str, str]) -> LabelSelector:
        return super().selector(body, entry, {"batch.kubernetes.io/job-name": body["metadata"]["name"]})

    def succeeded(self, body: Body, part: str) -> int:
        return super().succeeded(body, part) + len(items(body, _UNCOUNTED))

    def on_succeeded_pods(self, part: Part, pods: list[Pod]) -> None:
        completions = None if _is_indexed(part.body) else get(part.body, "spec.completions")
        if completions is None:
            super().on_succeeded_pods(part, pods)
        elif completions - len(pods) < part.size:
            super().on_success(part)

    def on_success(self, part: Part) -> None:
        # In a Job that works through a number of completions, successes are routine.
        if _is_indexed(part.body) or get(part.body, "spec.completions") is None:
            super().on_success(part)

    def adjust(self, part: Part) -> None:
        with resize_while_queued(self, part):
            self._adjust(part)

    def _adjust(self, part: Part) -> None:
        body = part.body
        part.check_managed_by("spec.managedBy", "kubernetes.io/job-controller")
        failures = count(body, "status.failed") or 0
        completions = count(body, "spec.completions")
        if completions is None and get(body, "spec.parallelism") is None:
            completions = 1
        read_job_spec(part, ("spec",), failures)
        part.elastic_kind = not _is_indexed(body) and completions != 1
        if _is_indexed(body):
            self._adjust_indexed(part, completions)
        elif completions is not None:
            left = max(0, completions - self.succeeded(body, ""))
            if left < part.size and left < completions:
                super().on_success(part)
            elif left < part.size or completions == 1:
                part.replenished = left == part.size
                part.needs(
                    "not-elastic",
                    f"spec.completions is {completions}, which caps its workers and cannot be changed",
                    "create it with completionMode: Indexed, and completions equal to parallelism",
                )
            else:
                part.limits.append(Limit("the completions that are left", high=left, is_range=False))

    def _adjust_indexed(self, part: Part, completions: int | None) -> None:
        if text(part.body, "status.failedIndexes"):
            part.refuse("finishing", "some of its indexes have failed for good, so it is left to finish")
            part.replenished = False
        if completions == part.size:
            part.order = "highest-index"
            part.limits.append(Limit("the cap on Indexed Jobs", high=MOST_INDEXES, is_range=False))
            part.limits.append(hostname_limit(f"{part.workload.name}-"))
        else:
            # Were only its parallelism raised until the two met, it could no longer be told from an elastic one.
            part.replenished &= completions is not None and completions > part.size
            part.needs(
                "not-elastic",
                "an Indexed Job is elastic only while spec.completions equals spec.parallelism",
                "make them equal only if its indexes are workers, since a resize would drop shards or tasks",
            )

    def indexes(self, pods: list[Pod]) -> list[int]:
        return completion_indexes(pods)

    def size_writes(self, part: Part, target: int) -> Writes:
        fields = ("parallelism", "completions") if _is_indexed(part.body) else ("parallelism",)
        return {("spec", field): target for field in fields}

    def restarts(self, part: Part) -> bool:
        return _is_indexed(part.body)


def read_job_spec(part: Part, path: Steps, failures: int) -> None:
    """Applies the rules of the Job spec at `path`, in a Job itself or in a JobSet's template of one."""
    spec = follow(part.body, path)
    part.limits += _floors(spec)
    part.findings += _failure_policy(spec)
    for field in _NOT_MODELLED:
        if get(spec, field) not in (None, []):
            part.no_growth = Reason("cannot-judge", f"{field} is not modelled; remove it to let it grow")
    limit, per_index = count(spec, "backoffLimit"), count(spec, "backoffLimitPerIndex")
    if limit is None and per_index is None:
        limit = _DEFAULT_BACKOFF_LIMIT
    part.backoff = Backoff(path, limit, per_index, failures, text(spec, "template.spec.restartPolicy") != "Never")


def _floors(spec: Any) -> Iterator[Limit]:
    """The API server validates the whole spec on each update, and refuses a size below any of these."""
    for path in ("maxFailedIndexes", "scheduling.schedulingPolicy.gang.minCount"):
        if least := count(spec, path):
            yield Limit(path, low=least)
    for rule in items(spec, "successPolicy.rules"):
        # Indexes ascend, as in 0,2-5.
        last = re.search(r"[0-9]{1,9}$", text(rule, "succeededIndexes")[-10:])
        if least := max(count(rule, "succeededCount") or 0, int(last[0]) + 1 if last else 0):
            yield Limit("successPolicy", low=least)


def hostname_limit(without_index: str) -> Limit:
    """A size is refused if the hostname of its last pod would be too long."""
    digits = min(max(_DNS_LABEL - len(without_index), 0), 10)
    return Limit("the length of its name", high=10**digits, is_range=False)


def _failure_policy(spec: Any) -> Iterator[Finding]:
    """The first rule that matches an exit code decides."""
    rules = items(spec, "podFailurePolicy.rules")
    for code in EXIT_CODES:
        action = next((text(rule, "action") for rule in rules if _matches(get(rule, "onExitCodes"), code)), "")
        if action in ("FailJob", "FailIndex"):
            yield Finding(
                "unsafe",
                f"its podFailurePolicy answers exit code {code} with {action}, and a worker may exit so in a shrink",
                "put a rule before it with action: Count for exit codes 1, 137 and 143",
                in_place=True,
            )
            return


def _matches(requirement: Any, code: int) -> bool:
    return text(requirement, "operator") == ("In" if code in items(requirement, "values") else "NotIn")


JOB = BatchJob(
    KindSpec(
        api_version="batch/v1",
        kind="Job",
        plural="jobs",
        replicas="spec.parallelism",
        template="spec.template",
        selector="spec.selector",
        pod_labels={
            "batch.kubernetes.io/job-name": "{name}",
            "batch.kubernetes.io/controller-uid": "{uid}",
            "job-name": "{name}",
            "controller-uid": "{uid}",
        },
        removal_order="job",
        finished={"status.conditions": ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")},
        suspended={"spec.suspend": (True,)},
        succeeded="status.succeeded",
    )
)
