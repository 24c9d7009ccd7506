"""One trace under one policy, from event to event: an arrival, a finish, a sample, or a timer such as a cooldown."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from autoscaler.cluster import Cluster
from autoscaler.dryrun import initial_state, replan_times, run_steps
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.job import JobKey
from autoscaler.model.settings import Settings, SpeedSettings
from autoscaler.planning.evidence.records import after_resize
from autoscaler.planning.job_state import JobState
from autoscaler.planning.state import PlanState
from autoscaler.simulation.backlog import Backlog
from autoscaler.simulation.run import Run
from autoscaler.simulation.signals import SimulatedMeasurement
from autoscaler.simulation.simulated_cluster import SimulatedCluster, Workers
from autoscaler.simulation.trace import TraceJob

STATIC = "static"

_ROUNDS = 100
"""Plans at one instant. A few bring it to rest; the limit only makes sure that a replay ends."""


def replay(
    trace: Sequence[TraceJob],
    snapshot: Cluster,
    settings: Settings,
    policy: str,
    ended: Callable[[], None],
    signals: str = "declared",
) -> list[Run]:
    """`ended` is called once for each job."""
    speed = (settings.speed or SpeedSettings(logs=True)) if signals == "observed" and policy != STATIC else None
    replaying = _Replay(SimulatedCluster(snapshot), replace(settings, policy=policy, speed=speed))
    runs, arrivals = [Run(job) for job in trace], deque[tuple[Workers, Run]]()
    for number, run in enumerate(runs):
        size = run.job.replicas if policy == STATIC else run.job.minimum
        workers = Workers(replaying.world, number, run.job, size, settings, declared=signals == "declared")
        run.misfit = replaying.world.misfit(workers)
        if run.misfit:
            ended()
        else:
            arrivals.append((workers, run))

    while (now := min(replaying.next_event(), arrivals[0][1].job.submit if arrivals else math.inf)) < math.inf:
        for _ in range(replaying.advance(now)):
            ended()
        while arrivals and arrivals[0][1].job.submit <= now:
            replaying.arrive(*arrivals.popleft())
        replaying.settle()
    return runs


class _Replay:
    """The jobs that are present in a replay, and the time that it has reached."""

    def __init__(self, world: SimulatedCluster, settings: Settings) -> None:
        self.world, self._settings = world, settings
        self._runs: dict[JobKey, Run] = {}
        self._running: dict[JobKey, Workers] = {}
        self._measurements: dict[JobKey, SimulatedMeasurement] = {}
        self._backlog = Backlog()
        self._now = 0.0
        self._timer = self._next_sample = math.inf
        self._changed = False

    def next_event(self) -> float:
        finishes = [self._runs[key].finish for key in self._running]
        return min(*finishes, self._timer, self._next_sample) if finishes else math.inf

    def arrive(self, workers: Workers, run: Run) -> None:
        self._runs[workers.key], self._changed = run, True
        self._backlog.add(workers)

    def advance(self, now: float) -> int:
        """Returns how many jobs finished."""
        self._now = now
        finished = [key for key in self._running if self._runs[key].finish <= now]
        for key in finished:
            self._running.pop(key).shrink(0)
            self._measurements.pop(key, None)
        self._changed = bool(finished) or now >= self._timer
        if speed := self._settings.speed:
            for key, measurement in self._measurements.items() if now >= self._next_sample else ():
                workers = self._running[key]
                job, workers.job = workers.job, measurement.sample(workers.job, now)
                self._changed |= workers.job is not job
            self._next_sample = (now // speed.interval + 1) * speed.interval
        return len(finished)

    def settle(self) -> None:
        """As `watch` does: the shrinks of a plan go first, and growth comes from the plan after them."""
        for _ in range(_ROUNDS if self._changed else 0):
            for workers in self.world.start(self._backlog.start):
                self._running[workers.key] = workers
                if speed := self._settings.speed:
                    self._measurements[workers.key] = SimulatedMeasurement(self._runs[workers.key], speed)
                self._restart(workers)
            if self._settings.policy == STATIC:
                return
            with no_garbage_collection(), closing(self._plan()) as state:
                jobs = [planned for planned in state.jobs if planned.job.key in self._running]
                wave = [planned for planned in jobs if planned.shrunk] or [
                    planned for planned in jobs if planned.target > planned.job.size
                ]
                if not wave:
                    return
                for planned in wave:
                    self._resize(planned)

    def _plan(self) -> PlanState:
        """With as much of the backlog as could get room."""
        shown = 2
        while True:
            jobs = [workers.job for workers in (*self._running.values(), *self._backlog.first(shown))]
            run_steps(state := initial_state(self.world.cluster, jobs, self._settings, self._now))
            last = (state.of(workers.key) for workers in self._backlog.last_shown(shown))
            if not any(planned and planned.replicas[0].held for planned in last):
                break
            shown *= 4
        times = *state.capacity.replan_times, *replan_times(jobs, self._settings)
        self._timer = min((at for at in times if at > self._now), default=math.inf)
        return state

    def _resize(self, planned: JobState) -> None:
        workers, nodes = self._running[planned.job.key], planned.capacity.node_state.index.nodes
        record, finishes_at = after_resize(planned, planned.target, back_off=0)
        if planned.shrunk:
            workers.shrink(planned.target)
        else:
            added = planned.replicas[planned.job.size : planned.target]
            workers.add([nodes[replica.held[0][1]].name for replica in added])
        workers.job = replace(workers.job, last_resize=self._now, record=record, finishes_at=finishes_at)
        self._restart(workers)

    def _restart(self, workers: Workers) -> None:
        self._runs[workers.key].restart(self._now, workers.job.size, self._settings.restart_cost)
        if measurement := self._measurements.get(workers.key):
            workers.job = measurement.restarted(workers.job, self._now)
