"""What guards pods against eviction. A shrink deletes its pods, and so bypasses all of it."""

from msgspec import field

from autoscaler.model.kube.meta import Fields, ObjectMeta
from autoscaler.model.kube.selectors import LabelSelector

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


class DisruptionBudgetSpec(Fields, frozen=True):
    """The pods that a budget covers: none without a selector, and all with an empty one."""

    selector: LabelSelector | None = None


class PodDisruptionBudget(Fields, frozen=True):
    """A budget's name and selector. Its status changes with every pod, and is not read."""

    kind: str = ""
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: DisruptionBudgetSpec = DisruptionBudgetSpec()
