"""What a running controller adds to the settings of a plan. `plan` and `explain` take the defaults."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from autoscaler.model.job import Job
from autoscaler.model.kube.pods.pod import PodKey
from autoscaler.model.reasons import Refusal
from autoscaler.model.timing import Timing


class Limits(NamedTuple):
    """The timeouts, the Pending pods that have been given up on, and the caller's own refusals."""

    timing: Timing = Timing()
    ignored_pods: Collection[PodKey] = ()
    """Pending pods that have had room for long, and did not bind. They keep no room, and no job shrinks for them."""
    refusals: Callable[[Job], Iterable[Refusal]] = lambda job: ()
    """`plan --apply` keeps each job to the plan that it showed."""
    applied: bool = False
    """The plan will be carried out, and so counts on nothing that a job has yet to confirm."""


NO_LIMITS = Limits()
