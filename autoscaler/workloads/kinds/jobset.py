"""JobSet. One replica of a replicated job is one index in each of its Jobs."""

from autoscaler.cluster import Cluster
from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.meta import Workload, WorkloadKey
from autoscaler.model.kube.pod import Pod
from autoscaler.model.reasons import Reason
from autoscaler.workloads.fields.metadata import JOBSET_EXCLUSIVE
from autoscaler.workloads.fields.paths import Body, Entry, Steps, Writes, count, follow, get, graft, steps, text
from autoscaler.workloads.kind import Tasks
from autoscaler.workloads.kinds.batch import JOB_SPEC_FIELDS, completion_indexes, hostname_limit, read_job_spec
from autoscaler.workloads.part import Limit, Part

_ENTRY = "spec.replicatedJobs.*"
_JOB = f"{_ENTRY}.template.spec"


class JobSet(Tasks):
    """A JobSet's replicated jobs, the order in which they start, and the Jobs that run them."""

    reads = (
        "spec.managedBy",
        "spec.startupPolicy.startupPolicyOrder",
        f"{_ENTRY}.dependsOn",
        *(f"{_JOB}.{field}" for field in ("completions", "completionMode", *JOB_SPEC_FIELDS)),
        "spec.coordinator.replicatedJob",
        "spec.coordinator.podIndex",
    )
    requires = "its cluster needs JobSet 0.12 or later, with the feature gate ElasticJobSet"

    def __init__(self, spec: KindSpec) -> None:
        super().__init__(spec)
        graft(self.kept, _exclusive_at(None))

    def children(self, workload: Workload, cluster: Cluster) -> tuple[Workload, ...]:
        found = []
        for name in self.part_names(workload.body).values():
            index = 0
            while child := cluster.workloads.get(
                WorkloadKey("batch", "Job", workload.namespace, f"{workload.name}-{name}-{index}")
            ):
                found.append(child)
                index += 1
        return tuple(found)

    def expected(self, body: Body, entry: Entry, name: str) -> int:
        """Its status counts Jobs that have succeeded, and not pods."""
        if _may_wait(body, entry):
            return 0
        return self.size(body, entry) * max(0, self.width(body, entry) - self.succeeded(body, name))

    def adjust(self, part: Part) -> None:
        body, entry = part.body, part.entry
        part.check_managed_by("spec.managedBy", "jobset.sigs.k8s.io/jobset-controller")
        jobs = [job for job in part.children if job.name.rpartition("-")[0] == f"{part.workload.name}-{part.name}"]
        if not jobs and _may_wait(body, entry):
            part.stop("not-started", "it waits for its other jobs; it is managed once it has started")
        if any(get(job.body, "status.succeeded") for job in jobs):
            self.on_success(part)
        if text(body, f"{_JOB}.completionMode", entry) == "NonIndexed":
            part.order = "unknown"
        if part.order == "unknown" or count(body, f"{_JOB}.completions", entry) not in (None, part.size):
            message = "only Indexed jobs whose completions equal their parallelism can be resized"
            part.needs("not-elastic", message, "make it one only if its pods are workers, and not shards or tasks")
        failures = max((count(job.body, "status.failed") or 0 for job in jobs), default=0)
        read_job_spec(part, steps(_JOB, entry), failures)
        part.limits.append(hostname_limit(f"{part.workload.name}-{part.name}-{len(part.templates) - 1}-"))
        if text(body, "spec.coordinator.replicatedJob") == part.name:
            part.limits.append(Limit("spec.coordinator", low=(count(body, "spec.coordinator.podIndex") or 0) + 1))
        if part.annotations.get(JOBSET_EXCLUSIVE) or follow(body, _exclusive_at(entry)):
            part.no_growth = Reason("cannot-judge", f"{JOBSET_EXCLUSIVE} is not modelled; remove it to let it grow")

    def indexes(self, pods: list[Pod]) -> list[int]:
        return completion_indexes(pods)

    def size_writes(self, part: Part, target: int) -> Writes:
        return {steps(f"{_JOB}.{field}", part.entry): target for field in ("parallelism", "completions")}


def _exclusive_at(entry: Entry) -> Steps:
    return *steps(f"{_ENTRY}.template.metadata.annotations", entry), JOBSET_EXCLUSIVE


def _may_wait(body: Body, entry: Entry) -> bool:
    in_order = text(body, "spec.startupPolicy.startupPolicyOrder") == "InOrder"
    return bool(get(body, f"{_ENTRY}.dependsOn", entry) or (in_order and entry))


JOB_SET = JobSet(
    KindSpec(
        api_version="jobset.x-k8s.io/v1alpha2",
        kind="JobSet",
        plural="jobsets",
        replicas=f"{_JOB}.parallelism",
        template=f"{_JOB}.template",
        part_name=f"{_ENTRY}.name",
        pods_per_replica=f"{_ENTRY}.replicas",
        pod_labels={"jobset.sigs.k8s.io/jobset-name": "{name}", "jobset.sigs.k8s.io/replicatedjob-name": "{part}"},
        removal_order="highest-index",
        finished={"status.conditions": ("Completed", "Failed"), "status.terminalState": ("Completed", "Failed")},
        suspended={"spec.suspend": (True,)},
        succeeded="status.replicatedJobsStatus.*.succeeded",
    )
)
