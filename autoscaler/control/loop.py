"""The watch loop: wait until there is something to decide, and decide only once every kind has been read.

Events, signals and changes of leader all come through the informer's one queue, and timers are that queue's timeout. So
whatever happens between a decision and the next wait ends that wait at once.
"""

import logging
import math
import time
from collections.abc import Callable, Generator
from typing import Literal

from autoscaler.control.decisions import DecisionLog, UnjudgedPods
from autoscaler.control.gains import GainAccounts
from autoscaler.control.observation.observer import Observer
from autoscaler.control.observation.sampler import ApiSampler
from autoscaler.control.reconciler import Reconciler
from autoscaler.control.writer import ApiBackend
from autoscaler.model.plan import JobPlan
from autoscaler.model.settings import Settings, SpeedSettings
from autoscaler.model.times import Clock
from autoscaler.model.timing import Timing
from autoscaler.planning.result import PlanResult
from autoscaler.recording.recorder import Recorder
from autoscaler.sources.kube.client import Api
from autoscaler.sources.kube.informer import Informer
from autoscaler.sources.kube.lease import Lease

log = logging.getLogger(__name__)

State = Literal["reading", "lost", "standby", "active"]

_QUIET, _LONGEST_BURST = 0.02, 0.1
"""A burst of events is over after the first, and is cut short after the second."""
_HEARTBEAT = 1.0
_TELL_AFTER = 3
"""Seconds after which a wait is worth a line in the log."""
_STUCK = 600
"""Seconds away from the wait after which the loop is taken for dead. No request or plan takes nearly as long."""


class Loop:
    """The informer, the reconciler and the Lease, and whether this process may decide."""

    def __init__(
        self,
        api: Api,
        settings: Settings,
        timing: Timing,
        *,
        apply: bool,
        lease: tuple[str, str] | None = None,
        measure: bool = True,
        recorder: Recorder | None = None,
        clock: Clock = time.time,
    ) -> None:
        """`lease` is the namespace and name of the Lease to hold while writing. A short run need not `measure`."""
        self.apply = apply
        self.state: State = "reading"
        self.informer = Informer(api, settings, timing.discovery_interval, clock)
        self.backend = ApiBackend(api, self.informer, settings, clock, self._may_write)
        speed = settings.speed or SpeedSettings()
        self.sampler = ApiSampler(api, speed, clock, self.informer.interrupt) if apply else None
        observer = Observer(self.sampler, settings, self.backend.uid, speeds=measure) if self.sampler else None
        self.reconciler = Reconciler(self.backend, settings, timing, apply=apply, observer=observer)
        self.reconciler.on_plan = self._planned
        self.on_lead: Callable[[], None] = lambda: None
        """Called before the first plan that may be carried out."""
        self.gains = GainAccounts(settings, clock, recorder, applied=apply)
        self.unjudged, self._decisions = UnjudgedPods(self.backend), DecisionLog()
        self.lease = Lease(api, *lease, timing.lease_duration, self.informer.wake) if lease else None
        self._api, self._clock = api, clock
        self._stopping = False
        self._leading = False
        self._said = ""
        self._awaited, self._tell_at = "", math.inf
        self._since = self._beat = self._readable = time.monotonic()

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._beat < _STUCK

    @property
    def ready(self) -> bool:
        return self.state in ("standby", "active") and not self._stopping

    @property
    def fault(self) -> str:
        """Why the accounts are not whole, if anything has gone wrong."""
        return next(filter(None, list(self.informer.missing.values())), "")

    @property
    def timed_out(self) -> bool:
        """Whether that fault has lasted for longer than a request may take. A run that has an end then gives up."""
        return bool(self.fault) and time.monotonic() - self._readable > self._api.timeout

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler. A write that is under way is finished."""
        self._stopping = True
        self.informer.wake()

    def run(self) -> None:
        for _ in self.rounds():
            pass

    def rounds(self) -> Generator[list[JobPlan] | None]:
        """Yields the resizes of each round, or None after a wait that ended in no decision."""
        log.info("Reading %s.", self._api.server)
        self.informer.start()
        try:
            while not self._stopping:
                active = self.state == "active"
                changed = self._wait(self.reconciler.wake_at if active else math.inf)
                self._update_state()
                if self.state != "active":
                    self.gains.pause()
                made = None
                if self.state == "active" and not self._stopping:
                    made = self.reconciler.reconcile(changed=changed or not active)
                for job in made or ():
                    self._decisions.resized(job)
                self.gains.went_on(made or ())
                self._readable = self._readable if self.fault else time.monotonic()
                yield made
                self._tell_of_wait()
        finally:
            self.informer.close()
            if self.sampler:
                self.sampler.close()
            if self.lease:
                self.lease.release()

    def _wait(self, until: float) -> bool:
        """Returns whether the cluster has changed."""
        changed = self.informer.process_events(min(until - self._clock(), _HEARTBEAT))
        self._beat = time.monotonic()
        if changed:
            while time.monotonic() < self._beat + _LONGEST_BURST and self.informer.process_events(_QUIET):
                pass
        return changed

    def _planned(self, result: PlanResult) -> None:
        self._decisions.planned(result.plan, dry_run=not self.apply)
        self.gains.planned(result)
        self.unjudged.planned(result, dry_run=not self.apply)
        if self.unjudged.behind:
            self.informer.wake()

    def _tell_of_wait(self) -> None:
        """A resize that is held up is not logged, so without this the controller would seem to do nothing."""
        awaited = self.reconciler.awaited if self.state == "active" else ""
        if awaited != self._awaited:
            self._awaited, self._tell_at = awaited, self._clock() + _TELL_AFTER
        elif awaited and self._clock() > self._tell_at:
            log.info("Waiting for %s.", awaited)
            self._tell_at = math.inf

    def _may_write(self) -> bool:
        return not self._stopping and (self.lease is None or self.lease.held)

    def _update_state(self) -> None:
        if not self.informer.has_synced:
            if self.state in ("standby", "active"):
                self.state, self._since = "lost", time.monotonic()
            if self.fault and not self._said.startswith("Deciding nothing"):
                self._say(logging.WARNING, f"Deciding nothing until the cluster can be read: {self.fault}")
            return

        if self.state in ("reading", "lost"):
            cluster, seconds = self.informer.cluster, time.monotonic() - self._since
            counts = len(cluster.nodes), sum(map(len, cluster.pods.values())), len(cluster.workloads)
            log.info("Read %d nodes, %d pods and %d workloads in %.2f s.", *counts, seconds)
            self._said = ""
            self.reconciler.renew_deadlines()
        if self.lease:
            if self.state == "reading":
                # Not before, or a replica that cannot read would keep the lease from one that can.
                self.lease.start()
            if self.lease.failure:
                raise self.lease.failure
            if not self.lease.held:
                self.state, self._leading = "standby", False
                if self.lease.holder == self.lease.identity:
                    self._say(logging.WARNING, "Standing by: the lease could not be renewed.")
                elif self.lease.holder:
                    self._say(logging.INFO, f"Standing by: {self.lease.holder} holds the lease.")
                return
        if self.apply and not self._leading:
            if self.lease:
                self._say(logging.INFO, f"Leading, as {self.lease.identity}.")
            self.reconciler.statuses.forget()  # Another process may have led meanwhile.
            self.on_lead()
        self.state, self._leading = "active", True

    def _say(self, level: int, message: str) -> None:
        if message != self._said:
            log.log(level, "%s", message)
        self._said = message
