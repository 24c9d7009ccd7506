"""What guards pods against disruption. A shrink deletes its pods, so the API server checks none of it for us."""

import math

from msgspec import field

from autoscaler.model.kube.meta import Fields, KeptObject, ObjectMeta
from autoscaler.model.kube.selectors import LabelSelector

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


class DisruptionBudgetSpec(Fields, frozen=True):
    """The pods that a budget covers (none without a selector, and all with an empty one), and how many must stay."""

    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None

    @property
    def needs_scale(self) -> bool:
        """Whether it goes by the size of the pods' controller, which must then have a scale subresource."""
        return not isinstance(self.min_available, int)

    def keeps(self, pods: int) -> int:
        """How many of so many pods must stay healthy. All of them, if it does not say."""
        try:
            if self.min_available is not None:
                return _of(self.min_available, pods)
            return pods if self.max_unavailable is None else max(pods - _of(self.max_unavailable, pods), 0)
        except ValueError:
            return pods


class DisruptionBudgetStatus(Fields, frozen=True):
    """What the disruption controller has worked out. It expects no pods if it could not."""

    disruptions_allowed: int | None = None
    expected_pods: int | None = None


class PodDisruptionBudget(KeptObject, frozen=True):
    """A budget's name, rule and status."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: DisruptionBudgetSpec = DisruptionBudgetSpec()
    status: DisruptionBudgetStatus = DisruptionBudgetStatus()


def _of(amount: int | str, pods: int) -> int:
    if isinstance(amount, str) and amount.endswith("%"):
        return math.ceil(min(int(amount[:-1]), 100) * pods / 100)
    return int(amount)
