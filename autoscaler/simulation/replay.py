"""One trace under one policy, from event to event: an arrival, a finish, or a timer such as a cooldown."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from autoscaler.cluster import Cluster
from autoscaler.dryrun import plan_jobs, replan_times
from autoscaler.model.job import Job, JobKey
from autoscaler.model.plan import JobPlan
from autoscaler.model.settings import Settings
from autoscaler.planning.policies.curve import expected_speed
from autoscaler.simulation.simulated_cluster import SimulatedCluster, Workers
from autoscaler.simulation.trace import TraceJob

STATIC = "static"

_ROUNDS = 100
"""Plans at one instant. A few bring it to rest; the limit only makes sure that a replay ends."""


@dataclass
class Run:
    """What became of one job."""

    job: TraceJob
    sizes: list[tuple[float, int]] = field(default_factory=list)
    """When it started and was resized, and to what."""
    finish: float = math.inf
    """Until it comes, when it would come at the present size."""
    lost: float = 0
    """Seconds for which resizes paused it."""
    misfit: str | None = None
    """Why it can never start."""
    _left: float = 0
    _resumes: float = 0

    def restart(self, now: float, size: int, cost: float) -> None:
        curve = self.job.throughput
        if self.sizes:
            self._left -= max(now - self._resumes, 0) * expected_speed(curve, self.sizes[-1][1])
            # A restart that cuts another short adds only the time since that one began.
            self.lost += now + cost - max(self._resumes, now)
        else:
            self._left = self.job.work
        self._resumes = now + cost
        self.sizes.append((now, size))
        # Rounded, so that float error does not put a finish a hair after an arrival that it coincides with.
        self.finish = max(round(self._resumes + self._left / expected_speed(curve, size), 6), now)


def replay(
    trace: Sequence[TraceJob], snapshot: Cluster, settings: Settings, policy: str, ended: Callable[[], None]
) -> list[Run]:
    """`ended` is called once for each job."""
    replaying = _Replay(
        SimulatedCluster(snapshot), None if policy == STATIC else replace(settings, policy=policy), settings
    )
    runs, arrivals = [Run(job) for job in trace], deque[tuple[Workers, Run]]()
    for number, run in enumerate(runs):
        size = run.job.replicas if policy == STATIC else run.job.minimum
        workers = Workers(replaying.world, number, run.job, size, settings)
        run.misfit = replaying.world.misfit(workers)
        if run.misfit:
            ended()
        else:
            arrivals.append((workers, run))

    while (now := min(replaying.next_event(), arrivals[0][1].job.submit if arrivals else math.inf)) < math.inf:
        for _ in range(replaying.advance(now)):
            ended()
        while arrivals and arrivals[0][1].job.submit <= now:
            workers, run = arrivals.popleft()
            replaying.present[workers.key] = workers, run
        replaying.settle()
    return runs


class _Replay:
    """The jobs that are present in a replay, and the time that it has reached."""

    def __init__(self, world: SimulatedCluster, planning: Settings | None, settings: Settings) -> None:
        self.world, self._planning, self._settings = world, planning, settings
        self.present: dict[JobKey, tuple[Workers, Run]] = {}
        """In order of arrival."""
        self._now = 0.0
        self._planned: list[Job] = []

    def next_event(self) -> float:
        timers = replan_times(
            (job for job in self._planned if job.key in self.present), self._planning or self._settings
        )
        finishes = (run.finish for _, run in self.present.values())
        return min((*finishes, *(at for at in timers if at > self._now)), default=math.inf)

    def advance(self, now: float) -> int:
        """Returns how many jobs finished."""
        self._now = now
        finished = [key for key, (_, run) in self.present.items() if run.finish <= now]
        for key in finished:
            self.present.pop(key)[0].shrink(0)
        return len(finished)

    def settle(self) -> None:
        """As `watch` does: the shrinks of a plan go first, and growth comes from the plan after them."""
        for _ in range(_ROUNDS):
            if queue := [workers for workers, run in self.present.values() if not run.sizes]:
                for workers in self.world.start(queue):
                    self._restart(workers.key)
            if not self._planning or not self.present:
                return
            self._planned = [workers.as_job() for workers, _ in self.present.values()]
            planned = plan_jobs(self.world.cluster, self._planned, self._planning, self._now).plan.jobs
            wave = [job for job in planned if job.action == "shrink"] or [
                job for job in planned if job.action == "grow" and self.present[job.key][1].sizes
            ]
            if not wave:
                return
            for job in wave:
                self._resize(job)

    def _resize(self, planned: JobPlan) -> None:
        workers = self.present[planned.key][0]
        if planned.action == "grow":
            workers.add(planned.placements)
        else:
            workers.shrink(planned.target)
        workers.last_resize = self._now
        self._restart(planned.key)

    def _restart(self, key: JobKey) -> None:
        workers, run = self.present[key]
        run.restart(self._now, workers.size, self._settings.restart_cost)
