"""LeaderWorkerSet. One replica is a group: a leader, and its workers."""

import re
from itertools import count, takewhile

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.model.job import OwnClaims
from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.meta import Workload, WorkloadKey
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.kube.storage import ClaimTemplate
from autoscaler.model.reasons import Reason
from autoscaler.workloads.fields.kept import CONDITIONS
from autoscaler.workloads.fields.metadata import LWS_EXCLUSIVE
from autoscaler.workloads.fields.paths import Body, get, text
from autoscaler.workloads.fields.templates import like_newest
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.kinds.apps import ROLLOUT, mounting, read_claim_templates
from autoscaler.workloads.part import Limit, Part
from autoscaler.workloads.removal import ReplicaPods

_GROUP = "spec.leaderWorkerTemplate"
_LEADER = f"{_GROUP}.leaderTemplate"
_CLAIMS = f"{_GROUP}.volumeClaimTemplates"
_ROLLING = "spec.rolloutStrategy.rollingUpdateConfiguration"
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"


def _leads(pod: Pod) -> bool:
    return pod.labels.get(_WORKER_INDEX) == "0"


def _rollout_floor(body: Body) -> list[Limit]:
    """Its webhook rounds a percentage down, and refuses a size at which a rollout could replace no group."""
    percent = re.fullmatch(r"0*([1-9][0-9]{0,2})%", text(body, f"{_ROLLING}.maxUnavailable"))
    if percent and get(body, f"{_ROLLING}.maxSurge") in (None, 0, "0%"):
        return [Limit(f"its maxUnavailable of {percent[1]}%", low=-(-100 // int(percent[1])))]
    return []


def _mount_claims(part: Part) -> None:
    # Its controller passes on only a claim's class, size and modes.
    claims = {
        name: ClaimTemplate(spec=replace(claim.spec, selector=None, volume_name="", volume_attributes_class_name=""))
        for name, claim in read_claim_templates(part, _CLAIMS).items()
    }
    if claims and part.order == "unknown":
        part.no_growth = Reason("cannot-judge", "with groupIdentity: Hash, its next pods' claims are not known")
    elif claims:
        leader, worker = (mounting(template, claims) for template in (part.templates[0], part.templates[-1]))
        part.templates = (leader,) + (worker,) * (len(part.templates) - 1)
        part.own_claims = OwnClaims(tuple(claims), part.workload.name)


class LeaderWorkerSet(Kind):
    """A LeaderWorkerSet, of which one replica is a leader and its workers."""

    reads = ("spec.groupIdentity", f"{_ROLLING}.maxUnavailable", f"{_ROLLING}.maxSurge")
    conditions = ("UpdateInProgress",)
    other_templates = (_LEADER,)
    claim_templates = _CLAIMS
    kueue = "per-pod"

    def children(self, workload: Workload, cluster: Cluster) -> tuple[Workload, ...]:
        """The StatefulSets of its workers, which name a leader pod as their owner."""
        keys = (WorkloadKey("apps", "StatefulSet", workload.namespace, f"{workload.name}-{i}") for i in count())
        return tuple(cluster.workloads[key] for key in takewhile(cluster.workloads.__contains__, keys))

    def adjust(self, part: Part) -> None:
        body = part.body
        # A launcher spans one group, whose size never changes.
        part.launch, part.signs = None, {sign: n for sign, n in part.signs.items() if n is None}
        part.limits += _rollout_floor(body)
        if text(body, "spec.groupIdentity") == "Hash":
            part.order = "unknown"  # A Deployment runs its leaders.
        labels = self.labels(self.spec.pod_labels, body, "") | {_WORKER_INDEX: "0"}
        leader = self.template(body, _LEADER if get(body, _LEADER) else self.spec.template, None, labels)
        part.templates = (leader, *part.templates[1:])
        if get(body, CONDITIONS):
            part.refuse(*ROLLOUT)
        _mount_claims(part)
        for key in LWS_EXCLUSIVE:
            if key in part.annotations:
                part.no_growth = Reason("cannot-judge", f"{key} is not modelled; remove it to let it grow")

    def missing(self, part: Part, group: ReplicaPods) -> tuple[int, ...]:
        led = any(map(_leads, group))
        return (0,) * (not led) + tuple(range(1 + len(group) - led, len(part.templates)))

    def next_templates(self, part: Part, pods: list[Pod]) -> tuple[PodTemplate, ...]:
        leader = like_newest(part.templates[0], [pod for pod in pods if _leads(pod)])
        worker = like_newest(part.templates[-1], [pod for pod in pods if not _leads(pod)])
        return (leader,) + (worker,) * (len(part.templates) - 1)


LEADER_WORKER_SET = LeaderWorkerSet(
    KindSpec(
        api_version="leaderworkerset.x-k8s.io/v1",
        kind="LeaderWorkerSet",
        plural="leaderworkersets",
        replicas="spec.replicas",
        template=f"{_GROUP}.workerTemplate",
        pods_per_replica=f"{_GROUP}.size",
        pod_labels={"leaderworkerset.sigs.k8s.io/name": "{name}"},
        removal_order="highest-index",
        index_label="leaderworkerset.sigs.k8s.io/group-index",
    )
)
