"""What one wave has to know of those before it."""

from collections.abc import Collection, Sequence

from autoscaler.control.timing import Timing
from autoscaler.control.waves.gpu_order import GpuOrder
from autoscaler.control.waves.selection import Replan, next_wave
from autoscaler.model.job import JobKey
from autoscaler.model.plan import JobPlan
from autoscaler.model.reasons import listed
from autoscaler.planning.job_reasons import Receiver
from autoscaler.planning.pending.results import PendingPods
from autoscaler.planning.result import PlanResult

WITHDRAWAL_DELAY = 2.0
"""Seconds for which a withdrawal must stay in the plan. A quota may count a new pod before its watch shows the pod."""


class Waves:
    """When each job last had its turn, and what the next wave waits for."""

    def __init__(self, timing: Timing) -> None:
        self.awaited = ""
        """In words. Empty when all is done."""
        self._timing = timing
        self._turns: dict[JobKey, float] = {}
        self._gpu_order = GpuOrder()
        self._withdrawals: dict[JobKey, float] = {}
        self._helped: set[Receiver] = set()
        self._leaving_until: list[float] = []

    def resized(self, key: JobKey, now: float) -> None:
        self._turns[key] = now

    def had_turn(self, now: float) -> dict[JobKey, float]:
        """When each job was resized in the waves so far. A wave that takes long does not count for ever."""
        return {key: at for key, at in self._turns.items() if now < at + self._timing.bind_timeout}

    def deadlines(self) -> list[float]:
        turns = (at + self._timing.bind_timeout for at in self._turns.values())
        return [*self._withdrawals.values(), *self._leaving_until, *turns]

    def choose(
        self, result: PlanResult, expected: Sequence[PendingPods], binding: Collection[JobKey], replan: Replan
    ) -> list[JobPlan]:
        """`binding` are the jobs whose new workers have yet to bind."""
        now = result.state.capacity.now
        going = self._going(result, now)
        self._turns = self.had_turn(now)
        self._helped &= {pods.key for pods in expected}
        self._helped |= {pods.key for pods in expected if pods.row.helped_by}
        self.awaited = self._describe_wait(result.plan.jobs, expected, binding, bool(going))
        if not self.awaited:
            self._turns.clear()
            self._gpu_order = GpuOrder()

        wave = next_wave(result, expected, going, self._turns, self._gpu_order, replan)
        withdrawn = (job.key for job in wave if job.reason == "withdrawn")
        self._withdrawals = {key: self._withdrawals.get(key, now + WITHDRAWAL_DELAY) for key in withdrawn}
        return [job for job in wave if self._withdrawals.get(job.key, now) <= now]

    def _going(self, result: PlanResult, now: float) -> list[int]:
        """The node of each pod that a recent shrink is removing."""
        timeout, jobs = self._timing.leave_timeout, (planned.job for planned in result.state.all_jobs)
        recent = [
            (job, end) for job in jobs if job.last_resize is not None and now < (end := job.last_resize + timeout)
        ]
        owners = {pod.owner for job, _ in recent for replica in job.replicas for pod in replica.pods if pod.owner}
        surplus = {pod.key for job, _ in recent for pod in job.surplus}
        going = [node for pod, node in result.state.leaving if pod.owner in owners or pod.key in surplus]
        self._leaving_until = [end for _, end in recent if going]
        return going

    def _describe_wait(
        self, jobs: Sequence[JobPlan], expected: Sequence[PendingPods], binding: Collection[JobKey], going: bool
    ) -> str:
        if binding:
            return f"the new workers of {listed(sorted(map(str, binding)))} to bind"
        if going and (self._turns or any(job.reason == "terminating-pods" for job in jobs)):
            return "the pods that were removed to end"
        unfinished = any(job.current != job.target for job in jobs)
        if keys := self._helped or {pods.key for pods in expected if unfinished}:
            return f"{listed(sorted(map(str, keys)))} to bind"
        return "the next wave" if unfinished else ""
