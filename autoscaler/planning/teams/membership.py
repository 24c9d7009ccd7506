"""Which team a pod or a job belongs to."""

from fnmatch import fnmatchcase

from autoscaler.cluster import Cluster
from autoscaler.model.job import Job
from autoscaler.model.kube.meta import Labels
from autoscaler.model.settings import TeamSettings

NO_TEAM = "(no team)"
"""No label can have this value."""


class Membership:
    """The teams setting, and the team of each namespace that has been asked about."""

    def __init__(self, settings: TeamSettings) -> None:
        self.label = settings.by
        self._patterns = [(pattern, name) for name, share in settings.shares.items() for pattern in share.namespaces]
        # A namespace that is named outright is that team's, whatever pattern comes before.
        self._by_namespace = dict(self._patterns)

    def of(self, namespace: str, labels: Labels) -> str:
        if self.label and (name := labels.get(self.label)):
            return name
        if namespace not in self._by_namespace:
            names = (name for pattern, name in self._patterns if fnmatchcase(namespace, pattern))
            self._by_namespace[namespace] = next(names, NO_TEAM if self.label else namespace)
        return self._by_namespace[namespace]

    def of_job(self, cluster: Cluster, job: Job) -> str:
        """The label of its pods, or else its own."""
        workload = cluster.workloads.get(job.key.workload)
        labels = workload.body["metadata"].get("labels", {}) if workload else {}
        return job.team or self.of(
            job.key.namespace, labels | (job.templates[0].metadata.labels if job.templates else {})
        )
