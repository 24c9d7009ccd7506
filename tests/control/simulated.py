"""The real reconciler on a simulated cluster that is made from manifests."""

from autoscaler.control.backend import Failure
from autoscaler.control.reconciler import Reconciler
from autoscaler.dryrun import plan_jobs
from autoscaler.model.settings import Settings
from autoscaler.model.timing import Timing
from autoscaler.simulation.replay import settle
from autoscaler.simulation.simulated_cluster import SimulatedCluster
from autoscaler.sources.decode import collect
from autoscaler.workloads import find_jobs
from tests.planning.world import NOW


class World(SimulatedCluster):
    def __init__(self, *manifests, **settings):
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
        self.reconciler = Reconciler(self, self.settings, Timing(), apply=True)

    def run(self, seconds=0):
        """It plans only when something has changed, or at a time that it asked for."""
        end = self.time + seconds
        settle(self, self.reconciler, changed=True)
        while self.reconciler.wake_at <= end:
            self.time = max(self.reconciler.wake_at, self.time)
            settle(self, self.reconciler, changed=False)
        self.time = end
        return self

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
