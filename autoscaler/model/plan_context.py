"""What a running controller adds to the settings of a plan. `plan` and `explain` take the defaults."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.reasons import Refusal
from autoscaler.model.timing import Timing


class PlanContext(NamedTuple):
    """The timeouts, the Pending pods that have been given up on, and the caller's own refusals."""

    timing: Timing = Timing()
    ignored_pods: Collection[PodKey | JobKey] = ()
    """Pods that have been waited for long enough, to bind or to end. They keep no room, and no job shrinks for them.

    Pods that do not exist go by their job or gang, and all those of a namespace by a key with no name.
    """
    refusals: Callable[[Job], Iterable[Refusal]] = lambda job: ()
    """`plan --apply` keeps each job to the plan that it showed."""
    applied: bool = False
    """The plan will be carried out, and so counts on nothing that a job has yet to confirm."""


DEFAULT_CONTEXT = PlanContext()
