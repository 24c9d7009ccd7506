"""The real reconciler on a simulated cluster that is made from manifests."""

import json
from queue import SimpleQueue

from autoscaler.control.backend import Failure
from autoscaler.control.observation.observer import Observer
from autoscaler.control.observation.sampler import LogLines
from autoscaler.control.reconciler import Reconciler
from autoscaler.dryrun import plan_jobs
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_time
from autoscaler.model.timing import Timing
from autoscaler.simulation.replay import settle
from autoscaler.simulation.simulated_cluster import SimulatedCluster
from autoscaler.sources.decode import collect
from autoscaler.sources.speed.status import framework_in
from autoscaler.workloads.jobs import find_jobs
from tests.planning.world import NOW


class World(SimulatedCluster):
    def __init__(self, *manifests, trainers=None, **settings):
        """`trainers` gives, by job, a function from the world to what worker 0 has printed since it was last asked."""
        self.trainers = trainers or {}
        self.settings = Settings(**{"cooldown": 0} | settings)
        flat = [m for item in manifests for m in (item if isinstance(item, list) else [item])]
        super().__init__(collect(flat, self.settings), NOW)
        self.running = {job.key: job for job in find_jobs(self.cluster, self.settings)[0]}
        self.resizes, self.stores = [], 0
        self.refuses = lambda plan: None
        self.scheduling = True
        self.lead()

    def lead(self):
        """A new process, which knows only what is stored on the jobs."""
        observer = Observer(_Logs(self), self.settings, self.uid) if self.trainers else None
        self.reconciler = Reconciler(self, self.settings, Timing(), apply=True, observer=observer)

    def run(self, seconds=0):
        """It plans only when something has changed, or at a time that it asked for."""
        end = self.time + seconds
        self._settle(changed=True)
        while self.reconciler.wake_at <= end:
            self.time = max(self.reconciler.wake_at, self.time)
            self._settle(changed=False)
        self.time = end
        return self

    def _settle(self, changed):
        settle(self, self.reconciler, changed=changed)
        # The loop is woken by each answer.
        while self.trainers and not self.reconciler.observer.sampler.results.empty():
            settle(self, self.reconciler, changed=False)

    def request_of(self, name):
        (text,) = {pod.request for pod in self.job(name).workers}
        return json.loads(text) if text else None

    def job(self, name):
        return next(job for key, job in self.running.items() if key.name == name)

    def planned(self, name):
        """By the controller. `plan` must say the same, from what is stored alone."""
        self.run()
        fresh = plan_jobs(self.cluster, self.jobs(), self.settings, self.time).plan
        assert fresh.jobs == self.reconciler.plan.jobs
        return next(job for job in fresh.jobs if job.name == name)

    def schedule(self):
        return self.scheduling and super().schedule()

    def resize(self, wave, now):
        for resize in wave:
            if message := self.refuses(resize.plan):
                yield Failure(resize.plan, message, size_refused=True)
                return
            self.resizes.append((resize.plan.name, resize.plan.target))
            yield from super().resize([resize], now)

    def store(self, key, stored):
        self.stores += 1
        return super().store(key, stored)


class _Logs:
    def __init__(self, world):
        self.results, self._world = SimpleQueue(), world

    def read(self, key, cursor, pod, since):
        now, printed = self._world.time, self._world.trainers.get(key.name, lambda world: [])(self._world)
        lines = (line if isinstance(line, str) else f"autoscale: {json.dumps(line)}" for line in printed)
        text = "".join(f"{format_time(now)} {line}\n" for line in lines)
        statuses = cursor.readers[pod.name][1].read(text, now)
        self.results.put(LogLines(key, cursor, now, (), statuses, framework_in(text)))

    def hurry(self, cursor):
        pass
