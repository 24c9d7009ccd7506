"""The kinds that are read, and how each object of them is decoded."""

from collections.abc import Iterable

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.meta import ApiResource, Workload
from autoscaler.workloads.fields.paths import Body, text
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.kinds import apps, batch, jobset, kubeflow, leaderworkerset, paddle, ray, volcano
from autoscaler.workloads.other_controllers import CONTROLLERS, trim_controller

BUILT_IN: tuple[Kind, ...] = (
    batch.JOB,
    apps.STATEFUL_SET,
    apps.DEPLOYMENT,
    kubeflow.PYTORCH_JOB,
    kubeflow.TF_JOB,
    kubeflow.MPI_JOB,
    kubeflow.PADDLE_JOB,
    kubeflow.TRAIN_JOB,
    ray.RAY_CLUSTER,
    volcano.VOLCANO_JOB,
    jobset.JOB_SET,
    leaderworkerset.LEADER_WORKER_SET,
    paddle.TRAINING_JOB,
)


class Catalog:
    """The built-in kinds and those of the config, by group and name."""

    def __init__(self, kinds: Iterable[KindSpec] = ()) -> None:
        """A user's kind replaces a built-in one of the same group and name, and its checks with it."""
        self._kinds = {(k.resource.group, k.resource.kind): k for k in (*BUILT_IN, *map(Kind, kinds))}
        self.resources: tuple[ApiResource, ...] = (*(k.resource for k in self._kinds.values()), *CONTROLLERS)
        """Everything to list and watch. A cluster need not serve them all."""
        self.resizable: tuple[ApiResource, ...] = tuple(k.resource for k in self._kinds.values() if k.patched)
        """Those that a resize may patch."""

    def kind(self, group: str, kind: str) -> Kind | None:
        """None for what is read only to learn who else writes a size."""
        return self._kinds.get((group, kind))

    def decode(self, resource: ApiResource, obj: Body) -> Workload:
        """What is kept of an object whose nulls have been dropped. Raises ValueError, naming the field."""
        kind = self.kind(resource.group, resource.kind)
        # The items of a list may not say what they are.
        body: Body = {"apiVersion": text(obj, "apiVersion") or resource.api_version, "kind": resource.kind}
        kept = body | (kind.trim(obj) if kind else trim_controller(resource, obj))
        meta = kept["metadata"]
        return Workload(resource, meta["namespace"], meta["name"], kept, text(obj, "metadata.resourceVersion"))
